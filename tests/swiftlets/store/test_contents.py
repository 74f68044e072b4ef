import pytest

from parleymq.stacks.model.message import AMQP10, LATEST_MS, Message, address_of
from tests.support.store_rig import ADDRESS, StoreRig

ENVELOPE = {
    "format": AMQP10,
    "properties": b"properties",
    "durable": True,
    "priority": 255,
    "arrived_at_ms": 1,
    "expires_at_ms": LATEST_MS,
    "deliver_at_ms": 3,
    "extra": b"\x81\xa1x\x01",
    "address": address_of("é" * 127, "k" * 255),
}


def stored(rig, **fields):
    message = Message(0, b"", b"body", ADDRESS)
    message.id = rig.store.new_id()
    for name, value in fields.items():
        setattr(message, name, value)
    rig.store.queue_index(1).add(message, True)
    return message


def described(message):
    fields = {name: getattr(message, name) for name in (*ENVELOPE, "id", "body")}
    return fields | {"address": (message.address.exchange, message.address.key)}


def test_neighbours_that_differ_in_one_field_stay_different():
    rig, sent = StoreRig(), []
    with rig.one_turn():
        for name, value in ENVELOPE.items():
            sent += [stored(rig), stored(rig, **{name: value}), stored(rig, **{name: value})]
    rig.settle()
    rig.start()
    assert list(map(described, rig.messages(1))) == list(map(described, sent))


def test_what_cannot_be_written_does_not_spoil_its_neighbours():
    rig = StoreRig()
    with rig.one_turn():
        rig.add(b"before", 1)
        with pytest.raises((ValueError, OverflowError)):
            stored(rig, priority=2**20)
        with pytest.raises(ValueError, match="surrogate"):
            rig.store.put("kind", "\ud800", 1)
        rig.add(b"after", 1)
    rig.start()
    assert rig.bodies(1) == [b"before", b"after"]


def test_a_waiter_that_fails_does_not_hold_up_the_others(caplog):
    rig, confirmed = StoreRig(), []
    with rig.one_turn():
        rig.add(b"", 1)
        rig.store.after_sync(lambda: 1 / 0)
        rig.store.after_sync(lambda: confirmed.append(True))
    rig.settle()
    assert confirmed
    assert "ZeroDivisionError" in caplog.text
    caplog.clear()
