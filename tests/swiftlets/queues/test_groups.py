"""The messages of a group go one after the other, and hold up no other group."""

import random
from unittest import mock

import pytest

from parleymq.stacks.model.message import address_of
from parleymq.stacks.model.ports.commands import Consume
from parleymq.stacks.model.ports.consuming import FAILED, RETURNED
from parleymq.swiftlets.kernel.budgets import LEAST_MEMORY_BYTES
from parleymq.swiftlets.queues.consumers.cursor import SLICE_MESSAGES
from parleymq.swiftlets.queues.rules.policies import Policy
from tests.support.core_rig import CoreRig, Inbox
from tests.support.seeds import seeds


@pytest.fixture(params=[2**20, 0], ids=["in memory", "on disk"])
def rig(request):
    return CoreRig(memory_bytes=request.param)


def send(rig, *bodies, **options):
    """A body begins with its group and a dot."""

    def publish():
        target, address = rig.client.target(""), address_of("", "q")
        for body in bodies:
            group = {"x-group-id": group_of(body)}
            target.publish(rig.message(body.encode(), address, **group, **options))

    rig.do(publish)
    rig.settle()


def group_of(body):
    return body.partition(".")[0]


def held(inbox):
    return [body.decode() for body in inbox.bodies()]


def settle(rig, inbox, body, why=None):
    delivery = inbox.seen.pop(held(inbox).index(body))
    if why is None:
        rig.do(delivery.subscription.ack, delivery.message)
    else:
        rig.do(delivery.subscription.release, delivery.message, why)
    rig.settle()


def drain(rig, *inboxes):
    bodies = []
    while inbox := next((each for each in inboxes if each.seen), None):
        bodies.append(held(inbox)[0])
        settle(rig, inbox, bodies[-1])
    return bodies


def test_groups_go_in_parallel_and_an_idle_one_costs_nothing(rig):
    queue = rig.queue(message_groups=True)
    one, other = rig.consume(), rig.consume()
    send(rig, "a.1", "a.2", "b.1", "a.3", "b.2", ".none", ".either")
    assert one.seen and other.seen
    assert sorted(held(one) + held(other)) == [".either", ".none", "a.1", "b.1"]
    assert (queue.ready, queue.waiting_for_group, queue.busy_groups) == (3, 3, 2)
    assert [body for body in drain(rig, one, other) if body[0] == "a"] == ["a.1", "a.2", "a.3"]
    assert (queue.ready, queue.busy_groups, rig.budgets.memory.groups.used_bytes) == (0, 0, 0)


def test_the_order_holds_when_a_consumer_leaves(rig):
    rig.queue(message_groups=True)
    first = rig.consume()
    send(rig, "a.1", "a.2")
    second = rig.consume()
    rig.do(first.subscription.cancel)
    assert held(second) == []
    settle(rig, first, "a.1", RETURNED)
    assert drain(rig, second) == ["a.1", "a.2"]


@pytest.mark.parametrize("stop", [lambda rig: None, CoreRig.restart, CoreRig.start])
def test_a_retry_holds_up_its_own_group_only(rig, stop):
    rig.queue(message_groups=True, delayed_retry_type="failed", delayed_retry_min=5000)
    send(rig, "a.1", "a.2", "b.1", "b.2")
    inbox = rig.consume(prefetch=1)
    rig.do(inbox.subscription.cancel)
    settle(rig, inbox, "a.1", FAILED)
    stop(rig)
    inbox = rig.consume(prefetch=1)
    assert drain(rig, inbox) == ["b.1", "b.2"]
    (blocked,) = rig.host.queue("q").blocked_groups(10)
    assert (blocked.name, blocked.waiting, blocked.awaits_retry) == ("a", 1, True)
    rig.settle(5000)
    assert drain(rig, inbox) == ["a.1", "a.2"]


def test_a_stuck_backlog_is_passed_in_slices_and_then_never_read_again():
    rig = CoreRig(memory_bytes=2**16)
    queue, count = rig.queue(message_groups=True), 3 * SLICE_MESSAGES
    send(rig, *[f"stuck.{number}" for number in range(count)], "other.1")
    inbox = rig.consume()
    assert held(inbox) == ["stuck.0"] and queue.waiting_for_group <= SLICE_MESSAGES
    rig.settle()
    assert held(inbox) == ["stuck.0", "other.1"]
    with mock.patch.object(rig.disk, "read", wraps=rig.disk.read) as read:
        send(rig, "stuck.last", "third.1")
    assert held(inbox)[2:] == ["third.1"] and not read.called
    assert rig.budgets.memory.groups.used_bytes < 3 * count


def test_a_get_passes_a_stuck_backlog_in_slices():
    rig = CoreRig()
    rig.queue(message_groups=True)
    send(rig, *[f"stuck.{number}" for number in range(3 * SLICE_MESSAGES)], "other.1")
    inbox = Inbox(rig.turn)
    visit, turns = rig.client.visit("q", inbox, Consume()), 0
    for _ in range(2):
        while not rig.do(visit.drop_expired):
            turns += 1
            rig.settle()
        assert rig.do(visit.pull)
    assert held(inbox) == ["stuck.0", "other.1"] and turns >= 3


def test_waiting_messages_are_browsed_dropped_and_expired_like_any(rig):
    queue = rig.queue(message_groups=True, max_length=3)
    inbox = rig.consume()
    send(rig, "a.1", "a.2")
    send(rig, "a.3", ttl_ms=100)
    send(rig, "a.4", "a.5")
    browsed = []
    rig.consume(browse=True, on_seen=lambda delivery: browsed.append(delivery.body))
    assert browsed == [b"a.3", b"a.4", b"a.5"]
    rig.settle(100)
    assert (queue.ready, queue.waiting_for_group) == (2, 2)
    assert drain(rig, inbox) == ["a.1", "a.4", "a.5"]


def test_a_purge_spares_what_has_overtaken_and_keeps_its_group_busy(rig):
    queue = rig.queue(message_groups=True)
    inbox = rig.consume()
    send(rig, "a.1", "a.2", "b.1")
    assert rig.do(queue.purge) == 1
    send(rig, "a.3")
    assert held(inbox) == ["a.1", "b.1"]
    rig.start()
    assert sorted(drain(rig, rig.consume())) == ["a.1", "a.3", "b.1"]


def test_a_selective_consumer_is_held_to_the_order_too(rig):
    rig.queue(message_groups=True)
    inbox = rig.consume(selector="k = 1")
    send(rig, "b.1", k=0)
    send(rig, "a.1", "a.2", "a.3", k=1)
    assert held(inbox) == ["a.1"]
    assert drain(rig, inbox) == ["a.1", "a.2", "a.3"]


def test_a_consumer_that_does_not_acknowledge_keeps_its_groups(rig):
    rig.queue(message_groups=True)
    bodies = [f"g{number % 41}.{number}" for number in range(200)]
    got = [[], []]
    for own in got:
        rig.consume(acknowledged=False, on_seen=lambda d, own=own: own.append(d.body.decode()))
    send(rig, *bodies)
    for own in got:
        groups = {group_of(body) for body in own}
        assert own and own == [body for body in bodies if group_of(body) in groups]
    assert sorted(got[0] + got[1]) == sorted(bodies)


@pytest.mark.parametrize("end", ["reads again", "leaves"])
def test_a_slow_consumer_that_does_not_acknowledge_holds_up_only_its_groups(rig, end):
    queue = rig.queue(message_groups=True)
    bodies, got = [f"g{number % 700}.{number}" for number in range(1400)], []
    slow, _ = (
        rig.consume(acknowledged=False, on_seen=lambda d: got.append(d.body.decode()))
        for _ in range(2)
    )
    slow.wants = lambda: False
    send(rig, *bodies)
    assert len(got) > 400 and queue.ready == queue.waiting_for_group > 400
    assert queue.blocked_groups(1)[0].holder is slow.subscription
    del slow.wants
    rig.do(slow.subscription.wake if end == "reads again" else slow.subscription.cancel)
    rig.settle()
    assert sorted(got, key=group_of) == sorted(bodies, key=group_of)
    assert not rig.budgets.memory.groups.used_bytes


@pytest.mark.parametrize("seed", seeds("SOAK_GROUP_SEEDS", quick=15, long=300))
def test_no_history_leaves_a_group_stuck(seed):
    draw = random.Random(seed)
    rig = CoreRig(memory_bytes=draw.choice([0, 2000, 2**20]))
    extras = {"max_length": 12, "message_ttl": 900, "max_priority": 3}
    extras |= {"delayed_retry_type": "failed", "delayed_retry_min": 200}
    chosen = {key: value for key, value in extras.items() if draw.random() < 0.6}
    queue, inboxes = rig.queue(message_groups=True, **chosen), []

    def publish():
        message = rig.message(b"m", address_of("", "q"), **{"x-group-id": draw.choice("abcd")})
        message.priority = draw.randrange(4)
        rig.client.target("").publish(message)

    def give_back(inbox, why):
        for delivery in inbox.take_all():
            if delivery.subscription.acknowledged and why is None:
                delivery.subscription.ack(delivery.message)
            elif delivery.subscription.acknowledged:
                delivery.subscription.release(delivery.message, why)

    def set_room(inbox, has_room):
        inbox.wants = lambda: has_room
        inbox.subscription.wake()

    def leave(inbox):
        inboxes.remove(inbox)
        inbox.subscription.cancel()
        give_back(inbox, RETURNED)

    for _ in range(300):
        step, inbox = draw.randrange(100), draw.choice(inboxes or [None])
        if step < 45:
            rig.do(publish)
        elif step < 53 or inbox is None:
            inboxes.append(rig.consume(acknowledged=draw.random() < 0.5, prefetch=2))
        elif step < 68:
            rig.do(give_back, inbox, draw.choice([None, FAILED, RETURNED]))
        elif step < 83:
            rig.do(set_room, inbox, draw.random() < 0.3)
        elif step < 92:
            rig.do(leave, inbox)
        elif step < 93:
            rig.do(queue.purge)
        else:
            rig.settle(draw.randrange(300))
    while inboxes:
        rig.do(leave, inboxes[0])
    rig.consume(acknowledged=False)
    rig.settle(1000)
    assert queue.is_empty() and not queue.busy_groups
    assert not rig.budgets.memory.groups.used_bytes


def test_a_policy_turns_groups_on_and_off(rig):
    rig.queue()
    rig.do(rig.host.set_policy, Policy(name="p", pattern="q", definition={"message-groups": True}))
    inbox = rig.consume(selector="true")
    send(rig, "a.1", "a.2")
    assert held(inbox) == ["a.1"]
    rig.do(rig.host.delete_policy, "p")
    assert held(inbox) == ["a.1", "a.2"]
    assert rig.budgets.memory.groups.used_bytes == 0


def test_long_names_that_differ_only_at_the_end_are_different_groups(rig):
    rig.queue(message_groups=True)
    send(rig, "x" * 500 + "a.1", "x" * 500 + "b.1", "x" * 500 + "b.2")
    assert [body[-3:] for body in held(rig.consume())] == ["a.1", "b.1"]


def test_further_groups_wait_while_the_busy_ones_fill_their_share_of_memory():
    rig = CoreRig(LEAST_MEMORY_BYTES)
    queue, account = rig.queue(message_groups=True), rig.budgets.memory.groups
    inbox = rig.consume()
    send(rig, *[f"{number}.1" for number in range(8000)])
    assert queue.lacks_room_for_groups() and queue.ready
    assert account.used_bytes < account.limit_bytes + 1000
    first = inbox.take_all()
    rig.do(lambda: [each.subscription.ack(each.message) for each in first])
    rig.settle()
    assert len(first) + len(inbox.seen) == 8000
