"""A router plugin whose disk finishes no sync while a certain file exists."""

import contextlib
import os
import time
from pathlib import Path

from parleymq.negotiation import hookimpl
from parleymq.swiftlets.kernel.kernel import Swiftlet
from parleymq.swiftlets.store.disk import Disk
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet
from testbed.processes import RouterProcess
from testbed.waiting import eventually

_VARIABLE = "HANG_WHILE"


class HangingRouter(RouterProcess):
    def __init__(self, folder):
        self._gate = Path(folder) / "hang"
        variables = {_VARIABLE: str(self._gate), "PYTHONPATH": str(Path(__file__).parents[2])}
        super().__init__(folder, "--plugin", __name__, env=variables)

    @contextlib.contextmanager
    def hanging(self):
        self._gate.write_text("")
        try:
            yield
        finally:
            self._gate.unlink()

    def await_sync(self):
        """Returns once a sync has begun to hang."""
        eventually(self._gate.read_text)


class HangingDisk(Disk):
    def sync(self, file):
        with contextlib.suppress(FileNotFoundError):
            while True:
                with open(os.environ[_VARIABLE], "r+") as gate:
                    gate.write("hangs")
                time.sleep(0.005)
        super().sync(file)


class DiskSwiftlet(Swiftlet):
    name = "hanging-disk"
    before = ("store",)

    async def start(self):
        storage = self.kernel.get(StoreSwiftlet)
        storage.disk = HangingDisk(storage.disk.folder)


@hookimpl
def parleymq_swiftlets():
    return [DiskSwiftlet]
