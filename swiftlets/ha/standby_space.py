"""Estimates a standby's free space between its reports, which come once a second if it changes."""

from typing import Final

_REPORT_MS: Final = 1200


class StandbySpace:
    def __init__(self) -> None:
        self._reported: int | None = None
        self._synced_bytes = 0
        """How much the standby has acknowledged over this link."""
        self._reported_at_bytes = 0
        """That figure at the latest moment for which the report is known to be true."""
        self._period_began_at_bytes = 0
        self._period_ms = 0

    def note_report(self, free_bytes: object) -> None:
        if isinstance(free_bytes, int) and free_bytes != self._reported:
            self._reported, self._period_ms = free_bytes, 0
            self._reported_at_bytes = self._period_began_at_bytes = self._synced_bytes

    def note_synced(self, size: int) -> None:
        self._synced_bytes += size

    def tick(self, elapsed_ms: int) -> None:
        """No report in a whole period means that the last one was still true within it."""
        self._period_ms += elapsed_ms
        if self._period_ms >= _REPORT_MS:
            self._reported_at_bytes = self._period_began_at_bytes
            self._period_began_at_bytes, self._period_ms = self._synced_bytes, 0

    def free_bytes(self) -> int | None:
        if self._reported is None:
            return None
        return self._reported - (self._synced_bytes - self._reported_at_bytes)
