"""A returned message waits before it comes again, and holds up no other meanwhile."""

import pytest

from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.ports.commands import DeclareQueue
from parleymq.stacks.model.ports.consuming import (
    CUT_OFF,
    FAILED,
    HANDED_BACK,
    NACKED,
    RETURNED,
    UNSEEN,
)
from parleymq.stacks.model.ports.publishing import REFUSED
from parleymq.swiftlets.queues.rules.policies import Policy
from tests.support.core_rig import CoreRig

BACKOFF = {"delayed_retry_type": "failed", "delayed_retry_min": 100, "delayed_retry_max": 250}
IN_MEMORY_AND_NOT = pytest.mark.parametrize("memory_bytes", [2**20, 0])


def give_back(rig, inbox, why=FAILED):
    for delivery in inbox.take_all():
        rig.do(delivery.subscription.release, delivery.message, why)
    rig.settle()


def wait_for_retry(rig, inbox, step_ms=50):
    waited_ms = 0
    while not inbox.seen:
        rig.settle(step_ms)
        waited_ms += step_ms
        assert waited_ms < 60_000
    return waited_ms


def failed_once(rig, count=1, **arguments):
    queue = rig.queue(**BACKOFF | arguments)
    inbox = rig.consume()
    for number in range(count):
        rig.publish(b"%d" % number)
    rig.settle()
    give_back(rig, inbox)
    return queue, inbox


@IN_MEMORY_AND_NOT
def test_the_wait_grows_with_each_failure_up_to_the_maximum(memory_bytes):
    rig = CoreRig(memory_bytes=memory_bytes)
    _, inbox = failed_once(rig)
    waits = []
    for deliveries in range(1, 5):
        waits.append(wait_for_retry(rig, inbox))
        assert [(each.body, each.deliveries) for each in inbox.seen] == [(b"0", deliveries)]
        give_back(rig, inbox)
    assert waits == [100, 200, 250, 250]


@pytest.mark.parametrize(
    ("kind", "delayed"),
    [
        ("disabled", []),
        ("failed", [FAILED, NACKED, CUT_OFF]),
        ("returned", [RETURNED, HANDED_BACK, NACKED]),
        ("all", [FAILED, RETURNED, HANDED_BACK, NACKED, CUT_OFF]),
    ],
)
def test_the_type_chooses_which_returns_wait(kind, delayed):
    rig = CoreRig()
    rig.queue(delayed_retry_type=kind, delayed_retry_min=100)
    rig.publish(b"m")
    inbox = rig.consume()
    for why in (UNSEEN, FAILED, RETURNED, HANDED_BACK, NACKED, CUT_OFF):
        give_back(rig, inbox, why)
        assert wait_for_retry(rig, inbox) == (100 if why in delayed else 0)


def test_a_queue_made_by_its_name_retries_at_once_and_then_for_minutes():
    rig = CoreRig()
    inbox, waits = rig.consume("jobs"), []
    rig.publish(b"m", "jobs")
    for _ in range(21):
        waits.append(wait_for_retry(rig, inbox, 1000))
        give_back(rig, inbox)
    assert waits == [0, *range(0, 20_000, 1000)]
    assert rig.host.queue("dead-letters").ready == 1


def test_broken_connections_keep_the_order_of_such_a_queue_until_the_limit():
    rig = CoreRig()
    inbox = rig.consume("jobs")
    rig.publish(b"m", "jobs")
    for _ in range(21):
        assert wait_for_retry(rig, inbox) == 0
        give_back(rig, inbox, CUT_OFF)
    assert rig.host.queue("dead-letters").ready == 1


@pytest.mark.parametrize(
    ("definition", "waits"),
    [({"delayed-retry-type": "disabled"}, [0, 0]), ({"delayed-retry-min": 50}, [50, 50])],
)
def test_a_policy_replaces_the_default(definition, waits):
    rig = CoreRig()
    inbox = rig.consume("jobs")
    rig.do(rig.host.set_policy, Policy(name="p", pattern="jobs", definition=definition))
    rig.publish(b"m", "jobs")
    for wait_ms in waits:
        give_back(rig, inbox)
        assert wait_for_retry(rig, inbox) == wait_ms


@IN_MEMORY_AND_NOT
def test_others_pass_and_the_message_returns_to_its_place(memory_bytes):
    rig = CoreRig(memory_bytes=memory_bytes)
    queue, inbox = failed_once(rig)
    rig.publish(b"passes")
    assert inbox.bodies() == [b"passes"]
    rig.do(inbox.subscription.cancel)
    rig.publish(b"later")
    assert (queue.ready, queue.retrying, queue.next_retry_ms()) == (1, 1, 100)
    rig.settle(100)
    assert (queue.ready, queue.ready_bytes, queue.retrying) == (2, 6, 0)
    assert rig.consume().bodies() == [b"0", b"later"]


@pytest.mark.parametrize("stop", [CoreRig.restart, CoreRig.start])
def test_the_wait_outlasts_a_restart_and_a_step_of_the_clock(stop):
    rig = CoreRig()
    failed_once(rig, delayed_retry_min=5000, delayed_retry_max=60_000)
    rig.clock.wall_offset_ms += 3_600_000
    rig.settle(1000)
    stop(rig)
    inbox = rig.consume()
    assert wait_for_retry(rig, inbox, 500) == 4000
    assert inbox.seen[0].deliveries == 1
    give_back(rig, inbox)
    assert wait_for_retry(rig, inbox, 500) == 10_000


def test_a_consumer_may_name_the_time_in_any_queue():
    rig = CoreRig()
    rig.queue()
    rig.publish(b"m")
    inbox = rig.consume()
    message = inbox.take_all()[0].message
    rig.do(inbox.subscription.release_until, message, HANDED_BACK, rig.turn.now_ms() + 700)
    assert wait_for_retry(rig, inbox) == 700


def test_a_named_time_that_has_passed_replaces_the_backoff_too():
    rig = CoreRig()
    queue = rig.queue(delayed_retry_type="all", delayed_retry_min=60_000)
    rig.publish(b"m")
    inbox = rig.consume()
    message = inbox.take_all()[0].message
    rig.do(inbox.subscription.release_until, message, HANDED_BACK, rig.turn.now_ms())
    rig.settle()
    assert inbox.bodies() == [b"m"] and not queue.retrying


def test_waiting_messages_count_in_a_queue_that_refuses():
    rig = CoreRig()
    failed_once(rig, 2, max_length=2, overflow="reject-publish")
    assert rig.publish(b"more") == REFUSED


@IN_MEMORY_AND_NOT
@pytest.mark.parametrize("how", ["purge", "delete"])
def test_nothing_is_left_of_removed_retries(memory_bytes, how):
    rig = CoreRig(memory_bytes=memory_bytes)
    queue, inbox = failed_once(rig, 600)
    if how == "purge":
        rig.publish(b"unsettled")
        assert rig.do(queue.purge) == 600
        rig.settle()
        rig.do(inbox.subscription.ack, inbox.take_all()[0].message)
    else:
        rig.do(rig.host.delete_queue, queue)
    rig.settle(1000)
    memory = rig.budgets.memory
    assert (inbox.seen, memory.messages.used_bytes, memory.deliveries.used_bytes) == ([], 0, 0)
    assert not rig.store.has_values(f"retry pages {queue.number}")
    rig.restart()
    assert not any(index.ids().count for index in rig.store.queue_indexes.values())


@pytest.mark.parametrize("wrong", [{"delayed_retry_type": "often"}, {"delayed_retry_min": "1"}])
def test_a_wrong_value_is_refused_but_ignored_where_it_was_saved_before(wrong):
    rig = CoreRig()
    with pytest.raises(PreconditionFailed, match="x-delayed-retry"):
        rig.queue(**wrong)
    arguments = {f"x-{key.replace('_', '-')}": value for key, value in wrong.items()}
    saved = rig.do(rig.host.add_queue, DeclareQueue(name="old", arguments=arguments), number=7)
    assert saved.rules.backoff.delay_ms(1, True, True) == 0
