"""Whether an instance has watched its group without a break since it last followed or led it.

Such an instance would have seen itself leave the in-sync set, and its folder cannot have been
swapped. After a break, it may have left the set, and etcd may have been restored to before that.
"""

from typing import Final

import attrs

from .group import GroupView, Presence
from .options import InstanceOptions

_DRAIN_MS: Final = 1000
"""For this long after a break, frames from the active may be from before it."""
_MAX_READ_GAP_MS: Final = 10_000
"""This is long enough for etcd to replace a leader that died together with the active."""


class Continuity:
    def __init__(self, options: InstanceOptions) -> None:
        self.is_unbroken = False
        self._options = options
        self._now_ms = 0
        self._read_at_ms = 0
        self._broke_at_ms = 0
        self._was_paused = False
        """The process has stood still since the last reading."""
        self._last_view = GroupView()
        self._seen_alive: set[str] = set()
        self._group_can_confirm_without_it = False
        """This instance has seen enough others for them to confirm messages without it."""

    def tick(self, now_ms: int) -> None:
        if self._now_ms and now_ms - self._now_ms > self._options.timeout_ms:
            self._was_paused = True
            self._break(now_ms)
        self._now_ms = now_ms

    def read(self, view: GroupView, me: str, now_ms: int, after_failure: bool) -> None:
        self.tick(now_ms)
        others = {*view.presences, *(view.record.members if view.record else ())} - {me}
        self._group_can_confirm_without_it |= len(others) >= self._options.min_copies
        gap_ms = now_ms - (self._read_at_ms or now_ms)
        was_interrupted = after_failure or gap_ms > self._options.timeout_ms // 2
        if gap_ms > _MAX_READ_GAP_MS or (self._group_can_confirm_without_it and was_interrupted):
            self._break(now_ms)
        before = self._last_view.presences
        if after_failure or self._was_paused or gap_ms > _MAX_READ_GAP_MS or not self._read_at_ms:
            self._seen_alive = set()
        elif was_interrupted:
            # One slow poll could hide a restore, which changes presences too, but only backwards.
            self._seen_alive = {
                id for id, now in view.presences.items() if _has_beaten(before.get(id), now)
            }
        else:
            self._seen_alive |= {id for id, now in view.presences.items() if now != before.get(id)}
        self._read_at_ms, self._last_view, self._was_paused = now_ms, view, False

    def without_stale_presences(self, view: GroupView, me: str) -> GroupView:
        """Return the view, less the instances that may be in it only because etcd was restored."""
        alive = self._seen_alive | {me}
        # An instance of release 0.1.0 sends no `beat`, so it is assumed to be running.
        presences = {id: p for id, p in view.presences.items() if id in alive or not p.beat}
        return attrs.evolve(view, presences=presences)

    def note_active(self) -> None:
        """Note that this instance has just heard from the active, or is the active."""
        self.is_unbroken |= not self._broke_at_ms or self._now_ms > self._broke_at_ms + _DRAIN_MS

    def _break(self, now_ms: int) -> None:
        self.is_unbroken, self._broke_at_ms = False, now_ms


def _has_beaten(before: Presence | None, now: Presence) -> bool:
    """Return whether this is the same candidate as before, with a later heartbeat."""
    if before is None or (before.stands_in, before.rank) != (now.stands_in, now.rank):
        return False
    return 0 < before.beat < now.beat
