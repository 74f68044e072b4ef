"""A router plugin that kills its own process at one step of storing a marked message."""

import os
import signal

from parleymq.negotiation import hookimpl
from parleymq.stacks.model.ports.publishing import Target
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.kernel.kernel import Swiftlet
from parleymq.swiftlets.store.disk import Disk
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

STEP_VARIABLE = "CRASH_STEP"
MARK = b"<the router dies of this>"
TRIPWIRE = "tripwire"
"""A destination that holds nothing. A commit reaches it between its other messages."""

STEPS = (
    "checking",
    "applying",
    "before the write",
    "in the write's header",
    "half-way through the write",
    "before the write's last byte",
    "before the sync",
    "before the answer",
)
STEPS_THAT_KEEP_IT = STEPS[-2:]


def reach(step, last_deed=lambda: None):
    if os.environ.get(STEP_VARIABLE) == step:
        last_deed()
        os.kill(os.getpid(), signal.SIGKILL)


class CrashingDisk(Disk):
    has_written_mark = False

    def write(self, file, data, offset):
        write = super().write
        if MARK in bytes(data):
            for step, size in zip(STEPS[2:6], (0, 5, len(data) // 2, len(data) - 1), strict=True):
                reach(step, lambda size=size: write(file, data[:size], offset))
            write(file, data, offset)
            self.has_written_mark = True
        else:
            write(file, data, offset)

    def write_parts(self, file, parts, offset):
        self.write(file, b"".join(parts), offset)

    def sync(self, file):
        is_marked = self.has_written_mark
        if is_marked:
            reach("before the sync")
        super().sync(file)
        if is_marked:
            reach("before the answer")


class Tripwire(Target):
    def check(self, message, keys, tally):
        reach("checking")

    def publish(self, message):
        reach("applying")
        return 0


class DiskSwiftlet(Swiftlet):
    name = "crashing-disk"
    before = ("store",)

    async def start(self):
        storage = self.kernel.get(StoreSwiftlet)
        storage.disk = CrashingDisk(storage.disk.folder)


class TripwireSwiftlet(Swiftlet):
    name = "tripwire"
    requires = ("jms",)
    before = ("net",)

    async def start(self):
        destinations = self.kernel.get(BrokerSwiftlet).destinations
        destinations.add_resolver(lambda _, to: Tripwire() if to.name == TRIPWIRE else None)


@hookimpl
def parleymq_swiftlets():
    return [DiskSwiftlet, TripwireSwiftlet]
