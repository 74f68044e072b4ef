import pytest


@pytest.fixture(autouse=True)
def no_tracebacks(caplog):
    """A turn logs what its tasks raise, and goes on."""
    yield
    assert not [record.exc_text for record in caplog.get_records("call") if record.exc_info]
