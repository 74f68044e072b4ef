"""The scheduler shares the loop fairly between all sorts of background work."""

import asyncio
import itertools

import pytest

from parleymq.swiftlets.kernel.clock import LoopClock
from parleymq.swiftlets.kernel.scheduler import TURN_BUDGET, Scheduler
from parleymq.swiftlets.kernel.turn import CallbackTask, Turn
from tests.support.store_rig import SteppedClock


class Rig:
    def __init__(self):
        self.clock = SteppedClock()
        self.turn = Turn(self.clock)
        self.scheduler = Scheduler(self.turn)
        self.ran = []

    def steps(self, name, count):
        for _ in range(count):
            self.ran.append(name)
            yield TURN_BUDGET

    def repeat(self, name, plan):
        """Endless work, which takes the whole budget each time."""

        def work():
            self.ran.append(name)
            self.scheduler.spend(TURN_BUDGET)
            plan(work)

        plan(work)

    def run(self, count=200):
        for _ in range(count):
            self.clock.step()


@pytest.fixture
def rig():
    return Rig()


def test_endless_work_starves_nothing_and_holds_up_no_answer(rig):
    for name in "ab":
        rig.repeat(f"callback {name}", rig.scheduler.later)
        rig.repeat(f"slice {name}", rig.scheduler.add_slice)
    rig.turn.call(rig.scheduler.start, rig.steps("job", 5))
    rig.scheduler.after_jobs(lambda: rig.ran.append("answer"))
    rig.run()
    answered = rig.ran.index("answer")
    assert rig.ran[:answered].count("job") == 5
    assert set(rig.ran[:answered]) == {"job", "callback a", "callback b", "slice a", "slice b"}


def test_a_task_that_a_callback_schedules_has_time_before_the_next_callback(rig):
    task = CallbackTask(lambda: rig.ran.append(rig.scheduler.has_time()))
    rig.scheduler.later(lambda: rig.turn.schedule(task))
    rig.repeat("greedy", rig.scheduler.later)
    rig.run()
    assert rig.ran[:2] == [True, "greedy"]


def test_a_pause_holds_jobs_and_callbacks_but_no_slice(rig):
    reasons = ["the store is backed up"]
    rig.scheduler.pause_while(lambda: bool(reasons))
    rig.turn.call(rig.scheduler.start, rig.steps("job", 2))
    rig.scheduler.later(lambda: rig.ran.append("callback"))
    rig.scheduler.add_slice(lambda: rig.ran.append("slice"))
    rig.run()
    assert rig.ran == ["job", "slice"]
    reasons.clear()
    rig.clock.advance(1)
    rig.run()
    assert sorted(rig.ran[2:]) == ["callback", "job"]


def test_a_slice_waits_for_its_rest(rig):
    rig.scheduler.add_slice(lambda: rig.ran.append("slice"), 10)
    for expected in ([], ["slice"]):
        rig.clock.advance(5)
        rig.run()
        assert rig.ran == expected


def test_coroutines_take_turns_one_a_round_and_outlast_the_router():
    ran = []

    async def work(scheduler, name):
        for _ in range(3):
            await scheduler.next_slice()
            ran.append(name)

    async def main():
        turn = Turn(LoopClock(asyncio.get_running_loop()))
        turn.closed, scheduler = True, Scheduler(turn)
        scheduler.next_slice().cancel()
        workers = asyncio.gather(*(work(scheduler, name) for name in "abc"))
        for _ in range(100):
            ran.append("round")
            await asyncio.sleep(0)
        assert workers.done()

    asyncio.run(main())
    assert [name for name in ran if name != "round"] == list("abc" * 3)
    assert all("round" in pair for pair in itertools.pairwise(ran))
