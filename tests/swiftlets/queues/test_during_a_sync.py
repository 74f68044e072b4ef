"""What clients of a real router see while its disk hangs, and after it is killed there."""

import contextlib
import threading

import pytest
from pika.spec import Basic, Tx

import parleymq
from parleymq.stacks.amqp10.performatives import make, to_value
from parleymq.stacks.model.formats.amqp10.sections import VALUE
from testbed import amqp091, amqp10
from tests.support.hanging_disk import HangingRouter


@pytest.fixture
def router(tmp_path):
    with HangingRouter(tmp_path) as running:
        yield running
    assert "Traceback" not in running.log()


@contextlib.contextmanager
def amqp091_transaction(router):
    """Gives a function that asks for the commit of one message, and does not wait."""
    with amqp091.connect(router.port) as peer:
        peer.call(Tx.Select())
        peer.publish(b"committed", delivery_mode=2)
        yield lambda: peer.send(Tx.Commit())


@contextlib.contextmanager
def amqp10_transaction(router):
    def request(name, **fields):
        return amqp10.section(VALUE, to_value(make(name, **fields)))

    peer = amqp10.Peer(router.port)
    control = peer.sender(None, name="controller", target=make("coordinator"))
    id = peer.publish(control, request("declare"))["txn_id"]
    state = make("transactional-state", txn_id=id)
    peer.publish(peer.sender("q"), amqp10.message(b"committed", durable=True), state=state)
    yield lambda: peer.transfer(control, request("discharge", txn_id=id))
    peer.drop()


@contextlib.contextmanager
def native_transaction(router):
    with parleymq.connect(router.url) as connection:
        session = connection.session(transacted=True)
        session.send("q", b"committed")
        committing = threading.Thread(target=session.commit)
        yield committing.start
        committing.join()


@pytest.mark.parametrize("begin", [amqp091_transaction, amqp10_transaction, native_transaction])
def test_a_transaction_is_delivered_only_once_it_is_on_disk(router, begin):
    with amqp091.connect(router.port) as peer:
        peer.queue()
        with begin(router) as commit, router.hanging():
            commit()
            peer.await_depth(1)
            assert peer.get() is None
        assert peer.take().body == b"committed"


def test_a_client_gets_what_it_has_sent_behind_a_transaction(router):
    with amqp091.connect(router.port) as peer:
        peer.queue()
        with amqp091_transaction(router) as commit, router.hanging():
            commit()
            peer.await_depth(1)
            with amqp091.connect(router.port) as other:
                peer.socket.sendall(
                    amqp091.method_frame(Basic.Publish(routing_key="q"))
                    + amqp091.content_frame(0)
                    + amqp091.method_frame(Basic.Get(queue="q", no_ack=True))
                )
                other.await_depth(2)
        assert [peer.reply().body, peer.get().body] == [b"committed", b""]


def test_a_delayed_message_that_was_delivered_is_flagged_after_a_kill(router):
    with amqp091.connect(router.port) as peer, parleymq.connect(router.url) as connection:
        peer.queue()
        peer.queue("other")
        peer.consume()
        connection.session().send("q", b"delayed", delay=1)
        with router.hanging():
            peer.publish(b"a sync begins", "other", delivery_mode=2)
            router.await_sync()
            # A queue's first delivery is written at once, and would hide the fault.
            peer.publish(b"first", delivery_mode=2)
            assert sorted(peer.bodies(2)) == [b"delayed", b"first"]
            router.kill()
        router.start()
        with amqp091.connect(router.port) as after:
            again = next(event for event in iter(after.take, None) if event.body == b"delayed")
        assert again.method.redelivered
