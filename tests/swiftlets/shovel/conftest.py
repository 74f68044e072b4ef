import pytest

from testbed.rabbitmq import RabbitMQ


@pytest.fixture(scope="module")
def rabbitmq(tmp_path_factory):
    config = "collect_statistics_interval = 200"
    with RabbitMQ(tmp_path_factory.mktemp("rabbitmq"), ["management"], config) as running:
        yield running
