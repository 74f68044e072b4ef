"""An instance that is not active: joins or founds the group, follows, and stands for election."""

import contextlib
import logging
import secrets
from typing import Final

import attrs

from parleymq.swiftlets.store.disk import Disk

from .continuity import Continuity
from .copy import LogCopy
from .election import (
    forced_record,
    has_other_candidate,
    has_witnesses,
    latest_epoch,
    may_replace_active,
    next_record,
    should_stand,
)
from .follower import Follower
from .group import CoordinationService, GroupRecord, GroupView, Presence, Rank
from .history import History
from .identity import Identity
from .options import InstanceOptions, InstanceOwner
from .poller import Change
from .truncation import Truncation

log = logging.getLogger("parleymq.ha")

_FAST_POLLS_MS: Final = 5000
_STEP_DOWN_PAUSE_MS: Final = 2000
_INELIGIBLE_AFTER_MS: Final = 3000
_AWAIT_RECLAIM_MS: Final = 1000
_LEASE_MARGIN_MS: Final = 2000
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
        self._age_ms = 0
        """This is counted in ticks, so that a clock which is set back delays nothing."""
        self._folder = disk.folder
        self._truncation = Truncation(disk, self.identity, self.history, self.copy)
        self.follower = Follower(
            self.copy, self._truncation, options, owner, self._reached, self._leave
        )
        self._options = options
        self._owner = owner
        self._campaign: Change | None = None
        self._is_ineligible = False
        """This instance cannot be elected, so the others must not wait for it."""
        self._fast_polls_from_ms = 0
        self._saw_active = False
        self._vacant_since_ms = 0
        self._active_since_ms = 0
        self._stands_in = 0
        self._stands_since_ms = 0
        self._last_logged = ""
        if self.copy.damage:
            self._report_damage()

    def rank(self) -> Rank:
        return self.identity.epoch, self.copy.end()

    def needs_fast_polls(self) -> bool:
        """Whether something is about to happen, so that the group should be read often."""
        quiet_ms = min(self._age_ms - self._fast_polls_from_ms, self.follower.unlinked_ms)
        return not self.follower.is_linked() and quiet_ms < _FAST_POLLS_MS

    def presence(self) -> Presence:
        """Return what this instance says of itself, as a standby or as the active."""
        return Presence(
            address=self._options.address,
            release=self._options.release,
            follows_since=self.follower.first_epoch,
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
                presence,
                stands_in=self._stands_in,
                rank=self.rank(),
                willing=willing,
                beat=beat,
                short_lease_ended=self.follower.short_lease_ended(),
            )
        campaign, self._campaign = self._campaign, None
        return presence, None if self.follower.link else campaign

    def seen(self, view: GroupView) -> None:
        record = view.record
        if self._saw_active:
            self._vacant_since_ms = self._age_ms
        else:
            self._active_since_ms = self._age_ms
        self._saw_active = bool(view.active)
        if not view.active and self._awaits_reclaim():
            return
        if record is None or not view.active or record.epoch != self.follower.epoch:
            self.follower.unfollow()
        if record is None:
            self._found_group(view)
        elif self._belongs_to(view, record):
            self._check_membership(record)
            is_news = (record.epoch, view.revision) > self.history.members_at
            if is_news or self.follower.hears_from_active():
                self.history.note_members(record, view.revision)
            if not view.active:
                self._consider_standing(view, record)
            elif self.follower.suspects_active():
                self._consider_replacing(view, record)
                self._follow(view, record)
            else:
                self._stands_in, self._is_ineligible = 0, False
                self._follow(view, record)

    def tick(self, elapsed_ms: int) -> None:
        self._age_ms += elapsed_ms
        if self.follower.hears_from_active():
            self.continuity.note_active()
        self.follower.tick(elapsed_ms)
        self.copy.tick(elapsed_ms)
        self.copy.replay_some()

    def _report_damage(self) -> None:
        log.error("the disk of instance %s may be failing: %s", self.identity.id, self.copy.damage)
        self.identity.damage_found += 1
        # The count is only a metric, so a full disk must not keep the instance from starting.
        with contextlib.suppress(OSError):
            self.identity.save()

    def _awaits_reclaim(self) -> bool:
        """Give an active that is still linked a moment to replace a lease that etcd has dropped."""
        is_recent = self._age_ms < self._vacant_since_ms + _AWAIT_RECLAIM_MS
        return is_recent and self.follower.is_linked()

    def _log_once(self, level: int, text: str) -> None:
        if text != self._last_logged:
            self._last_logged = text
            log.log(level, "instance %s %s", self.identity.id, text)

    def _found_group(self, view: GroupView) -> None:
        identity = self.identity
        epoch = max(latest_epoch(view), identity.epoch)
        if (epoch or (identity.group and not identity.founding)) and not self._is_forced(view):
            self._stands_in = identity.epoch
            self._log_once(
                logging.WARNING, f"finds no record of its group; {self._how_to_force(view)}"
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
            forced_in=epoch + 1 if self._is_forced(view) else 0,
        )
        self._stand_for_election(0, record)

    def _belongs_to(self, view: GroupView, record: GroupRecord) -> bool:
        identity = self.identity
        if record.router not in ("", self._options.router):
            self._owner.fail(
                f"this HA group is the router {record.router!r}, not {self._options.router!r};"
                f" give --name {record.router}, or another --ha-group"
            )
            return False
        if identity.group != record.id and not self.copy.is_empty():
            self._hold_foreign_data(view, record)
            return False
        if identity.group != record.id or identity.founding:
            if identity.group != record.id:
                identity.epoch = 0
                self.history.forget()
            identity.group, identity.founding = record.id, False
            identity.save()
        return True

    def _hold_foreign_data(self, view: GroupView, record: GroupRecord) -> None:
        """Refuse data that is not the group's, unless it may be the backup of a lost group."""
        # An active that was lost a moment ago is listed until its lease ends.
        lease_ms = 1000 * self._options.lease_seconds + _LEASE_MARGIN_MS
        if self.identity.group or self._age_ms > self._active_since_ms + lease_ms:
            self._owner.fail(
                f"{self._folder} holds data that this HA group never had;"
                " give this instance an empty folder, or the group another name"
            )
        elif not view.active:
            self._consider_standing(view, record)

    def _check_membership(self, record: GroupRecord) -> None:
        has_followed = self.follower.reached_epoch or self.follower.link
        if self.identity.id not in record.members or has_followed:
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
        me, presence = self.identity.id, view.presences.get(view.active)
        # An active with this id elsewhere is the original of this folder, and will refuse the id.
        if presence is None or (view.active == me and presence.address == self._options.address):
            return
        if not self.follower.is_linked() and not self._stands_in:
            text = f"stands by for {presence.address} in epoch {record.epoch}"
            self._log_once(logging.INFO, text)
        self.follower.follow(me, view, record.epoch)

    def _reached(self, epoch: int) -> None:
        self.continuity.note_active()
        if self.identity.epoch != epoch:
            self.identity.epoch = epoch
            self.identity.save()

    def _consider_replacing(self, view: GroupView, record: GroupRecord) -> None:
        self._become_candidate(record)
        if may_replace_active(view, self.follower.short_lease_ended()):
            others = {id: each for id, each in view.presences.items() if id != view.active}
            self._consider_standing(attrs.evolve(view, presences=others), record)

    def _become_candidate(self, record: GroupRecord) -> None:
        if self._stands_in != record.epoch:
            self._stands_in = record.epoch
            self._stands_since_ms = self._fast_polls_from_ms = self._age_ms

    def _consider_standing(self, view: GroupView, record: GroupRecord) -> None:
        me = self.identity.id
        self._become_candidate(record)
        waited_ms = self._age_ms - self._stands_since_ms
        epoch = max(latest_epoch(view), self.identity.epoch, self.history.members_at[0])
        if epoch > record.epoch:
            obstacle = f"finds its group set back from epoch {epoch} to {record.epoch}"
        else:
            obstacle = self._obstacle(view, record)
        self._is_ineligible = bool(obstacle) and waited_ms >= _INELIGIBLE_AFTER_MS
        if not obstacle:
            if should_stand(view, me, waited_ms, self.follower.reached_epoch == record.epoch):
                log_end = (self.history.source, self.copy.end())
                if view.active:
                    text = f"stands for election in place of {view.active}, which seems dead"
                    self._log_once(logging.WARNING, text)
                elected = next_record(view, me, self._options.min_copies, *log_end)
                self._stand_for_election(view.revision, elected, view.active_lease)
        elif self._is_ineligible and (epoch > record.epoch or not has_other_candidate(view, me)):
            if self._is_forced(view):
                forced = forced_record(record, me, max(epoch, record.epoch) + 1)
                self._stand_for_election(view.revision, forced)
            else:
                self._log_once(logging.WARNING, f"{obstacle}; {self._how_to_force(view)}")

    def _obstacle(self, view: GroupView, record: GroupRecord) -> str:
        """Return why this instance must not be elected, or "" if it may be."""
        me, history = self.identity.id, self.history
        if self.identity.group != record.id:
            return "holds data from outside its group, such as a backup, and no member is active"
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

    def _is_forced(self, view: GroupView) -> bool:
        """Return whether `--ha-force` applies. It lapses once the instance has been in a group."""
        has_been_in_group = self.follower.reached_epoch or self._options.stepped_down
        is_named = self._options.force == self.identity.id
        return is_named and not has_been_in_group and not self._others_with_data(view)

    def _others_with_data(self, view: GroupView) -> list[str]:
        """Return the candidates that have data, if this instance has none."""
        with_data = sorted(id for id, presence in view.presences.items() if presence.rank[1])
        return with_data if self.copy.is_empty() else []

    def _how_to_force(self, view: GroupView) -> str:
        force = f"--ha-force {self.identity.id}"
        if others := self._others_with_data(view):
            return f"its folder is empty, so see the log of {' or '.join(others)}, which has data"
        if self.copy.is_empty():
            return (
                "its folder is empty: if every folder is lost, put a backup in one with"
                f" `parleymq restore`. Without that, {force} would start the group with NO data"
            )
        position = "-".join(map(str, self.rank()))
        return f"it has come to {position}, and {force} would make it active"

    def _stand_for_election(self, revision: int, record: GroupRecord, replaces: int = 0) -> None:
        generation = record.generation + 1
        record = attrs.evolve(record, election_id=secrets.token_hex(8), generation=generation)
        me = self.identity.id

        def campaign(coordinator: CoordinationService, view: GroupView, lease: int) -> None:
            coordinator.campaign(revision, record, me, lease, replaces)

        self._campaign = campaign
        self._fast_polls_from_ms = self._age_ms
