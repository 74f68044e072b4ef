"""Most tests here run on RabbitMQ too, which shows that they expect the right thing."""

import pytest
from pika.spec import Exchange, Queue

from testbed import amqp091
from testbed.rabbitmq import RabbitMQ
from tests.support.field_values import tables_with_fields as tables_with_fields


@pytest.fixture(scope="session")
def rabbitmq(tmp_path_factory):
    plugins = ["consistent_hash_exchange", "management"]
    with RabbitMQ(tmp_path_factory.mktemp("rabbitmq"), plugins) as running:
        yield running


@pytest.fixture(params=["router", "rabbitmq"])
def broker(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def connect(broker):
    """Opens connections. What they declare is deleted afterwards."""
    peers = []

    def open_one(**options):
        peers.append(amqp091.connect(broker.port, **options))
        return peers[-1]

    yield open_one
    for peer in peers:
        peer.drop()
    with amqp091.connect(broker.port) as cleaner:
        for name in {name for peer in peers for name in peer.queues}:
            while amqp091.refusal_of(cleaner.call, Queue.Delete(queue=name)) == ("channel", 405):
                pass
        for name in {name for peer in peers for name in peer.exchanges}:
            amqp091.refusal_of(cleaner.call, Exchange.Delete(exchange=name))


@pytest.fixture
def peer(connect):
    return connect()


@pytest.fixture
def ours(router):
    """For what RabbitMQ lacks, or does otherwise."""
    with amqp091.connect(router.port) as peer:
        yield peer
