"""Takes a backup whenever the newest in the folder is old enough, and removes the oldest.

The folder tells when one is due, so the schedule carries on after a restart or a failover.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Final, TypeVar

from parleymq.stacks.model.errors import ParleyError
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.store.errors import StoreError
from parleymq.swiftlets.store.snapshot import Snapshot
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

from .folder import BackupFolder
from .history import BackupHistory
from .settings import BackupSettings

log = logging.getLogger("parleymq.backup")

T = TypeVar("T")

_LOOK_SECONDS: Final = 60
_RETRY_SECONDS: Final = 300


class Schedule:
    def __init__(self, kernel: Kernel, settings: BackupSettings, history: BackupHistory) -> None:
        self._kernel = kernel
        self._settings = settings
        self._history = history
        self._storage = kernel.get(StoreSwiftlet)
        self._folder = BackupFolder(Path(settings.folder), kernel.settings.name, history.store_id())
        self._has_pruned = False
        self._thread = ThreadPoolExecutor(1, "parleymq-backup")

    async def run(self) -> None:
        """Run until cancelled, and then do not wait for the folder: its mount may hang."""
        try:
            while True:
                await asyncio.sleep(await self._attempt())
        finally:
            self._thread.shutdown(wait=False)

    async def _attempt(self) -> float:
        """Take a backup if one is due, and return the seconds until the next look."""
        every = self._settings.every_seconds
        try:
            taken = await self._on_thread(self._folder.backups)
            now = time.time()
            past = {at: path for path, at in taken.items() if at <= now}
            if (newest := max(past, default=-every)) > self._history.last_at:
                # A restored store was saved before its backup had ended, and so never heard of it.
                self._history.taken(newest, (await self._on_thread(past[newest].stat)).st_size)
            due_in = newest + every - now
            if due_in <= 0:
                await self._take()
            return min(max(due_in, 0), _LOOK_SECONDS)
        except (OSError, StoreError, ParleyError) as error:
            log.error("the backup failed, and the older ones are kept: %s", error)
            self._history.failed(str(error))
            return min(every, _RETRY_SECONDS)

    async def _take(self) -> None:
        taken_at, snapshot = int(time.time()), Snapshot(self._storage.store)
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(snapshot.release)
            cleanup.callback(self._thread.submit, snapshot.close_files)
            reserve_bytes = self._storage.settings.reserve_bytes
            file = await self._on_thread(self._folder.begin, snapshot, taken_at, reserve_bytes)
            cleanup.callback(self._thread.submit, file.discard_if_unfinished)
            for segment in snapshot.sizes:
                await self._on_thread(file.add, segment)
                # A damaged backup could not be restored, and must not push a good one out.
                for _ in snapshot.check(segment):
                    await self._kernel.scheduler.next_slice()
            await self._on_thread(file.finish)
        size = sum(snapshot.sizes.values())
        self._history.taken(taken_at, size)
        log.info("backed up %d bytes to %s", size, file.path)
        try:
            await self._prune(file.path)
        except OSError as error:
            log.error("cannot remove an old backup: %s", error)

    async def _prune(self, newest: Path) -> None:
        await self._on_thread(self._folder.prune, newest, self._settings.keep)
        is_first, self._has_pruned = not self._has_pruned, True
        if is_first and (others := await self._on_thread(self._folder.of_other_stores)):
            log.warning(
                "%s has backups of another store that had this router's name, the last being %s;"
                " they stay until you remove them",
                newest.parent,
                others[-1],
            )

    async def _on_thread(self, function: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.wrap_future(self._thread.submit(function, *arguments))
