"""Qpid Proton, as its own examples use it."""

import contextlib
import random

import pytest
from proton import Message
from proton.handlers import MessagingHandler, TransactionHandler
from proton.reactor import AtMostOnce, Container, Copy, DurableSubscription, Selector
from proton.utils import BlockingConnection, LinkDetached


def connect(router, **options):
    return contextlib.closing(BlockingConnection(router.amqp_url, timeout=30, **options))


@pytest.fixture
def connection(router):
    with connect(router) as opened:
        yield opened


@pytest.mark.parametrize(
    "options",
    [
        {"allowed_mechs": "PLAIN"},
        {"allowed_mechs": "ANONYMOUS"},
        {"sasl_enabled": False},
        {"max_frame_size": 512},
    ],
)
def test_a_large_message_comes_back_whole(router, options):
    body = random.Random(1).randbytes(1_500_000)
    with connect(router, **options) as connection:
        connection.create_sender("q").send(Message(body, durable=True, properties={"n": 1}))
        received = connection.create_receiver("q").receive()
    assert (bytes(received.body), received.properties, received.durable) == (body, {"n": 1}, True)


def test_browsing_selecting_and_settling(connection):
    sender = connection.create_sender("q", options=AtMostOnce())
    for colour in ("red", "green"):
        sender.send(Message(colour, properties={"colour": colour}))
    browser = connection.create_receiver("q", name="browser", options=Copy())
    assert [browser.receive().body for _ in range(2)] == ["red", "green"]
    picky = connection.create_receiver("q", name="picky", options=Selector("colour = 'green'"))
    assert picky.receive().body == "green"
    picky.accept()
    assert connection.create_receiver("q").receive().body == "red"


def test_a_durable_subscription_is_found_by_container_and_link_name(router, connection):
    def subscribe(subscriber):
        return subscriber.create_receiver("topic:t", name="mine", options=DurableSubscription())

    def container():
        named = Container()
        named.container_id = "reader"
        return named

    with connect(router, container=container()) as first:
        subscribe(first)
    connection.create_sender("topic:t").send(Message("while away"))
    with connect(router, container=container()) as second:
        assert subscribe(second).receive().body == "while away"


def test_a_refusal_reaches_the_application(connection):
    with pytest.raises(LinkDetached, match="no queue 'missing'"):
        connection.create_sender("/queues/missing")


class Mover(MessagingHandler, TransactionHandler):
    """Moves a message in a transaction that it aborts, and then in one that it commits."""

    def __init__(self, url):
        super().__init__(prefetch=0, auto_accept=False)
        self.url, self.attempts = url, 0

    def on_start(self, event):
        self.container = event.container
        self.connection = event.container.connect(self.url, reconnect=False)
        self.receiver = event.container.create_receiver(self.connection, "in")
        self.sender = event.container.create_sender(self.connection, "out")
        self.on_transaction_aborted(event)

    def on_transaction_aborted(self, event):
        self.container.declare_transaction(self.connection, handler=self)

    def on_transaction_declared(self, event):
        self.transaction = event.transaction
        self.receiver.flow(1)

    def on_message(self, event):
        self.attempts += 1
        self.transaction.accept(event.delivery)
        self.transaction.send(self.sender, Message(f"{event.message.body} {self.attempts}"))
        self.transaction.abort() if self.attempts == 1 else self.transaction.commit()

    def on_transaction_committed(self, event):
        self.connection.close()


def test_transactions(router, connection):
    connection.create_sender("in").send(Message("attempt"))
    Container(Mover(router.amqp_url)).run()
    connection.create_sender("in", name="marker").send(Message("nothing before this"))
    assert connection.create_receiver("out").receive().body == "attempt 2"
    assert connection.create_receiver("in").receive().body == "nothing before this"
