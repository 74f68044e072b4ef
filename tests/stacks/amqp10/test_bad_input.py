"""Each fault ends as little as it must, names its cause, and harms no other connection."""

import os
import random
import struct

import pytest

import parleymq
from parleymq.stacks.amqp10.performatives import make
from parleymq.stacks.model.formats.amqp10.sections import DATA, PROPERTIES, VALUE
from testbed.amqp10 import ACCEPTED, AMQP, SASL, Socket, condition, frame, framed, message, section

ROUNDS = int(os.environ.get("SOAK_AMQP10_ROUNDS", "100"))
CODES = b"\x00\x40\x41\x42\x43\x45\x52\xa0\xa1\xa3\x23\x25\x29\x34"
ALL_RIGHTS = {"configure": ".*", "write": ".*", "read": ".*"}
ATTACH = b"\x00\x53\x12"
WINDOWS = {"next_outgoing_id": 0, "incoming_window": 9, "outgoing_window": 9}
BOMBS = {
    "list count": b"\xd0\x00\x00\x00\x04\xff\xff\xff\xff",
    "list size": b"\xd0\xff\xff\xff\xff\x00\x00\x00\x01",
    "string size": b"\xc0\x06\x01\xb1\xff\xff\xff\xff",
    "array of nulls": b"\xc0\x0b\x01\xf0\x00\x00\x00\x05\xff\xff\xff\xff\x40",
    "nesting": b"\x00" * 100_000,
}
FRAMING, DECODE = "amqp:connection:framing-error", "amqp:decode-error"
ILLEGAL, INVALID = "amqp:illegal-state", "amqp:invalid-field"
FATAL = {
    "huge frame": (b"\xff\xff\xff\xff\x02\0\0\0", FRAMING),
    "short frame": (b"\0\0\0\x04\x02\0\0\0", FRAMING),
    "offset past the end": (b"\0\0\0\x08\x09\0\0\0", FRAMING),
    "SASL frame": (frame("sasl-response", response=b""), FRAMING),
    "SASL body": (framed(frame("sasl-response", response=b"")[8:]), ILLEGAL),
    "no descriptor": (framed(b"\x45"), DECODE),
    "unknown descriptor": (framed(b"\x00\x53\x99\x45"), DECODE),
    "an outcome for a frame": (frame("accepted"), ILLEGAL),
    "second open": (frame("open", container_id="c"), ILLEGAL),
    "channel in use": (frame("begin", **WINDOWS), ILLEGAL),
    "channel over the limit": (frame("begin", channel=65535, **WINDOWS), FRAMING),
    "no session": (frame("transfer", channel=5, handle=0), ILLEGAL),
    "handle over the limit": (frame("attach", name="", handle=1 << 20, role=True), FRAMING),
    "handle in use": (frame("attach", name="x", handle=0, role=True), "amqp:session:handle-in-use"),
    "a transfer's channel over the limit": (frame("transfer", channel=65535, handle=0), FRAMING),
    "no name": (framed(ATTACH + b"\x45"), INVALID),
    "a number for a name": (framed(ATTACH + b"\xc0\x02\x01\x43"), DECODE),
    "no delivery id": (frame("transfer", handle=0), INVALID),
    "a string for a handle": (framed(b"\x00\x53\x14\xc0\x03\x01\xa1\x00"), DECODE),
    "backward range": (frame("disposition", role=True, first=5, last=4), INVALID),
    **{name: (framed(ATTACH + bomb), DECODE) for name, bomb in BOMBS.items()},
}


def test_what_ends_the_connection(connect, peer):
    found = {}
    for name, (data, _) in FATAL.items():
        faulty = connect()
        faulty.sender("q")
        faulty.write(data)
        found[name] = condition(faulty.expect("close"))
        assert faulty.read() is None
    assert found == {name: expected for name, (_, expected) in FATAL.items()}
    peer.fill("q", b"unharmed")


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (frame("transfer", handle=7), "amqp:session:unattached-handle"),
        (frame("detach", handle=7), "amqp:session:unattached-handle"),
    ],
)
def test_what_ends_the_session(peer, data, expected):
    handle = peer.sender("q")
    peer.write(data + peer.transfer_frame(handle, message(b"ignored")))
    assert condition(peer.expect("end")) == expected
    peer.write(frame("end") + frame("begin", **WINDOWS))
    peer.expect("begin")
    assert peer.bodies("q") == []


@pytest.mark.parametrize(
    ("payload", "fields", "expected"),
    [
        (b"not AMQP", {}, DECODE),
        (message(b"cut short")[:-1], {}, DECODE),
        (message(b"x"), {"message_format": 0x80013700}, "amqp:not-implemented"),
        *[(b"\x00\x53\x73" + bomb, {}, DECODE) for bomb in BOMBS.values()],
    ],
    ids=lambda value: "bytes" if isinstance(value, bytes) else None,
)
def test_a_bad_message_is_rejected_or_detaches_a_sender_that_settled(
    peer, payload, fields, expected
):
    handle = peer.sender("q")
    assert condition(peer.publish(handle, payload, **fields)) == expected
    assert peer.publish(handle, message(b"good")) == ACCEPTED
    peer.transfer(handle, payload, settled=True, **fields)
    assert condition(peer.expect("detach")) == expected
    assert peer.bodies("q") == [b"good"]


def test_another_users_id_is_refused(connect):
    ada = {"name": "ada", "password": "secret", "permissions": {"/": ALL_RIGHTS}}
    with parleymq.Router({"auth": {"users": [ada]}}) as router:
        peer = connect(router.port, login=("ada", "secret"))
        handle = peer.sender("q")
        own, other = (section(PROPERTIES, [None, n]) + section(DATA, b"") for n in (b"ada", b"bob"))
        assert peer.publish(handle, own) == ACCEPTED
        assert [peer.publish(handle, other).name for _ in range(2)] == ["rejected"] * 2


def test_messages_are_bounded_while_unfinished(connect):
    with parleymq.Router({"net": {"max_message_bytes": 10_000}}) as router:
        peer = connect(router.port)
        answer = peer.attach(False, "q")
        assert answer["max_message_size"] == 10_000
        peer.transfer(0, bytes(6000), more=True)
        peer.send("transfer", handle=0, payload=bytes(6000), more=True)
        assert condition(peer.expect("detach")) == "amqp:link:message-size-exceeded"


def test_a_sender_that_ignores_its_credit_is_detached(peer):
    handle = peer.sender("q")
    peer.flow(handle, delivery_count=100_000)
    peer.transfer(handle, message(b"x"))
    assert condition(peer.expect("detach")) == "amqp:link:transfer-limit-exceeded"


def test_a_frame_is_small_until_the_connection_is_open(bare):
    bare.write(SASL + struct.pack(">IBBH", 100_000, 2, 1, 0))
    assert [getattr(found, "name", found) for found in iter(bare.read, None)][
        -1
    ] == "sasl-mechanisms"


def test_bombs_take_no_memory(router_process, connect):
    before = router_process.memory_bytes("VmHWM")
    for bomb in BOMBS.values():
        peer = connect(router_process.port)
        peer.publish(peer.sender("q"), b"\x00\x53\x74" + bomb)
        peer.write(framed(ATTACH + bomb))
        peer.expect("close")
    assert router_process.memory_bytes("VmHWM") - before < 32 * 2**20


def conversation():
    from_queue = {"role": True, "source": make("source", address="q", capabilities=["queue"])}
    to_queue = {"role": False, "target": make("target", address="q"), "rcv_settle_mode": 1}
    coordinator = {"role": False, "target": make("coordinator")}
    managing = {
        "source": make("source", address="/management"),
        "target": make("target", address="/management"),
    }
    request = section(PROPERTIES, ["1", None, "/queues/m", "PUT"]) + section(
        VALUE, {"durable": True}
    )
    state = make("transactional-state", txn_id=bytes(7) + b"\1", outcome=ACCEPTED)
    return [
        frame("begin", **WINDOWS),
        frame("attach", name="s", handle=0, unsettled={b"t": None}, **to_queue),
        frame(
            "attach", name="r", handle=1, rcv_settle_mode=1, unsettled={b"t": None}, **from_queue
        ),
        frame("attach", name="c", handle=2, **coordinator),
        frame("attach", name="m", handle=3, role=True, **managing),
        frame("attach", name="m", handle=4, role=False, **managing),
        frame("flow", handle=1, delivery_count=0, link_credit=5, drain=True, **WINDOWS),
        frame(
            "transfer", b"\x00\x53\x77\x00\x53\x31\x45", handle=2, delivery_id=0, delivery_tag=b"0"
        ),
        frame("transfer", message(b"x"), handle=0, delivery_id=1, delivery_tag=b"1", state=state),
        frame("transfer", message(b"y"), handle=0, delivery_id=2, delivery_tag=b"2"),
        frame("transfer", request, handle=4, delivery_id=3, delivery_tag=b"3"),
        frame("disposition", role=True, first=0, last=3, state=state),
        frame("disposition", role=False, first=0, last=3, settled=True),
        frame("detach", handle=1),
        frame("end"),
    ]


@pytest.mark.parametrize("seed", range(2))
def test_no_damage_to_a_conversation_is_an_internal_error(connect, seed):
    chance = random.Random(seed)
    for _ in range(ROUNDS):
        frames = [bytearray(data) for data in conversation()]
        for data in chance.sample(frames, chance.randint(1, 2)):
            data[chance.randrange(8, len(data))] = chance.choice([*CODES, chance.randrange(256)])
        if chance.random() < 0.3:
            frames.insert(chance.randrange(len(frames)), chance.choice(frames))
        bare = connect(kind=Socket)
        bare.write(AMQP + frame("open", container_id="c") + b"".join(frames) + frame("close"))
        assert b"amqp:internal-error" not in bare.input.read()
        bare.drop()
