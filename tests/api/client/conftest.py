"""Tests here run on both clients and every discovered stack, or on those with what they `needs`."""

import functools
import logging
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

import parleymq
from testbed.proxy import Proxy
from testbed.stacks import CLIENT_STACKS
from tests.support.clients import KINDS, connector


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*features): only on the stacks that have them all")
    config.addinivalue_line("markers", "lacks(feature): only on the stacks that do not have it")


def pytest_generate_tests(metafunc):
    if "stack" in metafunc.fixturenames:
        marks = metafunc.definition.iter_markers
        needed = {feature for mark in marks("needs") for feature in mark.args}
        lacked = {feature for mark in marks("lacks") for feature in mark.args}
        stacks = [s for s in CLIENT_STACKS if needed <= s.features and not lacked & s.features]
        metafunc.parametrize("stack", stacks, ids=lambda stack: str(stack.version))


@pytest.fixture(scope="module")
def shared_router():
    with parleymq.Router(queues_delivery_limit=2, queues_retry_step_ms=5) as running:
        yield running


@pytest.fixture(autouse=True)
def no_crash(caplog):
    yield
    records = [r for r in caplog.get_records("call") if r.name != "parleymq.client"]
    assert not [r for r in records if r.levelno >= logging.ERROR and r.exc_info]


@pytest.fixture(params=KINDS)
def dial(request):
    with connector(request.param) as connect:
        yield connect


@pytest.fixture
def connect(shared_router, dial, stack):
    return functools.partial(dial, shared_router.url, version=stack.version)


@pytest.fixture
def connection(connect):
    return connect()


@pytest.fixture
def session(connection):
    return connection.session()


@pytest.fixture
def queue():
    return f"q{uuid.uuid4().hex}"


@pytest.fixture
def topic(queue):
    return f"topic:{queue}"


@pytest.fixture
def proxy(shared_router):
    with Proxy(shared_router.port) as running:
        yield running


@pytest.fixture
def background():
    """Runs a call on another thread, and gives its future."""
    pool = ThreadPoolExecutor(16)
    yield pool.submit
    pool.shutdown(wait=False)
