"""A message whose key a queue has seen within its window is confirmed, and not stored again."""

import random

import pytest

from parleymq.stacks.model.message import address_of
from parleymq.stacks.model.ports.commands import DeclareQueue
from parleymq.stacks.model.ports.publishing import REFUSED, ROUTED
from parleymq.swiftlets.queues.rules.policies import Policy
from parleymq.swiftlets.queues.storage.fingerprints import FingerprintSet, fingerprint_of
from tests.support.core_rig import CoreRig

HEADER = "x-deduplication-header"


@pytest.fixture
def rig():
    return CoreRig()


def steps(rig, keys, queue="q", **options):
    target, address = rig.client.target(""), address_of("", queue)
    for key in keys:
        yield target.publish(rig.message(str(key).encode(), address, **{HEADER: key}, **options))


def send(rig, *keys, **options):
    outcomes = rig.do(list, steps(rig, keys, **options))
    rig.do(rig.client.when_safe, lambda: None)
    rig.settle()
    return outcomes


def saved_keys(rig):
    return [kind for kind in rig.store.kinds() if kind.startswith("duplicate keys")]


@pytest.mark.parametrize("durable", [True, False])
def test_a_key_holds_for_the_window_although_its_message_is_gone(rig, durable):
    arguments = {"x-message-deduplication": True, "x-deduplication-window": 1000}
    rig.do(rig.client.declare_queue, DeclareQueue(name="q", durable=durable, arguments=arguments))
    queue = rig.host.queue("q")
    assert send(rig, "a", "b", "a", None, None) == [ROUTED] * 5
    assert rig.do(queue.purge) == 4
    rig.settle(999)
    send(rig, "a")
    assert (queue.ready, queue.counters.duplicates) == (0, 2)
    rig.settle(1)
    assert (rig.budgets.memory.keys.used_bytes, saved_keys(rig)) == (0, [])
    send(rig, "a")
    assert queue.ready == 1


@pytest.mark.parametrize("stop", [CoreRig.restart, CoreRig.start])
def test_keys_and_even_transient_messages_outlast_a_stop(rig, stop):
    rig.queue(message_deduplication=True, deduplication_window=10_000)
    send(rig, "old")
    rig.settle(6000)
    send(rig, *range(2500), durable=False)
    rig.clock.wall_offset_ms += 3_600_000
    send(rig, "last")
    rig.clock.time_ms += 5000
    stop(rig)
    send(rig, "old", "last", *range(2500))
    queue = rig.host.queue("q")
    assert (queue.ready, queue.counters.duplicates) == (2503, 2501)


def test_a_duplicate_is_confirmed_only_once_the_first_copy_is_on_disk(rig):
    rig.queue(message_deduplication=True)
    rig.settle()
    rig.publish(b"m", **{HEADER: 1})
    rig.client, confirmed = rig.log_in(), []
    rig.do(list, steps(rig, [1]))
    rig.do(rig.client.when_safe, lambda: confirmed.append(True))
    rig.run_loop_only()
    assert not confirmed
    rig.settle()
    assert confirmed


@pytest.mark.parametrize("is_finished", [False, True])
def test_the_keys_of_a_large_transaction_count_only_with_its_last_commit(rig, is_finished):
    rig.queue(message_deduplication=True)
    done, gate = [], [True]

    def apply():
        target, address = rig.client.target(""), address_of("", "q")
        for key in range(1500):
            message = rig.message(b"m", address, **{HEADER: key})
            message.uncommitted = message.admitted = True
            target.publish(message)
            yield 10
        while gate:
            yield 10_000

    rig.do(rig.host.shared.enqueuer.apply_atomically, apply(), lambda: done.append(True))
    rig.publish(b"outside", **{HEADER: "outside"})
    for _ in range(200):
        rig.clock.step()
    assert rig.host.queue("q").ready == 1501 and not done
    if is_finished:
        gate.clear()
        rig.settle()
    rig.start()
    assert rig.host.queue("q").ready == (1501 if is_finished else 1)
    send(rig, "outside", *range(1500))
    assert rig.host.queue("q").ready == 1501


def test_a_full_queue_confirms_a_duplicate_and_forgets_what_it_refuses(rig):
    queue = rig.queue(message_deduplication=True, max_length=1, overflow="reject-publish")
    assert send(rig, "a", "a", "b") == [ROUTED, ROUTED, REFUSED]
    rig.do(rig.transaction([b"a"], **{HEADER: "a"}).commit)
    rig.do(queue.purge)
    assert send(rig, "b") == [ROUTED]
    assert (queue.ready, queue.counters.duplicates) == (1, 2)


def test_a_dead_letter_that_comes_back_is_no_duplicate(rig):
    rig.queue(message_deduplication=True, dead_letter_exchange="", dead_letter_routing_key="wait")
    rig.queue("wait", message_ttl=10, dead_letter_exchange="", dead_letter_routing_key="q")
    send(rig, "a")
    inbox = rig.consume()
    rig.do(inbox.subscription.reject, inbox.take_all()[0].message, "")
    rig.settle(10)
    assert inbox.bodies() == [b"a"]


def test_keys_go_with_their_policy_and_their_queue(rig):
    policy = Policy(name="p", pattern="q", definition={"message-deduplication": True})
    queue = rig.queue()
    for end in (lambda: rig.host.delete_policy("p"), lambda: rig.host.delete_queue(queue)):
        rig.do(rig.host.set_policy, policy)
        before = queue.ready
        send(rig, "a", "a")
        assert queue.ready == before + 1 and saved_keys(rig)
        rig.do(end)
        assert (rig.budgets.memory.keys.used_bytes, saved_keys(rig)) == (0, [])


def test_fingerprints_are_a_set_as_it_grows_and_shrinks():
    # The store keeps them, so a new version of the library must give the same.
    assert fingerprint_of(b"").hex() == "99aa06d3014798d86001c324"
    ours, prints = FingerprintSet(), [fingerprint_of(b"%d" % n) for n in range(3000)]
    for each in prints:
        assert not ours.has(each)
        ours.add(each)
    random.Random(1).shuffle(prints)
    for each in prints:
        assert ours.has(each)
        ours.remove(each)
        assert not ours.has(each)
    assert ours.count == 0
