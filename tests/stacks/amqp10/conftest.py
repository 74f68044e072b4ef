import pytest

from testbed.amqp10 import Peer, Socket


@pytest.fixture
def connect(request):
    """Opens connections, to the embedded router unless a port is given."""
    opened = []

    def open_one(port=None, kind=Peer, **options):
        opened.append(kind(port or request.getfixturevalue("router").port, **options))
        return opened[-1]

    yield open_one
    for peer in opened:
        peer.drop()


@pytest.fixture
def peer(router, connect):
    return connect()


@pytest.fixture
def bare(router, connect):
    return connect(kind=Socket)
