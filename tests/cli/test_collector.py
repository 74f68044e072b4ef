"""What survives a collection is frozen, until a rare full collection looks at it again."""

import subprocess
import sys

AN_OLD_CYCLE = """
import gc, sys, time, weakref
from parleymq.cli.collector import Collector

class Cycle:
    def __init__(self):
        self.itself = self

collector, cycle = Collector(), Cycle()
old = weakref.ref(cycle)
gc.collect(0)
del cycle
young = weakref.ref(Cycle())
gc.collect()
assert old() and not young()

now, blocks = time.monotonic(), sys.getallocatedblocks()
for hours, growth, is_freed in [(0, 3, False), (2, 1, False), (2, 3, True)]:
    time.monotonic = lambda: now + 3600 * hours
    sys.getallocatedblocks = lambda: growth * blocks
    collector.tick()
    assert (old() is None) == is_freed, (hours, growth)
"""
YOUNG_CYCLES = """
import weakref
from parleymq.cli.collector import Collector

class Cycle:
    def __init__(self):
        self.itself = self

collector, held, cycles = Collector(), [], weakref.WeakSet()
for _ in range(300):
    held.append([[] for _ in range(1000)])
    cycles.add(Cycle())
collector.tick()
# A collection may begin while a cycle is still in use.
assert len(cycles) < 5, len(cycles)
"""


def assert_passes(program):
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")


def test_an_old_cycle_is_freed_only_after_an_hour_in_which_memory_has_doubled():
    assert_passes(AN_OLD_CYCLE)


def test_young_garbage_is_not_frozen_while_memory_grows():
    assert_passes(YOUNG_CYCLES)
