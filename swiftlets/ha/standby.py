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
from parleymq.stacks.smqpha.engine.link import LinkEnd, StandbyEnd, Tunnel, TunnelWire
from parleymq.swiftlets.store.disk import Disk

from .contact import Contact
from .copy import Copy
from .election import (
    forced_record,
    has_other_candidate,
    has_witnesses,
    latest_epoch,
    next_record,
    should_stand,
)
from .follower import Follower
from .group import Coordinator, Presence, Rank, Record, View
from .history import History
from .identity import Identity
from .roles import Options, Owner
from .session import Change
from .truncation import Truncation

log = logging.getLogger("parleymq.ha")

_REDIAL_MS: Final = 200
_EAGER_FOR_MS: Final = 5000
_REST_MS: Final = 2000
_ALONE_MS: Final = 3000
_AWAIT_RECLAIM_MS: Final = 1000
_BEAT_MS: Final = 100
_SLOW_BEAT_MS: Final = 2000
"""Each beat stays in etcd's history, so they grow rarer when an election drags on."""


class Standby:
    def __init__(self, disk: Disk, options: Options, owner: Owner) -> None:
        self.identity = Identity(disk)
        self.history = History(disk, self.identity)
        self.copy = Copy(disk)
        self.contact = Contact(options)
        """An instance that has stepped down goes on with the one from its last run."""
        self.link: LinkEnd | None = None
        self.is_eager = False
        """Something is about to happen, so etcd should be read often."""
        self._age_ms = 0
        """Counted in ticks, so that a clock which is set back delays nothing."""
        self._folder = disk.folder
        self._truncation = Truncation(disk, self.identity, self.history, self.copy)
        self._options = options
        self._owner = owner
        self._campaign: Change | None = None
        self._following = 0
        self._followed = 0
        self._follows_since = 0
        self._is_held_up = False
        """It cannot be elected, so the others must not wait for it."""
        self._redial_at_ms = 0
        self._troubled_at_ms = 0
        self._saw_active = False
        self._vacant_since_ms = 0
        self._stands_in = 0
        self._stands_since_ms = 0
        self._said = ""
        if self.copy.damage:
            self._report_damage()

    def rank(self) -> Rank:
        return self.identity.epoch, self.copy.end()

    def presence(self) -> Presence:
        """What it says of itself in either role."""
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
            has_rested = not self._options.stepped_down or self._age_ms >= _REST_MS
            willing = has_rested and not self._is_held_up
            is_recent = self._age_ms < self._stands_since_ms + _EAGER_FOR_MS
            beat = 1 + self._age_ms - self._age_ms % (_BEAT_MS if is_recent else _SLOW_BEAT_MS)
            presence = attrs.evolve(
                presence, stands_in=self._stands_in, rank=self.rank(), willing=willing, beat=beat
            )
        campaign, self._campaign = self._campaign, None
        return presence, campaign

    def seen(self, view: View) -> None:
        record = view.record
        if self._saw_active:
            self._vacant_since_ms = self._age_ms
        self._saw_active = bool(view.active)
        if not view.active and self._awaits_reclaim():
            return
        if record is None or not view.active or record.epoch != self._following:
            self.unfollow()
        if record is None:
            self._found(view)
        elif self._belongs_to(record):
            self._check_membership(record)
            if self._hears_from_active() or (record.epoch, view.revision) > self.history.members_at:
                self.history.note_members(record, view.revision)
            if not view.active:
                self._stand(view, record)
            else:
                self._stands_in, self._is_held_up = 0, False
                self._follow(view, record)
        following = self.link is not None and self.link.is_open
        self.is_eager = not following and self._age_ms < self._troubled_at_ms + _EAGER_FOR_MS

    def tick(self, elapsed_ms: int) -> None:
        self._age_ms += elapsed_ms
        if self._hears_from_active():
            self.contact.note_active()
        if self.link is not None:
            self.link.tick(elapsed_ms, self._options.timeout_ms)

    def unfollow(self) -> None:
        """From here on the old active gets no acknowledgement, and so confirms nothing new."""
        link, self.link, self._following = self.link, None, 0
        if link is not None:
            self._troubled_at_ms = self._age_ms
            link.wire.close()

    def _hears_from_active(self) -> bool:
        return self.link is not None and self.link.is_lively() and self._followed == self._following

    def _report_damage(self) -> None:
        log.error("the disk of instance %s may be failing: %s", self.identity.id, self.copy.damage)
        self.identity.damage_found += 1
        # The count is only a figure, so a full disk must not keep the instance from starting.
        with contextlib.suppress(OSError):
            self.identity.save()

    def _awaits_reclaim(self) -> bool:
        """An active that still feeds it has a moment to replace a lease that etcd has dropped."""
        is_recent = self._age_ms < self._vacant_since_ms + _AWAIT_RECLAIM_MS
        return is_recent and self.link is not None and self.link.is_open

    def _say(self, level: int, text: str) -> None:
        if text != self._said:
            self._said = text
            log.log(level, "instance %s %s", self.identity.id, text)

    def _found(self, view: View) -> None:
        identity = self.identity
        epoch = max(latest_epoch(view), identity.epoch)
        if (epoch or (identity.group and not identity.founding)) and not self._is_forced():
            self._stands_in = identity.epoch
            self._say(
                logging.WARNING, f"finds no record of its group in etcd; {self._how_to_force()}"
            )
            return
        identity.founding = identity.founding or not identity.group
        identity.group = identity.group or secrets.token_hex(8)
        identity.save()
        record = Record(
            id=identity.group,
            secret=secrets.token_hex(),
            epoch=epoch + 1,
            members=(identity.id,),
            router=self._options.router,
            forced_in=epoch + 1 if self._is_forced() else 0,
        )
        self._stand_with(0, record)

    def _belongs_to(self, record: Record) -> bool:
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

    def _check_membership(self, record: Record) -> None:
        if self.identity.id not in record.members or self._followed or self.link is not None:
            return
        # The only member has nobody to copy from, and its store reports damage as any does.
        if self.copy.problem and len(record.members) > 1:
            self._leave(self.copy.problem)
        elif self.rank() < record.floor:
            self._leave("its store is older than what it had acknowledged")

    def _leave(self, reason: str) -> None:
        log.error("instance %s is no longer in sync: %s", self.identity.id, reason)
        self.identity.renew()

    def _follow(self, view: View, record: Record) -> None:
        presence = view.presences.get(view.active)
        if self.link is not None or presence is None:
            return
        # At another address it is the original of this folder, and will refuse the id.
        if view.active == self.identity.id and presence.address == self._options.address:
            return
        if self._following != record.epoch or self._age_ms >= self._redial_at_ms:
            self._following = record.epoch
            self._redial_at_ms = self._age_ms + self._options.timeout_ms // 2
            self._say(logging.INFO, f"stands by for {presence.address} in epoch {record.epoch}")
            self._owner.dial(presence.address, functools.partial(self._connected, view))

    def dial_failed(self) -> None:
        self._redial_at_ms = self._age_ms + _REDIAL_MS

    def _connected(self, view: View, wire: Wire, stack: Any) -> Endpoint:
        options, record = self._options, view.record
        assert record is not None
        follower = functools.partial(self._follower, view, record)
        log_tunnel = Tunnel(options.offered_log_stacks, follower, True)
        tunnels = {LOG_FAMILY: log_tunnel, **options.standby_tunnels}
        secret = options.secret or record.secret
        link = StandbyEnd(wire, stack, tunnels, self.identity.id, record.epoch, secret)
        if self.link is not None or self._following != record.epoch:
            wire.close()
        else:
            self.link, link.on_lost = link, self._link_lost
        return link

    def _follower(self, view: View, record: Record, wire: TunnelWire, stack: Any) -> Endpoint:
        keep = functools.partial(self._truncation.keep, view, record)
        reached = functools.partial(self._reached, record.epoch)
        return Follower(wire, stack, self.copy, keep, reached, self._owner.fail)

    def _reached(self, epoch: int) -> None:
        self._followed, self._follows_since = epoch, self._follows_since or epoch
        self.contact.note_active()
        if self.identity.epoch != epoch:
            self.identity.epoch = epoch
            self.identity.save()

    def _link_lost(self, link: LinkEnd) -> None:
        if link is self.link:
            self.link, self._troubled_at_ms, self.is_eager = None, self._age_ms, True
            self.dial_failed()
            if isinstance(link.error, PreconditionFailed) and link.wires:
                self._leave(str(link.error))

    def _stand(self, view: View, record: Record) -> None:
        me = self.identity.id
        if self._stands_in != record.epoch:
            self._stands_in = record.epoch
            self._stands_since_ms = self._troubled_at_ms = self._age_ms
        waited_ms = self._age_ms - self._stands_since_ms
        epoch = max(latest_epoch(view), self.identity.epoch, self.history.members_at[0])
        if epoch > record.epoch:
            obstacle = f"finds etcd set back from epoch {epoch} to {record.epoch}"
        else:
            obstacle = self._obstacle(view, record)
        self._is_held_up = bool(obstacle) and waited_ms >= _ALONE_MS
        if not obstacle:
            if should_stand(view, me, waited_ms, self._followed == record.epoch):
                log_end = (self.history.source, self.copy.end())
                elected = next_record(view, me, self._options.min_copies, *log_end)
                self._stand_with(view.revision, elected)
        elif self._is_held_up and (epoch > record.epoch or not has_other_candidate(view, me)):
            if self._is_forced():
                forced = forced_record(record, me, max(epoch, record.epoch) + 1)
                self._stand_with(view.revision, forced)
            else:
                self._say(logging.WARNING, f"{obstacle}; {self._how_to_force()}")

    def _obstacle(self, view: View, record: Record) -> str:
        """Why it must not be elected, if there is a reason."""
        me, history = self.identity.id, self.history
        living = self.contact.living(view, me)
        is_set_back = history.members_at > (record.epoch, view.revision)
        for members in [record.members, history.members] if is_set_back else [record.members]:
            others = " or ".join(name for name in members if name != me)
            if me not in members:
                return f"is not in sync, and waits for {others}"
            is_sure = self.contact.is_unbroken and not is_set_back
            if not is_sure and not has_witnesses(living, me, members, self._options.min_copies):
                return f"waits for {others} to show that its folder is up to date"
        return ""

    def _is_forced(self) -> bool:
        """The option is for the trouble at hand, and is spent once the instance is in a group."""
        has_been_in_group = self._followed or self._options.stepped_down
        return self._options.force == self.identity.id and not has_been_in_group

    def _how_to_force(self) -> str:
        position = "-".join(map(str, self.rank()))
        return f"it has come to {position}, and --ha-force {self.identity.id} would make it active"

    def _stand_with(self, revision: int, record: Record) -> None:
        record = attrs.evolve(record, election_id=secrets.token_hex(8))
        me = self.identity.id

        def campaign(coordinator: Coordinator, view: View, lease: int) -> None:
            coordinator.campaign(revision, record, me, lease)

        self._campaign = campaign
        self._troubled_at_ms = self._age_ms
