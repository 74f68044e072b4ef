"""The Backup Swiftlet. In an HA group it runs on the active instance, as the store does."""

import asyncio
from pathlib import Path
from typing import Any

from parleymq.negotiation import hookimpl
from parleymq.swiftlets.kernel.kernel import Kernel, StartError, Swiftlet
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

from .history import BackupHistory
from .settings import BackupSettings


class BackupSwiftlet(Swiftlet[BackupSettings]):
    name = "backup"
    # A store that routing refuses, for its name, must not be backed up under the new one.
    requires = ("store", "routing")
    before = ("net",)
    settings_class = BackupSettings

    def __init__(self, kernel: Kernel, settings: BackupSettings) -> None:
        super().__init__(kernel, settings)
        if not settings.folder and settings != BackupSettings():
            raise StartError("backup.every_seconds and backup.keep need --backup-folder")
        self._running: asyncio.Task[None] | None = None

    def check(self) -> None:
        folder, data = self.settings.folder, self.kernel.get(StoreSwiftlet).disk.folder
        if folder and Path(folder).resolve().is_relative_to(data.resolve()):
            raise StartError(
                "--backup-folder must be outside the data folder, or both are lost at once"
            )

    async def start(self) -> None:
        self.history = BackupHistory(self.kernel.get(StoreSwiftlet).store)
        if not self.settings.folder:
            return
        from .schedule import Schedule

        schedule = Schedule(self.kernel, self.settings, self.history)
        self._running = asyncio.create_task(schedule.run())

    async def stop(self) -> None:
        running, self._running = self._running, None
        if running is not None:
            running.cancel()
            await asyncio.wait([running])


@hookimpl
def parleymq_swiftlets() -> list[type[Swiftlet[Any]]]:
    return [BackupSwiftlet]
