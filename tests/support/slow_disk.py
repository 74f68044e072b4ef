"""A router plugin whose disk syncs 50 MB a second."""

import time
from pathlib import Path

from parleymq.negotiation import hookimpl
from parleymq.swiftlets.kernel.kernel import Swiftlet
from parleymq.swiftlets.store.disk import Disk
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet
from testbed.processes import RouterProcess

BYTES_PER_SECOND = 50 * 10**6


def slow_router(folder):
    variables = {"PYTHONPATH": str(Path(__file__).parents[2])}
    return RouterProcess(folder, "--plugin", __name__, env=variables)


class SlowDisk(Disk):
    unsynced_bytes = 0

    def write(self, file, data, offset):
        super().write(file, data, offset)
        self.unsynced_bytes += len(data)

    def write_parts(self, file, parts, offset):
        super().write_parts(file, parts, offset)
        self.unsynced_bytes += sum(map(len, parts))

    def sync(self, file):
        size, self.unsynced_bytes = self.unsynced_bytes, 0
        time.sleep(size / BYTES_PER_SECOND)
        super().sync(file)


class Slowing(Swiftlet):
    name = "slowing"
    before = ("store",)

    async def start(self):
        storage = self.kernel.get(StoreSwiftlet)
        storage.disk = SlowDisk(storage.disk.folder)


@hookimpl
def parleymq_swiftlets():
    return [Slowing]
