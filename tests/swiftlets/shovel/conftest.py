import pytest

import parleymq
from parleymq.admin import Admin
from testbed.rabbitmq import RabbitMQ


@pytest.fixture
def admin(router):
    with Admin(router.url) as connected:
        yield connected


@pytest.fixture
def other():
    with parleymq.Router() as running:
        yield running


@pytest.fixture(scope="module")
def rabbitmq(tmp_path_factory):
    config = "collect_statistics_interval = 200"
    with RabbitMQ(tmp_path_factory.mktemp("rabbitmq"), ["management"], config) as running:
        yield running
