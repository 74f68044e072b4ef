"""The active instance: sends its log to the standbys, and keeps etcd's in-sync set up to date."""

import functools
from collections.abc import Callable
from typing import Any, Final

import attrs

from parleymq.stacks.kit.scram import SharedSecret
from parleymq.stacks.model.ports.wire import Wire
from parleymq.stacks.smqpha.engine.features import LOG_FAMILY
from parleymq.stacks.smqpha.engine.link import ActiveEnd, HaLinkEnd, Tunnel
from parleymq.swiftlets.store.errors import Damage
from parleymq.swiftlets.store.store import Store

from .group import CoordinationService, GroupRecord, GroupView, Rank, Roster
from .history import History
from .in_sync import InSyncSet
from .log_sender import LogSender
from .options import InstanceOptions, InstanceOwner
from .poller import Change
from .roster import next_roster
from .short_lease import ShortLeases

# Each write of `GroupRecord.floor` stays in etcd's history, so they get rarer as an epoch ages.
_FLOOR_SHARE_OF_AGE: Final = 60
_LONGEST_FLOOR_MS: Final = 60_000


class Active:
    def __init__(
        self,
        store: Store,
        me: str,
        record: GroupRecord,
        history: History,
        options: InstanceOptions,
        owner: InstanceOwner,
        poll_soon: Callable[[], None],
    ) -> None:
        self.links: list[HaLinkEnd] = []
        self.is_leaving = False
        """The active is closing its links. Its standbys stay in the set: one must take over."""
        self.epoch = record.epoch
        self._floor = record.floor
        self._store = store
        self._damage: dict[str, Damage] = {}
        """The damage that no standby could yet take over from, by the path of its segment."""
        self._history = history
        self._options = options
        self._owner = owner
        self._poll_soon = poll_soon
        self._record_secret = record.secret
        self._checker_of = functools.lru_cache(1)(SharedSecret)
        self._age_ms = 0
        self._floor_due_ms = 0
        self._last_link_at_ms = 0
        self._shortage = ""
        self._removed: set[str] = set()
        self._short_leases = ShortLeases(record.generation, owner.may_serve_clients_until)
        self.in_sync = InSyncSet(
            store, me, record.members, options.min_copies, self._changed, self._damaged
        )
        store.log.set_mirror(self.in_sync)
        senders = Tunnel(
            options.served_log_stacks, lambda w, s: LogSender(w, s, store, self.in_sync)
        )
        self._tunnels = {LOG_FAMILY: senders, **options.active_tunnels}
        self._changed()

    def accept(self, wire: Wire, stack: Any) -> ActiveEnd:
        secret = self._checker_of(self._options.secret() or self._record_secret)
        link = ActiveEnd(wire, stack, self._tunnels, self.epoch, secret)
        link.on_lost = self._link_lost
        self.links.append(link)
        return link

    def tick(self, elapsed_ms: int) -> None:
        timeout_ms = self._options.timeout_ms
        self._age_ms += elapsed_ms
        if any(link.is_open for link in self.links):
            self._last_link_at_ms = self._age_ms
        for link in self.links:
            sender = self.in_sync.senders.get(link.instance)
            link.tick(elapsed_ms, timeout_ms + (0 if sender is None else sender.writing_ms()))
        for sender in self.in_sync.senders.values():
            sender.tick(elapsed_ms, timeout_ms)
        if self._age_ms > timeout_ms:
            self.in_sync.stop_expecting()
        self._step_down_if_damaged()
        self._short_leases.tick(elapsed_ms, self.links, self.in_sync.members)
        if self._short_leases.needs_fast_polls():
            self._poll_soon()

    def prepare(self, latest: GroupView) -> Change | None:
        """Return the change that brings the record up to date, if one is due."""
        self._removed -= latest.presences.keys()
        if self.is_leaving:
            return None
        in_sync, epoch = self.in_sync, self.epoch
        floor = (epoch, in_sync.confirmed) if in_sync.confirmed else self._floor
        # An etcd that was restored may name members for which confirms no longer wait.
        stored, roster = latest.record, self.roster(latest)
        etcd_agrees = stored and set(stored.members) == in_sync.members and stored.roster == roster
        generation = self._short_leases.wanted_generation()
        if (
            etcd_agrees
            and generation == self._short_leases.generation
            and in_sync.is_settled()
            and (floor == self._floor or self._age_ms < self._floor_due_ms)
        ):
            return None
        members = in_sync.propose()

        def amend(
            coordinator: CoordinationService, view: GroupView, lease: int
        ) -> tuple[frozenset[str], Rank] | None:
            if view.record is None or view.record.epoch != epoch:
                return None
            record = attrs.evolve(
                view.record,
                members=tuple(sorted(members)),
                floor=floor,
                roster=roster,
                generation=max(generation, view.record.generation),
            )
            if not coordinator.amend(view.revision, record, lease):
                return None
            self._history.await_only(record, view.revision + 1)
            return members, floor

        return amend

    def note_view(self, view: GroupView) -> None:
        if view.record is not None and view.record.epoch == self.epoch:
            candidates = [id for id, each in view.presences.items() if each.stands_in == self.epoch]
            self._short_leases.stored(view.record.generation, candidates)
            if self._short_leases.needs_fast_polls():
                self._poll_soon()

    def amended(self, members: frozenset[str], floor: Rank) -> None:
        self._floor = floor
        wait_ms = min(self._age_ms // _FLOOR_SHARE_OF_AGE, _LONGEST_FLOOR_MS)
        self._floor_due_ms = self._age_ms + wait_ms
        self.in_sync.agreed(members)

    def roster(self, view: GroupView) -> Roster:
        return next_roster(view, self._removed)

    def remove(self, instance: str) -> None:
        """Stop listing an instance that is down. It is listed again if it returns."""
        self._removed.add(instance)
        self._poll_soon()

    def is_followed_by_all(self) -> bool:
        return len(self.in_sync.standbys()) == len(self.in_sync.members) - 1

    def is_cut_off(self, view: GroupView) -> bool:
        """Whether enough instances to go on without this one reach etcd, and none reaches it."""
        unreached_ms = self._age_ms - self._last_link_at_ms
        others = view.presences.keys() - {view.active}
        can_go_on = len(others) >= self._options.min_copies and others & self.in_sync.members
        return bool(self._shortage and can_go_on) and unreached_ms > 2 * self._options.timeout_ms

    def _link_lost(self, link: HaLinkEnd) -> None:
        self.links.remove(link)
        self._short_leases.link_lost(link)
        if link.wires:
            self._last_link_at_ms = self._age_ms

    def _changed(self) -> None:
        if self.is_leaving:
            return
        if not self.in_sync.is_settled():
            self._poll_soon()
        if (shortage := self.in_sync.shortage()) != self._shortage:
            self._shortage = shortage
            self._owner.shortage_changed(shortage)

    def _damaged(self, error: Exception) -> None:
        if isinstance(error, Damage):
            self._damage[error.path] = error
            self._step_down_if_damaged()

    def _step_down_if_damaged(self) -> None:
        """A stopped queue does not read again, so damage is remembered until a standby is back."""
        if self._damage and self.in_sync.standbys():
            found, self._damage = self._damage, {}
            for segment in self._store.log.segments:
                if damage := found.get(self._store.disk.path(segment.name)):
                    self._owner.step_down(str(damage))
                    return
