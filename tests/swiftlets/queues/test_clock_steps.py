"""A duration keeps its length when the wall clock is set."""

import pytest

from tests.support.core_rig import CoreRig

MINUTE_MS = 60_000
STEPS_MS = [5000, 60 * MINUTE_MS, -60 * MINUTE_MS]


@pytest.fixture(params=STEPS_MS)
def step(request, rig):
    def set_clock():
        rig.clock.wall_offset_ms += request.param
        rig.settle(1000)

    return set_clock


@pytest.fixture
def rig():
    return CoreRig()


def test_an_unused_queue_expires_on_time(rig, step):
    queue = rig.queue(expires=4000)
    rig.publish(b"kept")
    step()
    rig.do(queue.run)
    rig.settle(2999)
    assert not queue.deleted
    rig.settle(1)
    assert queue.deleted


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("own", [False, True])
def test_a_message_expires_on_time(rig, step, own, restarts):
    rig.queue(**{} if own else {"message_ttl": 4000})
    rig.publish(b"before", ttl_ms=4000 * own)
    step()
    rig.publish(b"after", ttl_ms=4000 * own)
    if restarts:
        rig.restart()
    queue, left = rig.host.queue("q"), []
    for passing_ms in (0, 2999, 1, 999, 1):
        rig.do(queue.run)
        rig.settle(passing_ms)
        left.append(queue.ready)
    assert left == [2, 2, 1, 1, 0]


def test_a_consumer_is_told_the_time_that_is_really_left(rig, step):
    rig.queue()
    rig.publish(b"before", ttl_ms=4000)
    step()
    (delivery,) = rig.consume().seen
    assert delivery.message.expires_at_ms == rig.turn.now_ms() + 3000


def test_a_message_in_an_open_transaction_keeps_its_time_to_live(rig, step):
    rig.queue()
    transaction = rig.transaction([b"held"], ttl_ms=4000)
    step()
    rig.do(transaction.commit)
    rig.settle()
    (delivery,) = rig.consume().seen
    assert delivery.message.expires_at_ms == rig.turn.now_ms() + 3000


@pytest.mark.parametrize("restarts", [False, True])
def test_a_delay_ends_on_time(rig, step, restarts):
    rig.queue()
    rig.publish(b"before", delay_ms=4000, ttl_ms=4500)
    step()
    rig.publish(b"after", delay_ms=1000)
    if restarts:
        rig.restart()
    inbox, seen = rig.consume(), []
    for passing_ms in (0, 999, 1, 1999, 1):
        rig.settle(passing_ms)
        seen.append(len(inbox.seen))
    assert seen == [0, 0, 1, 1, 2]


def test_a_consumer_times_out_on_time(rig, step):
    rig.queue(consumer_timeout=3000)
    errors = rig.consume().timeouts
    rig.publish(b"held")
    step()
    rig.settle(1000)
    assert not errors
    rig.settle(3000)
    assert errors


def test_what_a_stack_remembers_lasts_its_time(rig, step):
    rig.do(rig.client.remember, "key", 1, 3000)
    step()
    assert rig.client.recall("key") == 1
    rig.settle(3000)
    assert rig.client.recall("key") is None


@pytest.mark.parametrize("restarts", [False, True])
def test_a_start_with_the_clock_far_behind_puts_off_no_delay(rig, restarts):
    rig.queue()
    rig.publish(b"delayed", delay_ms=10 * MINUTE_MS)
    for _ in range(5):
        rig.settle(MINUTE_MS)
    right_ms, rig.clock.wall_offset_ms = rig.clock.wall_offset_ms, 0
    rig.start()
    if restarts:
        rig.restart()
    rig.clock.wall_offset_ms = right_ms
    inbox = rig.consume()
    rig.settle(5 * MINUTE_MS - 1)
    assert inbox.bodies() == []
    rig.settle(MINUTE_MS)
    assert inbox.bodies() == [b"delayed"]
