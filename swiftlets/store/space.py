# parleymq: compiled
"""Decides when publishers must wait for the disk, while there is still room to drain."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from parleymq.swiftlets.kernel.write_budget import COMMIT_BYTES

from .log import is_disk_full, log
from .store import Store

_BALLAST_BYTES: Final = 4 * 1024 * 1024


class SpaceGuard:
    def __init__(self, store: Store, reserve_bytes: int, changed: Callable[[str], None]) -> None:
        self.reason = ""
        """Why publishers are blocked. It is empty while they are not."""
        self.other_reason = ""
        """A reason from elsewhere, such as HA, to block publishers."""
        self._store = store
        self._committer = store.committer
        self._budget = store.writes.disk
        self._budget.reserve_bytes = self._reserve_bytes = reserve_bytes
        self._least_ballast_bytes = min(_BALLAST_BYTES, reserve_bytes // 2)
        self._changed = changed
        self._ballast_bytes = 0
        self._holds_ballast = True
        self._measure_at_bytes = 0

    @property
    def short(self) -> bool:
        return self._budget.short

    @property
    def free_bytes(self) -> int:
        return self._budget.free_bytes

    def check(self) -> None:
        """Measure the disk only if space may have run out, which is cheap enough for every turn."""
        store = self._store
        if store.out_of_space:
            self._budget.short = self._budget.exhausted = True
            self._ballast_bytes = 0
            store.disk.drop_ballast()
        elif store.written_bytes + self._committer.unwritten_bytes() >= self._measure_at_bytes or (
            not self._budget.short and self._lacks_ballast()
        ):
            self._measure()
        self._report()

    def block_for(self, reason: str) -> None:
        """Block publishers for a reason that is not the disk's. An empty reason withdraws it."""
        self.other_reason = reason
        self.tick()

    def note_quiet(self) -> None:
        """Shrink a ballast that one very large commit made, so that the folder settles."""
        committer = self._committer
        committer.largest_commit_bytes = min(committer.largest_commit_bytes, COMMIT_BYTES)
        if self._ballast_bytes > self._ballast_for(2 * COMMIT_BYTES) and self._holds_ballast:
            self._ballast_bytes = 0

    def tick(self) -> None:
        self._measure()
        self._report()

    def _measure(self) -> None:
        store = self._store
        free_bytes, mirror = store.disk.space()[0], store.log.mirror
        elsewhere = None if mirror is None else mirror.least_free_bytes()
        self._budget.free_bytes = free_bytes if elsewhere is None else min(free_bytes, elsewhere)
        room = self._budget.free_bytes - self._reserve_bytes - self._committer.unwritten_bytes()
        # Once short, wait for a margin, so that publishers are not unblocked for one write at a
        # time.
        self._budget.short = store.out_of_space or room < (
            self._reserve_bytes // 8 if self._budget.short else 0
        )
        self._budget.exhausted = store.out_of_space or room < -self._reserve_bytes // 4
        store.writes.wake()
        self._measure_at_bytes = store.written_bytes + max(
            room // 2, self._least_ballast_bytes // 8
        )
        if not self._budget.short and self._lacks_ballast():
            size = self._ballast_for(2 * self._commit_bytes())
            try:
                store.disk.hold_ballast(size)
                self._ballast_bytes = size
            except OSError as error:
                store.disk.drop_ballast()
                self._budget.short = is_disk_full(error)
                # A file system that cannot set room aside is no reason to block publishers.
                self._ballast_bytes = 0 if self._budget.short else self._reserve_bytes
                if not self._budget.short:
                    self._holds_ballast = False
                    log.warning("%s can hold no ballast: %s", store.disk.folder, error)

    def _commit_bytes(self) -> int:
        return max(self._committer.largest_commit_bytes, self._committer.unwritten_bytes())

    def _ballast_for(self, commit_bytes: int) -> int:
        """Return the size of a ballast with room for a commit and for acknowledgements.

        Both are needed, because acknowledgements cannot overtake a commit that waits for room.
        """
        return min(self._least_ballast_bytes + commit_bytes, self._reserve_bytes // 4 * 3)

    def _lacks_ballast(self) -> bool:
        return self._ballast_bytes < self._ballast_for(self._commit_bytes())

    def _report(self) -> None:
        reason = self.other_reason
        if self._budget.short:
            reason = "low on disk space"
        elif self._store.writes.is_behind():
            reason = "the disk is behind"
        if reason != self.reason:
            self.reason = reason
            self._changed(reason)
