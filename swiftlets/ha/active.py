"""The active instance: feeds its standbys, and keeps the in-sync set in etcd true."""

from collections.abc import Callable
from typing import Any, Final

import attrs

from parleymq.stacks.kit.scram import SharedSecret
from parleymq.stacks.model.ports.wire import Wire
from parleymq.stacks.smqpha.engine.features import LOG_FAMILY
from parleymq.stacks.smqpha.engine.link import ActiveEnd, LinkEnd, Tunnel
from parleymq.swiftlets.store.store import Store

from .feed import Feed
from .group import Coordinator, Rank, Record, View
from .history import History
from .in_sync import InSync
from .roles import Options, Owner
from .session import Change

# Each write of the floor stays in etcd's history, so they grow rarer as an epoch grows old.
_FLOOR_SHARE_OF_AGE: Final = 60
_LONGEST_FLOOR_MS: Final = 60_000


class Active:
    def __init__(
        self,
        store: Store,
        me: str,
        record: Record,
        history: History,
        options: Options,
        owner: Owner,
        hurry: Callable[[], None],
    ) -> None:
        self.links: list[LinkEnd] = []
        self.is_leaving = False
        """It ends its links itself. The standbys stay in the set, since one must take over."""
        self._epoch = record.epoch
        self._floor = record.floor
        self._history = history
        self._options = options
        self._owner = owner
        self._hurry = hurry
        self._secret = SharedSecret(options.secret or record.secret)
        self._age_ms = 0
        self._floor_due_ms = 0
        self._visited_at_ms = 0
        self._shortage = ""
        self.in_sync = store.log.mirror = InSync(
            store, me, record.members, options.min_copies, self._changed, self._damaged
        )
        feeds = Tunnel(options.served_log_stacks, lambda w, s: Feed(w, s, store, self.in_sync))
        self._tunnels = {LOG_FAMILY: feeds, **options.active_tunnels}
        self._changed()

    def accept(self, wire: Wire, stack: Any) -> ActiveEnd:
        link = ActiveEnd(wire, stack, self._tunnels, self._epoch, self._secret)
        link.on_lost = self._link_lost
        self.links.append(link)
        return link

    def tick(self, elapsed_ms: int) -> None:
        timeout_ms = self._options.timeout_ms
        self._age_ms += elapsed_ms
        if any(link.is_open for link in self.links):
            self._visited_at_ms = self._age_ms
        for link in self.links:
            link.tick(elapsed_ms, timeout_ms)
        for feed in self.in_sync.feeds.values():
            feed.tick(elapsed_ms, timeout_ms)
        if self._age_ms > timeout_ms:
            self.in_sync.stop_expecting()

    def prepare(self, latest: View) -> Change | None:
        if self.is_leaving:
            return None
        in_sync, epoch = self.in_sync, self._epoch
        floor = (epoch, in_sync.confirmed) if in_sync.confirmed else self._floor
        # An etcd that was restored may name members for which confirms no longer wait.
        is_true = latest.record is not None and set(latest.record.members) == in_sync.members
        if (
            is_true
            and in_sync.is_settled()
            and (floor == self._floor or self._age_ms < self._floor_due_ms)
        ):
            return None
        members = in_sync.propose()

        def amend(
            coordinator: Coordinator, view: View, lease: int
        ) -> tuple[frozenset[str], Rank] | None:
            if view.record is None or view.record.epoch != epoch:
                return None
            record = attrs.evolve(view.record, members=tuple(sorted(members)), floor=floor)
            if not coordinator.amend(view.revision, record, lease):
                return None
            self._history.await_only(record, view.revision + 1)
            return members, floor

        return amend

    def amended(self, members: frozenset[str], floor: Rank) -> None:
        self._floor = floor
        wait_ms = min(self._age_ms // _FLOOR_SHARE_OF_AGE, _LONGEST_FLOOR_MS)
        self._floor_due_ms = self._age_ms + wait_ms
        self.in_sync.agreed(members)

    def is_followed_by_all(self) -> bool:
        return len(self.in_sync.standbys()) == len(self.in_sync.members) - 1

    def is_cut_off(self, view: View) -> bool:
        """Whether enough instances to go on without this one reach etcd, and none reaches it."""
        lonely_ms = self._age_ms - self._visited_at_ms
        others = view.presences.keys() - {view.active}
        can_go_on = len(others) >= self._options.min_copies and others & self.in_sync.members
        return bool(self._shortage and can_go_on) and lonely_ms > 2 * self._options.timeout_ms

    def _link_lost(self, link: LinkEnd) -> None:
        self.links.remove(link)
        if link.wires:
            self._visited_at_ms = self._age_ms

    def _changed(self) -> None:
        if self.is_leaving:
            return
        if not self.in_sync.is_settled():
            self._hurry()
        if (shortage := self.in_sync.shortage()) != self._shortage:
            self._shortage = shortage
            self._owner.shortage_changed(shortage)

    def _damaged(self, error: Exception) -> None:
        if self.in_sync.standbys():
            self._owner.step_down(str(error))
