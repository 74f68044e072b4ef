"""A message that a client keeps for later has its time to live and delay when the clock is set."""

import pytest

from parleymq.client.producer import ProducerCore
from parleymq.client.transaction import TransactionCore
from parleymq.stacks.kit.codec import Codec
from parleymq.stacks.kit.framed import LENGTH_BYTES, FramedEndpoint
from parleymq.stacks.smqp.engine import features
from parleymq.stacks.smqp.engine.conversation import SmqpConversation
from tests.fuzz.rig import QuietWire

pytestmark = [
    pytest.mark.needs(features.DELAY, features.RECONNECT, features.TRANSACTIONS),
    pytest.mark.parametrize("step_ms", [3_600_000, -3_600_000]),
]

WELCOME = {"max_message_bytes": 1000, "resumed": True, "after_crash": False, "sequence": 0}


class SettableWire(QuietWire):
    passed_ms = set_by_ms = 0

    def now_ms(self):
        return 10**12 + self.passed_ms + self.set_by_ms

    def monotonic_ms(self):
        return self.passed_ms


def send(stack, transacted):
    wire, conversation = SettableWire(), SmqpConversation([stack], "client")
    conversation.introduce()
    conversation.begin(FramedEndpoint(wire, stack, True), WELCOME)
    transaction = TransactionCore(conversation, 1) if transacted else None
    producer = ProducerCore(conversation, 1, "q", transaction, {})
    assert producer.begin({"ttl": 60, "delay": 30}).add(b"body")
    conversation.flush()
    wire.take()
    return wire, conversation, transaction


def times_left_ms(stack, wire, conversation):
    conversation.flush()
    data, messages, now_ms = wire.take(), [], wire.now_ms()
    while data:
        end = LENGTH_BYTES + int.from_bytes(data[:LENGTH_BYTES])
        messages += Codec(stack.table).decode(data, LENGTH_BYTES, end, now_ms).messages
        data = data[end:]
    return [(each.expires_at_ms - now_ms, each.deliver_at_ms - now_ms) for each in messages]


def test_a_message_that_is_sent_again(stack, step_ms):
    wire, conversation, _ = send(stack, transacted=False)
    wire.passed_ms, wire.set_by_ms = 1000, step_ms
    conversation.interrupt()
    conversation.introduce()
    conversation.begin(FramedEndpoint(wire, stack, True), WELCOME)
    assert times_left_ms(stack, wire, conversation) == [(59_000, 29_000)]


def test_a_message_that_waits_for_its_commit(stack, step_ms):
    wire, conversation, transaction = send(stack, transacted=True)
    wire.passed_ms, wire.set_by_ms = 1000, step_ms
    for wait in transaction.commit():
        if not wait.ready():
            break
    assert times_left_ms(stack, wire, conversation) == [(59_000, 29_000)]
