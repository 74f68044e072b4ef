"""The index of delayed messages obeys its budget, and still releases each one in its turn."""

import random
from unittest import mock

import pytest

from parleymq.stacks.model.message import address_of
from tests.support.core_rig import CoreRig

COUNT = 10_000
INDEX_BYTES = 16 * 1024
SPREADS = {
    "at random": lambda dice, number: dice.randrange(1000, 100_000),
    "all at once": lambda dice, number: 50_000,
    "in order": lambda dice, number: 1000 + 9 * number,
    "backwards": lambda dice, number: 100_000 - 9 * number,
}


def delay(rig, delays_ms):
    target, address = rig.client.target(""), address_of("", "q")
    for number, delay_ms in enumerate(delays_ms):
        target.publish(rig.message(b"%d" % number, address, delay_ms=delay_ms))


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("spread", SPREADS)
def test_each_is_released_on_time_from_an_index_without_room(spread, restarts):
    dice = random.Random(1)
    delays_ms = [SPREADS[spread](dice, number) for number in range(COUNT)]
    in_order = [b"%d" % number for number in sorted(range(COUNT), key=delays_ms.__getitem__)]
    rig = CoreRig()
    rig.budgets.memory.delays.cap(INDEX_BYTES)
    queue = rig.queue()
    rig.do(delay, rig, delays_ms)
    rig.settle()
    if restarts:
        rig.restart()
        rig.budgets.memory.delays.cap(INDEX_BYTES)
        queue = rig.host.queue("q")
        rig.settle()
    account, inbox = rig.budgets.memory.delays, rig.consume()
    assert account.used_bytes > 0
    for now_ms in range(10_000, 100_001, 10_000):
        assert account.used_bytes < INDEX_BYTES + 6 * COUNT
        rig.settle(10_000)
        assert inbox.bodies() == in_order[: sum(each <= now_ms for each in delays_ms)]
    assert (account.used_bytes, queue.is_empty()) == (0, True)


@pytest.mark.parametrize("end", ["purge_queue", "delete_queue"])
def test_the_index_goes_with_its_messages(end):
    rig = CoreRig()
    rig.queue()
    rig.do(delay, rig, range(1000, 6000))
    assert rig.budgets.memory.delays.used_bytes > 0
    rig.do(getattr(rig.client, end), "q")
    rig.settle(10_000)
    assert rig.budgets.memory.delays.used_bytes == 0


def test_messages_in_order_of_time_are_read_again_only_a_few_times():
    rig = CoreRig()
    rig.budgets.memory.delays.cap(1)
    queue = rig.queue()
    rig.do(delay, rig, [1000] * 4096)
    rig.settle()
    with mock.patch.object(rig.disk, "read", side_effect=rig.disk.read) as reads:
        rig.settle(1000)
    assert queue.ready == 4096
    assert 0 < reads.call_count < 400
