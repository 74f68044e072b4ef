import pika
import pytest

from parleymq.admin import Admin


@pytest.fixture
def admin(router):
    with Admin(router.url, timeout=30) as connected:
        yield connected


@pytest.fixture
def channel(router):
    with pika.BlockingConnection(pika.URLParameters(router.amqp_url)) as connection:
        yield connection.channel()
