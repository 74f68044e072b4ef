"""An instance that is not active: joins or founds the group, follows, and stands for election."""

import contextlib
import functools
import logging
import secrets
from typing import Any, Final

import attrs

from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.ports.wire import Endpoint, Wire
from parleymq.stacks.smqpha.engine.features import LOG_FAMILY
from parleymq.stacks.smqpha.engine.link import HaLinkEnd, StandbyEnd, Tunnel, TunnelWire
from parleymq.swiftlets.store.disk import Disk

from .continuity import Continuity
from .copy import LogCopy
from .election import (
    forced_record,
    has_other_candidate,
    has_witnesses,
    latest_epoch,
    next_record,
    should_stand,
)
from .group import CoordinationService, GroupRecord, GroupView, Presence, Rank
from .history import History
from .identity import Identity
from .log_receiver import LogReceiver
from .options import InstanceOptions, InstanceOwner
from .poller import Change
from .truncation import Truncation

log = logging.getLogger("parleymq.ha")

_REDIAL_MS: Final = 200
_FAST_POLLS_MS: Final = 5000
_STEP_DOWN_PAUSE_MS: Final = 2000
_INELIGIBLE_AFTER_MS: Final = 3000
_AWAIT_RECLAIM_MS: Final = 1000
_BEAT_MS: Final = 100
_SLOW_BEAT_MS: Final = 2000
"""Each `Presence.beat` stays in etcd's history, so they grow rarer when an election drags on."""


class Standby:
    def __init__(self, disk: Disk, options: InstanceOptions, owner: InstanceOwner) -> None:
        self.identity = Identity(disk)
        self.history = History(disk, self.identity)
        self.copy = LogCopy(disk)
        self.continuity = Continuity(options)
        """After a step-down, the runner replaces this with the one from the previous run."""
        self.link: HaLinkEnd | None = None
        self.needs_fast_polls = False
        """Something is about to happen, so etcd should be read often."""
        self._age_ms = 0
        """This is counted in ticks, so that a clock which is set back delays nothing."""
        self._folder = disk.folder
        self._truncation = Truncation(disk, self.identity, self.history, self.copy)
        self._options = options
        self._owner = owner
        self._campaign: Change | None = None
        self._following_epoch = 0
        self._followed_epoch = 0
        self._follows_since = 0
        self._is_ineligible = False
        """This instance cannot be elected, so the others must not wait for it."""
        self._redial_at_ms = 0
        self._fast_polls_from_ms = 0
        self._saw_active = False
        self._vacant_since_ms = 0
        self._stands_in = 0
        self._stands_since_ms = 0
        self._last_logged = ""
        if self.copy.damage:
            self._report_damage()

    def rank(self) -> Rank:
        return self.identity.epoch, self.copy.end()

    def is_following(self) -> bool:
        """Whether its link is open, and it has copied the log into the active's epoch."""
        is_linked = self.link is not None and self.link.is_open
        return is_linked and self._followed_epoch == self._following_epoch

    def presence(self) -> Presence:
        """Return what this instance says of itself, as a standby or as the active."""
        return Presence(
            address=self._options.address,
            release=self._options.release,
            follows_since=self._follows_since,
            damage_found=self.identity.damage_found,
            set_aside=self._truncation.files(),
        )

    def prepare(self) -> tuple[Presence, Change | None]:
        presence = self.presence()
        if self._stands_in:
            pause_is_over = not self._options.stepped_down or self._age_ms >= _STEP_DOWN_PAUSE_MS
            willing = pause_is_over and not self._is_ineligible
            is_recent = self._age_ms < self._stands_since_ms + _FAST_POLLS_MS
            beat = 1 + self._age_ms - self._age_ms % (_BEAT_MS if is_recent else _SLOW_BEAT_MS)
            presence = attrs.evolve(
                presence, stands_in=self._stands_in, rank=self.rank(), willing=willing, beat=beat
            )
        campaign, self._campaign = self._campaign, None
        return presence, campaign

    def seen(self, view: GroupView) -> None:
        record = view.record
        if self._saw_active:
            self._vacant_since_ms = self._age_ms
        self._saw_active = bool(view.active)
        if not view.active and self._awaits_reclaim():
            return
        if record is None or not view.active or record.epoch != self._following_epoch:
            self.unfollow()
        if record is None:
            self._found_group(view)
        elif self._belongs_to(record):
            self._check_membership(record)
            if self._hears_from_active() or (record.epoch, view.revision) > self.history.members_at:
                self.history.note_members(record, view.revision)
            if not view.active:
                self._consider_standing(view, record)
            else:
                self._stands_in, self._is_ineligible = 0, False
                self._follow(view, record)
        following = self.link is not None and self.link.is_open
        self.needs_fast_polls = (
            not following and self._age_ms < self._fast_polls_from_ms + _FAST_POLLS_MS
        )

    def tick(self, elapsed_ms: int) -> None:
        self._age_ms += elapsed_ms
        if self._hears_from_active():
            self.continuity.note_active()
        if self.link is not None:
            self.link.tick(elapsed_ms, self._options.timeout_ms)

    def unfollow(self) -> None:
        """Close the link. The old active gets no more acknowledgements, so confirms nothing new."""
        link, self.link, self._following_epoch = self.link, None, 0
        if link is not None:
            self._fast_polls_from_ms = self._age_ms
            link.wire.close()

    def _hears_from_active(self) -> bool:
        return self.link is not None and self.link.is_responsive() and self.is_following()

    def _report_damage(self) -> None:
        log.error("the disk of instance %s may be failing: %s", self.identity.id, self.copy.damage)
        self.identity.damage_found += 1
        # The count is only a metric, so a full disk must not keep the instance from starting.
        with contextlib.suppress(OSError):
            self.identity.save()

    def _awaits_reclaim(self) -> bool:
        """Give an active that is still linked a moment to replace a lease that etcd has dropped."""
        is_recent = self._age_ms < self._vacant_since_ms + _AWAIT_RECLAIM_MS
        return is_recent and self.link is not None and self.link.is_open

    def _log_once(self, level: int, text: str) -> None:
        if text != self._last_logged:
            self._last_logged = text
            log.log(level, "instance %s %s", self.identity.id, text)

    def _found_group(self, view: GroupView) -> None:
        identity = self.identity
        epoch = max(latest_epoch(view), identity.epoch)
        if (epoch or (identity.group and not identity.founding)) and not self._is_forced():
            self._stands_in = identity.epoch
            self._log_once(
                logging.WARNING, f"finds no record of its group in etcd; {self._how_to_force()}"
            )
            return
        identity.founding = identity.founding or not identity.group
        identity.group = identity.group or secrets.token_hex(8)
        identity.save()
        record = GroupRecord(
            id=identity.group,
            secret=secrets.token_hex(),
            epoch=epoch + 1,
            members=(identity.id,),
            router=self._options.router,
            forced_in=epoch + 1 if self._is_forced() else 0,
        )
        self._stand_for_election(0, record)

    def _belongs_to(self, record: GroupRecord) -> bool:
        identity = self.identity
        if record.router not in ("", self._options.router):
            self._owner.fail(
                f"this HA group is the router {record.router!r}, not {self._options.router!r};"
                f" give --name {record.router}, or another --ha-group"
            )
            return False
        if identity.group != record.id and not self.copy.is_empty():
            self._owner.fail(
                f"{self._folder} holds data that this HA group never had;"
                " give this instance an empty folder, or the group another name"
            )
            return False
        if identity.group != record.id or identity.founding:
            if identity.group != record.id:
                identity.epoch = 0
                self.history.forget()
            identity.group, identity.founding = record.id, False
            identity.save()
        return True

    def _check_membership(self, record: GroupRecord) -> None:
        if self.identity.id not in record.members or self._followed_epoch or self.link is not None:
            return
        # The only member has nobody to copy from, and its store reports damage as any does.
        if self.copy.problem and len(record.members) > 1:
            self._leave(self.copy.problem)
        elif self.rank() < record.floor:
            self._leave("its store is older than what it had acknowledged")

    def _leave(self, reason: str) -> None:
        log.error("instance %s is no longer in sync: %s", self.identity.id, reason)
        self.identity.renew()

    def _follow(self, view: GroupView, record: GroupRecord) -> None:
        presence = view.presences.get(view.active)
        if self.link is not None or presence is None:
            return
        # An active with this id elsewhere is the original of this folder, and will refuse the id.
        if view.active == self.identity.id and presence.address == self._options.address:
            return
        if self._following_epoch != record.epoch or self._age_ms >= self._redial_at_ms:
            self._following_epoch = record.epoch
            self._redial_at_ms = self._age_ms + self._options.timeout_ms // 2
            self._log_once(
                logging.INFO, f"stands by for {presence.address} in epoch {record.epoch}"
            )
            self._owner.dial(presence.address, functools.partial(self._connected, view))

    def dial_failed(self) -> None:
        self._redial_at_ms = self._age_ms + _REDIAL_MS

    def _connected(self, view: GroupView, wire: Wire, stack: Any) -> Endpoint:
        options, record = self._options, view.record
        assert record is not None
        make_receiver = functools.partial(self._make_log_receiver, view, record)
        log_tunnel = Tunnel(options.offered_log_stacks, make_receiver, True)
        tunnels = {LOG_FAMILY: log_tunnel, **options.standby_tunnels}
        secret = options.secret or record.secret
        link = StandbyEnd(wire, stack, tunnels, self.identity.id, record.epoch, secret)
        if self.link is not None or self._following_epoch != record.epoch:
            wire.close()
        else:
            self.link, link.on_lost = link, self._link_lost
        return link

    def _make_log_receiver(
        self, view: GroupView, record: GroupRecord, wire: TunnelWire, stack: Any
    ) -> Endpoint:
        keep = functools.partial(self._truncation.keep, view, record)
        reached = functools.partial(self._reached, record.epoch)
        return LogReceiver(wire, stack, self.copy, keep, reached, self._owner.fail)

    def _reached(self, epoch: int) -> None:
        self._followed_epoch, self._follows_since = epoch, self._follows_since or epoch
        self.continuity.note_active()
        if self.identity.epoch != epoch:
            self.identity.epoch = epoch
            self.identity.save()

    def _link_lost(self, link: HaLinkEnd) -> None:
        if link is self.link:
            self.link, self._fast_polls_from_ms, self.needs_fast_polls = None, self._age_ms, True
            self.dial_failed()
            if isinstance(link.error, PreconditionFailed) and link.wires:
                self._leave(str(link.error))

    def _consider_standing(self, view: GroupView, record: GroupRecord) -> None:
        me = self.identity.id
        if self._stands_in != record.epoch:
            self._stands_in = record.epoch
            self._stands_since_ms = self._fast_polls_from_ms = self._age_ms
        waited_ms = self._age_ms - self._stands_since_ms
        epoch = max(latest_epoch(view), self.identity.epoch, self.history.members_at[0])
        if epoch > record.epoch:
            obstacle = f"finds etcd set back from epoch {epoch} to {record.epoch}"
        else:
            obstacle = self._obstacle(view, record)
        self._is_ineligible = bool(obstacle) and waited_ms >= _INELIGIBLE_AFTER_MS
        if not obstacle:
            if should_stand(view, me, waited_ms, self._followed_epoch == record.epoch):
                log_end = (self.history.source, self.copy.end())
                elected = next_record(view, me, self._options.min_copies, *log_end)
                self._stand_for_election(view.revision, elected)
        elif self._is_ineligible and (epoch > record.epoch or not has_other_candidate(view, me)):
            if self._is_forced():
                forced = forced_record(record, me, max(epoch, record.epoch) + 1)
                self._stand_for_election(view.revision, forced)
            else:
                self._log_once(logging.WARNING, f"{obstacle}; {self._how_to_force()}")

    def _obstacle(self, view: GroupView, record: GroupRecord) -> str:
        """Return why this instance must not be elected, or "" if it may be."""
        me, history = self.identity.id, self.history
        living = self.continuity.without_stale_presences(view, me)
        is_set_back = history.members_at > (record.epoch, view.revision)
        for members in [record.members, history.members] if is_set_back else [record.members]:
            others = " or ".join(name for name in members if name != me)
            if me not in members:
                return f"is not in sync, and waits for {others}"
            is_sure = self.continuity.is_unbroken and not is_set_back
            if not is_sure and not has_witnesses(living, me, members, self._options.min_copies):
                return f"waits for {others} to show that its folder is up to date"
        return ""

    def _is_forced(self) -> bool:
        """Return whether `--ha-force` applies. It lapses once the instance has been in a group."""
        has_been_in_group = self._followed_epoch or self._options.stepped_down
        return self._options.force == self.identity.id and not has_been_in_group

    def _how_to_force(self) -> str:
        position = "-".join(map(str, self.rank()))
        return f"it has come to {position}, and --ha-force {self.identity.id} would make it active"

    def _stand_for_election(self, revision: int, record: GroupRecord) -> None:
        record = attrs.evolve(record, election_id=secrets.token_hex(8))
        me = self.identity.id

        def campaign(coordinator: CoordinationService, view: GroupView, lease: int) -> None:
            coordinator.campaign(revision, record, me, lease)

        self._campaign = campaign
        self._fast_polls_from_ms = self._age_ms
