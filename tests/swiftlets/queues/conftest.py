import pytest

from testbed import amqp091


@pytest.fixture
def peer(router):
    with amqp091.connect(router.port) as connected:
        yield connected
