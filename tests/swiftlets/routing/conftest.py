import logging

import pytest

from tests.support.networks import Network


@pytest.fixture
def network(tmp_path, caplog):
    with Network(tmp_path) as running:
        yield running
    assert not [r for r in caplog.get_records("call") if r.levelno >= logging.ERROR and r.exc_info]
