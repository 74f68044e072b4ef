"""What queues read from the disk, and what consumers hold, stays within the memory budget."""

import pytest

from parleymq.stacks.model.errors import LimitExceeded
from parleymq.stacks.model.ports.commands import Bind, Consume
from parleymq.stacks.model.ports.consuming import RETURNED
from tests.support.core_rig import CoreRig, Inbox

QUEUES = [f"q{number}" for number in range(40)]
BODY = bytes(2**20)
BUDGET_BYTES = 8 * len(BODY)


@pytest.fixture
def rig():
    return CoreRig(memory_bytes=BUDGET_BYTES)


def used_bytes(rig):
    return rig.host.resources.budgets.memory.messages.used_bytes


def count_reads(rig):
    reads, read = [], rig.disk.read
    rig.disk.read = lambda *arguments: reads.append(arguments) or read(*arguments)
    return reads


def test_a_restart_loads_no_head_beyond_the_budget(rig):
    for name in QUEUES:
        rig.queue(name)
        rig.do(rig.client.bind, Bind(source="amq.fanout", destination=name))
    for _ in range(3):
        rig.publish(BODY, exchange="amq.fanout")
    rig.restart()
    for _ in range(200):
        rig.settle(10)
    assert used_bytes(rig) < BUDGET_BYTES
    assert {rig.host.queue(name).ready_bytes for name in QUEUES} == {3 * len(BODY)}
    inboxes = [rig.consume(name) for name in QUEUES]
    rig.settle()
    assert all(inbox.bodies() == [BODY] * 3 for inbox in inboxes)
    assert used_bytes(rig) < BUDGET_BYTES


def test_a_time_to_live_keeps_no_head_in_memory_and_reads_each_once(rig):
    for name in QUEUES:
        rig.queue(name, message_ttl=500)
        rig.publish(BODY, name)
    rig.settle()
    assert used_bytes(rig) < BUDGET_BYTES
    reads = count_reads(rig)
    for name in QUEUES:
        rig.publish(b"", name)
    rig.settle(499)
    assert not reads and {rig.host.queue(name).ready for name in QUEUES} == {2}
    rig.settle(1)
    assert {rig.host.queue(name).ready for name in QUEUES} == {0}
    assert used_bytes(rig) == 0


@pytest.mark.parametrize("options", [{}, {"selector": "n = 1"}, {"browse": True}])
def test_many_consumers_that_wake_together_are_served_in_several_rounds(options):
    rig = CoreRig(memory_bytes=0)
    for name in QUEUES:
        rig.queue(name)
        rig.publish(BODY, name, n=1)
    rig.settle()
    seen = []
    inboxes = [Inbox(rig.turn, seen.append) for _ in QUEUES]
    subscriptions = [
        rig.client.subscribe(name, inbox, Consume(**options))
        for name, inbox in zip(QUEUES, inboxes, strict=True)
    ]
    for subscription in subscriptions:
        rig.do(subscription.wake)
    assert 0 < len(seen) < 8
    rig.settle()
    assert [delivery.body for delivery in seen] == [BODY] * len(QUEUES)


def test_a_consumer_that_keeps_its_messages_itself_waits_once_they_fill_the_budget():
    rig = CoreRig(memory_bytes=0)
    rig.host.resources.budgets.memory.resize(2**20)
    rig.queue()
    transaction = rig.transaction([b""] * 5000)
    rig.do(transaction.commit)
    inbox = rig.consume()
    rig.settle()
    held = inbox.take_all()
    assert 2048 < len(held) < 4000
    rig.do(lambda: [delivery.subscription.ack(delivery.message) for delivery in held])
    rig.settle()
    assert len(held) + len(inbox.seen) == 5000


def test_many_gets_share_one_subscription(rig):
    rig.queue()
    inbox, options = Inbox(rig.turn), Consume()

    def get():
        subscription = rig.client.visit("q", inbox, options)
        subscription.pull()
        subscription.cancel()

    for _ in range(50):
        rig.publish(b"")
        rig.do(get)
    assert (len(inbox.seen), len(rig.client.subscriptions.open)) == (50, 1)
    rig.do(lambda: [each.subscription.ack(each.message) for each in inbox.take_all()])
    assert not rig.client.subscriptions.open and not rig.client.subscriptions.visits


def test_cancelled_consumers_that_hold_messages_cannot_pass_the_budget():
    rig, held = CoreRig(memory_bytes=0), []
    memory = rig.host.resources.budgets.memory
    memory.resize(2**18)
    rig.queue()
    with pytest.raises(LimitExceeded, match="cancelled consumers"):
        for _ in range(1000):
            rig.publish(b"")
            inbox = rig.consume()
            rig.settle()
            rig.do(inbox.subscription.cancel)
            held += inbox.take_all()
    assert len(held) > 64
    rig.consume(client=rig.log_in(), acknowledged=False)
    rig.do(lambda: [delivery.subscription.ack(delivery.message) for delivery in held])
    assert memory.deliveries.used_bytes == 0
    rig.consume()


@pytest.mark.parametrize("durable", [False, True])
def test_annotations_end_at_the_budget_and_no_message_is_lost(durable, caplog):
    rig = CoreRig()
    memory = rig.host.resources.budgets.memory
    memory.resize(2**20)
    queue, inbox = rig.queue(), rig.consume()
    for _ in range(100):
        rig.publish(b"", durable=durable)
    rig.settle()
    rig.do(inbox.subscription.cancel)
    for delivery in inbox.take_all():
        rig.do(delivery.subscription.annotate, delivery.message, {"x-why": "x" * 50_000})
        rig.do(delivery.subscription.release, delivery.message, RETURNED)
    assert queue.ready == 100 and memory.total.used_bytes < 2**20 + 150_000
    assert "annotations for a message of queue 'q' were refused" in caplog.text
    rig.do(queue.purge)
    rig.settle()
    assert (memory.messages.used_bytes, memory.deliveries.used_bytes) == (0, 0)


@pytest.mark.parametrize("durable", [False, True])
def test_at_the_budget_an_annotation_may_change_but_not_grow(durable):
    rig = CoreRig()
    rig.queue()
    inbox = rig.consume()
    rig.publish(b"", durable=durable)
    rig.settle()
    (delivery,) = inbox.take_all()
    annotate, message = delivery.subscription.annotate, delivery.message
    rig.do(annotate, message, {"x-why": "first"})
    rig.host.resources.memory.pin(2**40)
    rig.do(annotate, message, {"x-why": "other"})
    rig.settle()
    assert b"other" in message.properties and delivery.subscription.attached
    rig.do(annotate, message, {"x-why": "a longer one"})
    rig.settle()
    assert b"other" in message.properties and not delivery.subscription.attached
