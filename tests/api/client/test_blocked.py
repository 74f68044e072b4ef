"""While the disk is nearly full, publishers wait and consumers drain."""

import contextlib

import pytest

from parleymq.stacks.smqp.engine import features
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet
from testbed.proxy import DOWN
from testbed.waiting import eventually
from tests.support.clients import PATIENCE, bodies, take, waiting


@pytest.fixture
def full_disk(shared_router):
    def set_free(kernel, free_bytes):
        storage = kernel.get(StoreSwiftlet)
        storage.disk.space = lambda: (free_bytes, 2**40)
        storage.space.tick()

    @contextlib.contextmanager
    def full():
        shared_router.call(lambda kernel: set_free(kernel, 2**20))
        try:
            yield
        finally:
            shared_router.call(lambda kernel: set_free(kernel, 2**40))

    return full


def test_a_publisher_waits_while_its_connection_drains(connect, queue, full_disk, background):
    connect().session().producer(queue).send_many(range(3))
    with full_disk():
        session = connect().session()
        sending = background(session.producer(queue).send, 3)
        consumer = session.consumer(queue)
        assert bodies(take(consumer, 3)) == [0, 1, 2]
        assert not sending.done()
    sending.result(PATIENCE)
    assert consumer.receive(PATIENCE).body == 3


@pytest.mark.needs(features.TRANSACTIONS, features.BROWSING)
def test_what_was_on_its_way_waits_at_the_router(
    dial, stack, proxy, session, queue, full_disk, background
):
    session.producer(queue).send_many(["moved", "drained"])
    connection = dial(proxy.url, version=stack.version)
    moving, draining = connection.session(transacted=True), connection.session(transacted=True)
    with moving.consumer(queue) as consumer:
        moving.send(f"{queue}-out", take(consumer, 1)[0].body)
    take(draining.consumer(queue), 1)
    proxy.stall(DOWN)
    with full_disk():
        sent = len(proxy.conversations[0].up)
        commit = background(moving.commit)
        eventually(lambda: len(proxy.conversations[0].up) > sent)
        proxy.resume()
        draining.commit()
        assert not commit.done()
        assert waiting(session, f"{queue}-out") == []
    commit.result(PATIENCE)
    connection.close()
    assert (waiting(session, queue), waiting(session, f"{queue}-out")) == ([], ["moved"])
