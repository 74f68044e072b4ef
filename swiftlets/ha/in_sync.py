"""Holds every confirm back until each instance that could become active has what it confirms.

That is the invariant. `_awaited` always covers whatever set etcd may hold: an instance enters it
before etcd is asked to add it, and leaves it only after etcd has answered that it is removed.
"""

import collections
import logging
from collections.abc import Callable, Iterable
from typing import Final

from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.swiftlets.store.log import Mirror, Parts, call_each
from parleymq.swiftlets.store.store import Store

from .log_sender import LogSender

log = logging.getLogger("parleymq.ha")

_JOIN_WITHIN_BYTES: Final = 4 * 1024 * 1024
_FULL_FOR_MS: Final = 5000


class InSyncSet(Mirror):
    def __init__(
        self,
        store: Store,
        me: str,
        members: Iterable[str],
        min_copies: int,
        changed: Callable[[], None],
        damaged: Callable[[Exception], None],
    ) -> None:
        """`changed` is called when `wanted` or `shortage` may give a new answer."""
        self.members = frozenset(members)
        """The set that etcd last agreed to."""
        self.senders: dict[str, LogSender] = {}
        self.epoch_began = store.log.end()
        self.confirmed = 0
        """The position before which anything may have been confirmed in this epoch."""
        self._store = store
        self._log = store.log
        self._counted_bytes = 0
        self._full_until_ms = 0
        """A standby that has just found its disk full counts as full until then."""
        self.me = me
        self._min_copies = min_copies
        self._changed = changed
        self._damaged = damaged
        self._proposed: set[str] = set()
        self._joining: dict[str, int] = {}
        """Confirms already wait for these standbys. Each may join once synced to its position."""
        self._expected = set(self.members) - {me}
        """Members that are still given time to find this active."""
        self._synced: dict[str, int] = {}
        self._held: collections.deque[tuple[int, list[Callable[[], None]]]] = collections.deque()

    def appended(self, position: int, commit: Parts) -> None:
        for sender in list(self.senders.values()):
            sender.appended(position, commit)
        self._count_in_flight()

    def hold(self, position: int, waiters: list[Callable[[], None]]) -> None:
        self._held.append((position, waiters))
        for sender in list(self.senders.values()):
            sender.pump()
        self._release()

    def least_free_bytes(self) -> int | None:
        """A standby that could never catch up counts only where the group cannot do without it."""
        is_stalled = self.is_stalled()
        if is_stalled and self._store.turn.monotonic_ms() < self._full_until_ms:
            return 0
        counted = [
            max(0, free_bytes)
            for name, sender in self.senders.items()
            if (free_bytes := sender.free_bytes()) is not None
            and (free_bytes > 0 or is_stalled or name in self.members)
        ]
        return min(counted, default=None)

    def is_stalled(self) -> bool:
        return bool(self.shortage())

    def awaits(self, instance: str) -> bool:
        return instance in self._awaited()

    def damaged(self, error: Exception) -> None:
        self._damaged(error)

    def attach(self, sender: LogSender, common: int) -> None:
        name = sender.instance
        if name in self.senders:
            self.senders[name].wire.close("the same instance has connected again")
            self.detach(self.senders[name])
        has_lost = not common or common < self._synced.get(name, 0)
        if name == self.me or (name in self._awaited() and has_lost):
            raise PreconditionFailed(
                "this instance lacks what its id promises, and needs a new one"
            )
        self.senders[name] = sender
        self._expected.discard(name)
        self._changed()

    def detach(self, sender: LogSender) -> None:
        if self.senders.get(sender.instance) is sender:
            del self.senders[sender.instance]
            self._joining.pop(sender.instance, None)
            if sender.found_disk_full():
                self._full_until_ms = self._store.turn.monotonic_ms() + _FULL_FOR_MS
            self._count_in_flight()
            self._release()
            self._changed()

    def acknowledged(self, sender: LogSender) -> None:
        name = sender.instance
        if self.senders.get(name) is not sender:
            return
        self._synced[name] = sender.synced
        self._count_in_flight()
        if name not in self.members:
            is_near = name not in self._joining and sender.lag_bytes() <= _JOIN_WITHIN_BYTES
            if is_near and sender.synced >> 32 >= self._store.committer.oldest:
                self._joining[name] = self._log.end()
            if name in self._joining and sender.synced >= self._joining[name]:
                self._changed()
        self._release()

    def stop_expecting(self) -> None:
        if self._expected:
            self._expected = set()
            self._changed()

    def wanted(self) -> frozenset[str]:
        """The set that etcd should hold."""
        caught_up = {name for name, end in self._joining.items() if self._synced[name] >= end}
        wanted = {self.me} | caught_up | (self.members & (self.senders.keys() | self._expected))
        # Below `min_copies` nothing is confirmed, so absent members stay in sync, and eligible.
        absent = sorted(self.members - wanted, key=lambda name: (-self._synced.get(name, 0), name))
        return frozenset(wanted | set(absent[: max(0, self._min_copies - len(wanted))]))

    def is_settled(self) -> bool:
        return not self._proposed and self.wanted() == self.members

    def propose(self) -> frozenset[str]:
        wanted = self.wanted()
        self._proposed |= wanted
        return wanted

    def agreed(self, members: frozenset[str]) -> None:
        """Note that etcd holds this set, and that no earlier proposal can replace it any more."""
        if members != self.members:
            log.info("in sync: %s", ", ".join(sorted(members)))
        self.members = members
        self._proposed = set()
        self._joining = {name: end for name, end in self._joining.items() if name not in members}
        self._release()
        self._changed()

    def standbys(self) -> frozenset[str]:
        """The members that could take over now."""
        return self.members & self.senders.keys()

    def shortage(self) -> str:
        copies = 1 + len(self.standbys())
        if copies >= self._min_copies:
            return ""
        return (
            f"only {copies} of the {self._min_copies} copies that ha.min_copies asks for is in sync"
        )

    def release_all(self) -> None:
        """Stop holding confirms back. Call this only when no connection is left to receive one."""
        self._log.set_mirror(None)
        while self._held:
            call_each(self._held.popleft()[1])

    def _count_in_flight(self) -> None:
        """The standbys are sent the same bytes, so the one that lags most says what is held."""
        size = 0
        for sender in self.senders.values():
            size = max(size, sender.in_flight_bytes)
        self._store.release_memory(self._counted_bytes - size)
        self._counted_bytes = size

    def _awaited(self) -> frozenset[str]:
        return (self.members | self._proposed | self._joining.keys()) - {self.me}

    def _release(self) -> None:
        while self._held and len(self.members) >= self._min_copies:
            position = self._held[0][0]
            if any(self._synced.get(name, 0) < position for name in self._awaited()):
                return
            self.confirmed = position
            call_each(self._held.popleft()[1])
