import logging
import uuid

import pytest

import parleymq
from testbed import stomp


@pytest.fixture(scope="module")
def shared_router():
    with parleymq.Router(net_max_message_bytes=2**20) as running:
        yield running


@pytest.fixture
def router(shared_router, caplog):
    yield shared_router
    assert not [r for r in caplog.get_records("call") if r.levelno >= logging.ERROR and r.exc_info]


@pytest.fixture
def peer(router):
    with stomp.connect(router.port) as connected:
        yield connected


@pytest.fixture
def name():
    return uuid.uuid4().hex
