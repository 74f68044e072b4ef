"""Each finding is provoked on a real router. Only the capture's clock is made up."""

import socket

import pika
import pytest

import parleymq
from parleymq.negotiation import Hello
from testbed import amqp091, amqp10
from testbed.captures import hello_native, names, overheard, trace_of
from testbed.stacks import VERSIONS


def found(router, client, **options):
    return trace_of(overheard(router.port, client), **options).findings


def test_a_healthy_trace_has_none(chunks):
    trace = trace_of(chunks)
    assert not trace.findings + trace.marks + trace.notes
    assert trace.text.endswith("No findings.\n")


def amqp10_receiver(credit, settles):
    def client(port):
        peer = amqp10.Peer(port)
        peer.fill("q", b"one")
        peer.receiver("q", credit, name="slow")
        transfer = peer.expect("transfer")
        if settles:
            peer.settle(transfer)
        for _ in range(30):
            peer.sync()
        peer.drop()

    return client


def amqp091_consumer(prefetch, settles):
    def client(port):
        with amqp091.connect(port) as peer:
            peer.queue()
            peer.fill(b"one")
            peer.call(pika.spec.Basic.Qos(prefetch_count=prefetch))
            peer.consume(consumer_tag="slow")
            tag = peer.next().tag
            for _ in range(30):
                peer.sync()
            if settles:
                peer.send(pika.spec.Basic.Ack(tag))

    return client


@pytest.mark.parametrize("receiver", [amqp10_receiver, amqp091_consumer])
def test_a_link_starved_of_credit(router, receiver):
    (finding,) = found(router, receiver(1, True), step=0.1)
    assert finding["name"] == "starved"
    assert "slow" in finding["text"]
    assert not found(router, receiver(2, True), step=0.1)


@pytest.mark.parametrize("receiver", [amqp10_receiver, amqp091_consumer])
def test_a_delivery_never_settled(router, receiver):
    (finding,) = found(router, receiver(5, False))
    assert finding["name"] == "never-settled"
    assert finding["text"].startswith("1 delivery on")


def test_a_native_delivery_never_settled(router):
    def client(port):
        with parleymq.connect(f"smqp://127.0.0.1:{port}") as connection:
            session = connection.session()
            session.producer("q").send("one")
            assert session.consumer("q").receive(30)

    assert names(found(router, client)) == ["never-settled"]


def amqp10_error(port):
    peer = amqp10.Peer(port)
    peer.send("transfer", handle=77, delivery_id=0, delivery_tag=b"t")
    assert peer.read()["error"]
    peer.drop()


def amqp091_error(port):
    with amqp091.connect(port) as peer:
        assert not peer.exists("missing")


def native_error(port):
    with pytest.raises(parleymq.AccessRefused):
        parleymq.connect(f"smqp://guest:wrong@127.0.0.1:{port}")


@pytest.mark.parametrize(
    ("client", "cause"),
    [(amqp10_error, "handle"), (amqp091_error, "404"), (native_error, "access-refused")],
)
def test_an_error_on_close(router, client, cause):
    (finding,) = found(router, client)
    assert finding["name"] == "error-on-close"
    assert finding["text"].startswith("The server closed")
    assert cause in finding["text"]


@pytest.mark.parametrize("opening", [Hello("smqp", (7,)).encode(), b"AMQP\x01\x01\x00\x0a"])
def test_a_refused_hello(router, opening):
    def client(port):
        with socket.create_connection(("127.0.0.1", port), timeout=30) as peer:
            peer.sendall(opening)
            assert peer.makefile("rb").read()

    assert names(found(router, client)) == ["refused-hello"]


def test_a_peer_held_on_an_old_version(router):
    (finding,) = found(router, lambda port: hello_native(port, version=VERSIONS[0]))
    assert finding["text"].startswith(f"The client is held on smqp {VERSIONS[0]}")
    with parleymq.Router(release=VERSIONS[0]) as old:
        (finding,) = found(old, hello_native)
    assert finding["text"].startswith(f"The server is held on smqp {VERSIONS[0]}")
