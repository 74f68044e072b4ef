import pika
import pytest


@pytest.fixture
def channel(router):
    with pika.BlockingConnection(pika.URLParameters(router.amqp_url)) as connection:
        yield connection.channel()
