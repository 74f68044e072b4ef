"""The Store Swiftlet: opens the data folder and runs its upkeep."""

import asyncio
from collections.abc import Callable
from typing import Any, Final

import attrs

from parleymq.negotiation import hookimpl
from parleymq.swiftlets.kernel.kernel import Kernel, StartError, Swiftlet
from parleymq.swiftlets.kernel.settings import setting

from .cleaner import Cleaner
from .disk import Disk
from .errors import Damage, StoreError
from .recovery import Contents, recover
from .space import SpaceGuard
from .store import Store

_SEALING_TRIES: Final = 10
_TICK_MS: Final = 200
_LEAST_SEGMENT_BYTES: Final = 4096
_STOP_SECONDS: Final = 30
_QUIET_TICKS: Final = 5


@attrs.frozen(kw_only=True)
class StoreSettings:
    data: str = setting("parleymq-data", "The folder that holds the store.", flag="data")
    segment_bytes: int = setting(
        32 * 2**20,
        "The size at which a segment of the log is sealed; less on a small disk.",
        least=_LEAST_SEGMENT_BYTES,
        most=2**30,
    )
    reserve_bytes: int = setting(
        0, "Publishers wait when less is free. 0 is a tenth of the disk, up to 128 MiB."
    )


class StoreSwiftlet(Swiftlet[StoreSettings]):
    name = "store"
    settings_class = StoreSettings

    def __init__(self, kernel: Kernel, settings: StoreSettings) -> None:
        super().__init__(kernel, settings)
        self.disk = Disk(settings.data)
        self.pressure_listeners: list[Callable[[str], None]] = []
        self._contents: Contents | None = None
        self._on_open: list[Callable[[], None]] = []
        self._format_checks: list[Callable[[int], None]] = []
        self._written_at_tick = 0
        self._quiet_ticks = 0
        self._synced_or_failed = asyncio.Event()

    async def start(self) -> None:
        try:
            self.disk.lock()
            self._open()
        except (StoreError, OSError) as error:
            self.disk.unlock()
            unusable = f"cannot use the data folder {self.disk.folder}: {error}"
            advice = "; see `parleymq store repair --help`" if isinstance(error, Damage) else ""
            raise StartError(
                unusable if isinstance(error, OSError) else f"{error}{advice}"
            ) from error
        self._ticker = self.kernel.turn.every(_TICK_MS, self._tick)

    async def stop(self) -> None:
        self._ticker.cancel()
        self.store.committer.watcher = self._give_up_if_full
        try:
            # The second commit records that the first was synced.
            for _ in range(2):
                if not self.store.log.broken and not self.store.out_of_space:
                    self.store.touch()
                    self._synced_or_failed.clear()
                    self.store.after_sync(self._synced_or_failed.set)
                    await asyncio.wait_for(self._synced_or_failed.wait(), _STOP_SECONDS)
        finally:
            self.kernel.turn.clock.close()
            try:
                self.store.log.close()
            finally:
                self.disk.unlock()

    def add_pressure_listener(self, listener: Callable[[str], None]) -> None:
        """The listener is told why publishers must wait, or an empty text once they need not."""
        self.pressure_listeners.append(listener)

    def start_from(self, contents: Contents) -> None:
        """A Swiftlet that starts earlier has read the log, so the store need not read it again."""
        self._contents = contents

    def when_open(self, callback: Callable[[], None]) -> None:
        """Call back once the store is open, before anything is written."""
        self._on_open.append(callback)

    def add_format_check(self, check: Callable[[int], None]) -> None:
        """The check raises a ParleyError if somebody could not follow the store to a format."""
        self._format_checks.append(check)

    async def raise_format(self, new_format: int) -> bool:
        """Begin a segment in the new format. Return False if the disk has no room for one."""
        log = self.store.log
        for check in self._format_checks:
            check(new_format)
        log.format = new_format
        # A sync can come before the sealing, while a large commit is being written.
        for _ in range(_SEALING_TRIES):
            await self.synced()
            if log.active.format == new_format:
                return True
        log.format = log.active.format
        return False

    async def synced(self) -> None:
        """Wait until every change made so far is on disk."""
        done = asyncio.Event()
        self.store.after_sync(done.set)
        await done.wait()

    def _open(self) -> None:
        turn, scheduler, settings = self.kernel.turn, self.kernel.scheduler, self.settings
        reserve_bytes = settings.reserve_bytes or min(128 * 2**20, self.disk.space()[1] // 10)
        # Cleaning copies up to one segment before it frees any, within the reserve.
        segment_bytes = min(settings.segment_bytes, max(reserve_bytes // 4, _LEAST_SEGMENT_BYTES))
        contents, self._contents = self._contents or recover(self.disk), None
        writes = self.kernel.budgets.writes
        self.store = Store(self.disk, turn, scheduler, writes, contents, segment_bytes, self._fail)
        scheduler.pause_while(self.store.is_backed_up)
        scheduler.slow_while(self.store.is_prefetching)
        self.space = SpaceGuard(self.store, reserve_bytes, self._pressure_changed)
        self._cleaner = Cleaner(self.store, scheduler, self.kernel.budgets.memory.indexes)
        self.store.committer.watcher = self._watch
        for opened in self._on_open:
            opened()
        self.space.tick()

    def _watch(self) -> None:
        self.space.check()
        self.store.bodies.release_unshared()
        self._cleaner.check()

    def _keep_spares_while_busy(self, idle: bool) -> None:
        log = self.store.log
        self._quiet_ticks = self._quiet_ticks + 1 if idle else 0
        if self._quiet_ticks < _QUIET_TICKS and not self.space.short:
            log.spares.wanted = True
        else:
            log.spares.give_up()
            if log.unused_bytes() > self.store.segment_bytes // 32 and not self.store.out_of_space:
                log.seal()

    def _tick(self) -> None:
        idle = self.store.written_bytes == self._written_at_tick
        self._written_at_tick = self.store.written_bytes
        if self._quiet_ticks >= _QUIET_TICKS:
            self.space.note_quiet()
        self.space.tick()
        self.store.reader.tick()
        self.store.bodies.tick()
        self._keep_spares_while_busy(idle)
        self._cleaner.tick(idle)
        self.store.committer.tick()

    def _give_up_if_full(self) -> None:
        if self.store.out_of_space:
            self._synced_or_failed.set()

    def _fail(self, reason: str) -> None:
        self._synced_or_failed.set()
        self.kernel.fail(reason)

    def _pressure_changed(self, reason: str) -> None:
        for listener in self.pressure_listeners:
            listener(reason)


@hookimpl
def parleymq_swiftlets() -> list[type[Swiftlet[Any]]]:
    return [StoreSwiftlet]
