"""A transaction that is applied over many turns is whole or absent, on disk and to consumers."""

import random
from unittest import mock

import attrs
import pytest

from parleymq.stacks.kit.deferred_settlements import DeferredSettlements
from parleymq.stacks.kit.transaction import Transaction
from parleymq.stacks.model.message import address_of
from parleymq.swiftlets.auth.users import EVERYTHING
from parleymq.swiftlets.kernel.write_budget import BACKGROUND_BYTES
from tests.support.core_rig import CoreRig

BODIES = [b"%100000d" % number for number in range(100)]


def begin(rig, acknowledged=(), **options):
    """Start to commit `BODIES`, which go to the queues a and b in turn."""
    ended, target = [], rig.client.target("")

    def steps():
        for delivery in acknowledged:
            delivery.subscription.ack(delivery.message)
            yield 1
        for number, body in enumerate(BODIES):
            message = rig.message(body, address_of("", "ab"[number % 2]), **options)
            message.uncommitted = message.admitted = True
            target.publish(message)
            yield 1

    rig.do(rig.client.publisher.enqueuer.apply_atomically, steps(), lambda: ended.append(None))
    return ended


def waiting(rig, queue):
    inbox = rig.consume(queue)
    rig.settle()
    return inbox.bodies()


@pytest.fixture
def rig():
    rig = CoreRig()
    for name in ("a", "b", "q"):
        rig.queue(name)
    return rig


def test_its_commits_are_small_and_nobody_sees_it_before_its_end(rig):
    inbox, ended = rig.consume("a"), begin(rig)
    while not ended:
        assert rig.clock.step()
        assert not inbox.seen
    rig.settle()
    assert (ended, inbox.bodies()) == ([None], BODIES[::2])
    assert rig.store.committer.largest_commit_bytes < 1.1 * BACKGROUND_BYTES


@pytest.mark.parametrize("steps", range(1, 60, 3))
def test_a_crash_keeps_all_of_it_or_nothing(rig, steps):
    rig.publish(b"taken")
    inbox = rig.consume()
    rig.settle()
    confirmed, ended = [], begin(rig, inbox.take_all())
    for _ in range(steps):
        if ended:
            ended.clear()
            rig.do(rig.store.after_sync, lambda: confirmed.append(True))
        rig.clock.step()
    if steps % 2:
        rig.disk.lose_power(random.Random(steps))
    rig.start()
    found = [waiting(rig, name) for name in ("a", "b", "q")]
    is_whole = found == [BODIES[::2], BODIES[1::2], []]
    assert is_whole or (found == [[], [], [b"taken"]] and not confirmed)
    assert is_whole or steps < 50


def test_others_go_on_and_a_message_behind_it_is_confirmed_once_it_can_be_taken(rig):
    ended, confirmed, other = begin(rig), [], rig.log_in()
    while not rig.host.queue("a").ready:
        rig.clock.step()

    def send(key):
        other.target("").publish(rig.message(b"plain", address_of("", key)))
        other.when_safe(lambda: confirmed.append((key, bool(ended))))

    rig.do(send, "q")
    rig.do(send, "a")
    rig.do(rig.transaction([b"small"], "b").commit)
    inbox = rig.consume("b")
    while not ended:
        assert not inbox.seen
        rig.clock.step()
    rig.settle()
    assert confirmed == [("q", False), ("a", True)]
    assert sorted(inbox.bodies()) == sorted([b"small", *BODIES[1::2]])


def test_what_is_purged_meanwhile_does_not_come_back(rig):
    begin(rig)
    while not rig.host.queue("a").ready:
        rig.clock.step()
    purged = rig.do(rig.client.purge_queue, "a")
    rig.settle()
    rig.start()
    assert (waiting(rig, "a"), waiting(rig, "b")) == (BODIES[::2][purged:], BODIES[1::2])


def test_a_reply_whose_queue_has_gone_since_the_check_does_not_end_it_halfway(rig):
    rights = attrs.evolve(EVERYTHING, write="^a$")
    server, ended = rig.log_in(rights), []
    reply_queue = rig.do(rig.client.temporary_queue)
    transaction, target = Transaction(server), server.target("")
    for key in ["a"] * 5000 + [reply_queue, "a"]:
        rig.do(transaction.publish, target, rig.message(b"", address_of("", key)), [])
    rig.do(transaction.commit_then, ended.append)
    while not rig.host.queue("a").ready:
        rig.clock.step()
    rig.do(rig.client.delete_queue, reply_queue)
    rig.settle()
    assert (ended, len(waiting(rig, "a"))) == ([None], 5001)


@pytest.mark.parametrize("behind_sends", [False, True])
def test_thousands_of_acknowledgements_are_committed_while_the_disk_is_short(rig, behind_sends):
    rig.do(rig.transaction([b"taken"] * 5000).commit)
    inbox, ended = rig.consume(), []
    rig.settle()
    acks, sends = Transaction(rig.client), Transaction(rig.client)
    acks.acks = [(each.message, each.subscription) for each in inbox.take_all()]
    for body in BODIES[:20]:
        rig.do(sends.publish, rig.client.target(""), rig.message(body, address_of("", "a")), [])
    with mock.patch.object(rig.disk, "space", return_value=(2**23, 2**30)):
        rig.settle(1000)
        assert rig.budgets.disk.short
        if behind_sends:
            rig.do(sends.commit_then, ended.append)
            rig.settle()
        rig.do(acks.commit_then, ended.append)
        rig.settle(1000)
        assert (ended, inbox.subscription.unsettled, rig.host.queue("a").ready) == ([None], 0, 0)
    for _ in range(3):
        rig.settle(1000)
    assert waiting(rig, "a") == (BODIES[:20] if behind_sends else [])


def begin_with_an_acknowledgement(rig):
    """Stop halfway through a commit that acknowledges the one message of the queue q."""
    rig.publish(b"taken")
    inbox = rig.consume()
    rig.settle()
    ended = begin(rig, inbox.take_all())
    while not rig.host.queue("a").ready:
        rig.clock.step()
    return ended


def test_what_an_undone_commit_acknowledged_comes_again_as_redelivered(rig):
    ended = begin_with_an_acknowledgement(rig)
    rig.restart()
    inbox = rig.consume()
    rig.settle()
    assert (ended, [(each.body, each.deliveries) for each in inbox.seen]) == ([], [(b"taken", 1)])


def test_a_purge_does_not_make_the_acknowledgements_of_an_undone_commit_count(rig):
    ended = begin_with_an_acknowledgement(rig)
    rig.do(rig.client.purge_queue, "q")
    rig.restart()
    assert (ended, waiting(rig, "q")) == ([], [b"taken"])


def test_a_queue_that_has_filled_since_the_check_dead_letters_nothing_of_an_open_commit():
    rig = CoreRig()
    rig.queue("b"), rig.queue("dead")
    to_dead = {"dead_letter_exchange": "", "dead_letter_routing_key": "dead"}
    rig.queue("a", max_length=1, overflow="reject-publish-dlx", **to_dead)
    begin(rig)
    while rig.host.queue("b").ready < 20:
        rig.clock.step()
    rig.restart()
    assert [waiting(rig, name) for name in ("a", "b", "dead")] == [[], [], []]


@pytest.mark.parametrize("dead_letters", [False, True])
def test_thousands_of_rejections_count_together_with_the_sends(dead_letters):
    def reject(message, subscription, tag, note):
        subscription.reject(message, "")

    def committed(error):
        transaction.deferred.finish_commit()
        rig.store.after_sync(lambda: synced.append(error))

    count, outcomes = 1500, set()
    for steps in (1, 3, 6, 10_000):
        rig, synced = CoreRig(), []
        rig.queue("a"), rig.queue("dead")
        to_dead = {"dead_letter_exchange": "", "dead_letter_routing_key": "dead"}
        rig.queue(**to_dead if dead_letters else {})
        rig.do(rig.transaction([bytes(4000)] * count).commit)
        inbox, transaction = rig.consume(), Transaction(rig.client)
        rig.settle()
        transaction.deferred = DeferredSettlements(rig.client.settlements, reject)
        defer = transaction.deferred.deferring(False, None)
        for each in inbox.take_all():
            rig.do(defer, each.message, each.subscription, 0)
        sent = rig.message(b"sent", address_of("", "a"))
        rig.do(transaction.publish, rig.client.target(""), sent, [])
        rig.do(transaction.commit_then, committed)
        for _ in range(steps):
            if not synced:
                rig.clock.step()
        rig.start()
        rig.settle()
        outcomes.add(tuple(rig.host.queue(name).ready for name in ("a", "q", "dead")))
    assert outcomes == {(0, count, 0), (1, 0, count * dead_letters)}
