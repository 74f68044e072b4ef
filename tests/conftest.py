import logging
import os

import pika
import pytest

import parleymq
from parleymq.admin import Admin
from testbed.kubernetes import ApiServer
from testbed.processes import RouterProcess
from tests.support.logs import fresh_log_limits  # noqa: F401


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests stay on one worker, so that what they share is started once.

    So do a folder's tests that need RabbitMQ, whose start takes ten seconds of a core, and all
    tests that need Kubernetes.
    """
    for item in items:
        values = item.callspec.params.values() if hasattr(item, "callspec") else ()
        texts = [*item.fixturenames, *(value for value in values if isinstance(value, str))]
        group = item.path.parent if "rabbitmq" in texts else item.path
        group = item.config.rootpath / "kubernetes" if "kubernetes" in texts else group
        item.add_marker(pytest.mark.xdist_group(str(group.relative_to(item.config.rootpath))))


@pytest.fixture(autouse=True)
def unsteered(monkeypatch):
    """A developer's own URL or pins must not send a test anywhere else."""
    for name in list(os.environ):
        if name.startswith(("PARLEYMQ_", "SWIFTMQ_")) and name != "PARLEYMQ_TEST_PROGRAMS":
            monkeypatch.delenv(name)


@pytest.fixture
def router(caplog):
    """An embedded router. A traceback in its log fails the test."""
    with parleymq.Router() as running:
        yield running
    crashes = [r for r in caplog.get_records("call") if r.levelno >= logging.ERROR and r.exc_info]
    assert not crashes


@pytest.fixture(scope="session")
def kubernetes(tmp_path_factory):
    with ApiServer(tmp_path_factory.mktemp("kubernetes")) as server:
        yield server


@pytest.fixture
def session(router):
    with parleymq.connect(router.url) as connection:
        yield connection.session()


@pytest.fixture
def admin(router):
    with Admin(router.url, timeout=30) as connected:
        yield connected


@pytest.fixture
def channel(router):
    with pika.BlockingConnection(pika.URLParameters(router.amqp_url)) as connection:
        opened = connection.channel()
        opened.confirm_delivery()
        yield opened


@pytest.fixture
def router_process(tmp_path):
    with RouterProcess(tmp_path / "router") as running:
        yield running
    assert "Traceback" not in running.log()
