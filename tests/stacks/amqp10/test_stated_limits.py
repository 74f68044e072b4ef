"""The limits in docs/amqp-1.0.md and docs/conversion.md, at their values and just past them."""

import pytest

from parleymq.stacks.amqp10.performatives import make, to_value
from parleymq.stacks.model.formats.amqp10.sections import MESSAGE_ANNOTATIONS, PROPERTIES, VALUE
from testbed import amqp091
from testbed.amqp10 import ACCEPTED, AMQP, Socket, frame, message, section
from tests.support.capped import capped, watched

KIB = 2**10
MIB = 2**20
DECLARE = section(VALUE, to_value(make("declare")))
BEGIN = {"next_outgoing_id": 0, "incoming_window": 1, "outgoing_window": 1}


@pytest.fixture(scope="module")
def process(tmp_path_factory):
    with capped(tmp_path_factory.mktemp("capped"), {}) as found:
        yield found


@pytest.fixture
def router(process):
    with watched(process):
        yield process


def why(refusal):
    return refusal["error"]["description"]


def nested(levels):
    """Lists in lists, encoded."""
    value = b"\x40"
    for _ in range(levels):
        value = b"\xd0" + (len(value) + 4).to_bytes(4) + (1).to_bytes(4) + value
    return value


def nulls(count):
    return b"\xd0" + (count + 4).to_bytes(4) + count.to_bytes(4) + b"\x40" * count


def send_in_parts(peer, handle, payload):
    peer.transfer(handle, b"", more=True)
    for at in range(0, len(payload), MIB // 2):
        peer.send("transfer", handle=handle, payload=payload[at : at + MIB // 2], more=True)
    peer.send("transfer", handle=handle)
    return peer.expect("disposition")["state"]


@pytest.mark.parametrize(("field", "least"), [("max_frame_size", 512), ("idle_time_out", 100)])
def test_what_an_open_may_ask(connect, field, least):
    connect(**{field: least}).sync()
    bare = connect(kind=Socket)
    bare.write(AMQP + frame("open", container_id="peer", **{field: least - 1}))
    assert bare.read() == AMQP
    bare.expect("open")
    assert f"at least {least}" in why(bare.expect("close"))


def test_a_frame_before_open(bare):
    bare.write(AMQP + (16 * KIB + 1).to_bytes(4) + b"\2\0\0\0")
    assert b"16384" in bare.input.read()


def test_sessions(peer):
    peer.write(b"".join(frame("begin", channel=number, **BEGIN) for number in range(1, 2047)))
    for _ in range(2046):
        peer.expect("begin")
    peer.send("begin", channel=2047, **BEGIN)
    assert "2046" in why(peer.expect("close"))


def test_links(peer):
    def attach(number):
        link = {"name": str(number), "role": False, "target": make("target", address="q")}
        return frame("attach", channel=number % 2, handle=number, initial_delivery_count=0, **link)

    peer.send("begin", channel=1, **BEGIN)
    peer.expect("begin")
    for first in range(0, 65535, 4369):
        peer.write(b"".join(map(attach, range(first, first + 4369))))
        for _ in range(4369):
            peer.expect("attach")
    peer.write(attach(1)[:6] + b"\0\0" + attach(1)[8:])
    while (answer := peer.read()).name == "flow":
        pass
    assert "65535 links" in why(answer)


def test_a_links_name(peer):
    peer.sender("q", name="n" * 2048)
    assert peer.attach(False, "q", name="n" * 2049)["target"] is None
    assert "2048 characters" in why(peer.expect("detach"))


def test_open_transactions(peer):
    controller = peer.sender(None, target=make("coordinator"))
    for _ in range(2048):
        assert peer.publish(controller, DECLARE).name == "declared"
    assert "2048 transactions" in why(peer.publish(controller, DECLARE))


def test_messages_in_transactions(peer):
    controller = peer.sender(None, name="controller", target=make("coordinator"))
    names = [peer.publish(controller, DECLARE)["txn_id"] for _ in range(2)]
    states = [make("transactional-state", txn_id=name) for name in names]
    handle, large = peer.sender("q"), message(bytes(MIB - 512))
    for state in states[:1] * 256:
        assert peer.publish(handle, large, state=state)["outcome"] == ACCEPTED
    refusal = peer.publish(handle, message(bytes(64 * KIB)), state=states[0])["outcome"]
    assert str(256 * MIB) in why(refusal)
    peer.publish(
        controller, section(VALUE, to_value(make("discharge", txn_id=names[0], fail=True)))
    )
    assert peer.publish(handle, large, state=states[1])["outcome"] == ACCEPTED


def test_a_management_request(peer):
    peer.receiver("/management")
    handle = peer.sender("/management")
    head = section(PROPERTIES, [7, None, "/queues/none", "GET", "$me"])
    room = 128 * KIB - len(head) - 8
    assert peer.publish(handle, head + section(VALUE, bytes(room))) == ACCEPTED
    assert str(128 * KIB) in why(peer.publish(handle, head + section(VALUE, bytes(room + 1))))


@pytest.mark.parametrize(("shape", "within", "past"), [(nested, 62, 65), (nulls, MIB - 8, MIB + 1)])
def test_values_in_properties_and_bodies(router, peer, shape, within, past):
    def annotated(value):
        entry = b"\xa3\3x-a" + value
        head = bytes([0, 0x53, MESSAGE_ANNOTATIONS, 0xD1])
        return head + (len(entry) + 4).to_bytes(4) + (2).to_bytes(4) + entry + message(b"")

    name = shape.__name__
    handle = peer.sender(name)
    assert "limit" in why(send_in_parts(peer, handle, annotated(shape(past))))
    body = bytes([0, 0x53, VALUE]) + shape(past)
    assert send_in_parts(peer, handle, body) == ACCEPTED
    assert send_in_parts(peer, handle, annotated(shape(within))) == ACCEPTED
    with amqp091.connect(router.port) as other:
        taken = other.take(name)
    assert (taken.body, taken.properties.content_type) == (body, "application/x-amqp-1.0-sections")
