import contextlib
import itertools

import pytest

import parleymq
from parleymq.stacks.stream.engine import handshake
from testbed import stream
from tests.support.issuer import KEPT_GUEST

_numbers = itertools.count()


@pytest.fixture(scope="module")
def router():
    with parleymq.Router(KEPT_GUEST) as running:
        yield running


@pytest.fixture(autouse=True)
def no_tracebacks(caplog):
    yield
    assert not [each for each in caplog.get_records("call") if each.exc_info]


@pytest.fixture(autouse=True)
def quick_refusals(monkeypatch):
    monkeypatch.setattr(handshake, "REFUSAL_DELAY_MS", 1)


@pytest.fixture
def connect(router):
    with contextlib.ExitStack() as peers:
        yield lambda *login, **tuning: peers.enter_context(
            stream.connect(router.port, *login, **tuning)
        )


@pytest.fixture
def peer(connect):
    return connect()


@pytest.fixture
def name(peer):
    """A new stream, on which `peer` has the publisher 0."""
    name = f"events-{next(_numbers)}"
    peer.ok("create", stream=name)
    peer.ok("declare_publisher", stream=name)
    return name
