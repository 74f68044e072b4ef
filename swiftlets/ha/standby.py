"""An instance that is not active: joins or founds the group, follows, and stands for election."""

import functools
import logging
import secrets
from typing import Any, Final

import attrs

from parleymq.stacks.kit.ha.features import LOG_FAMILY
from parleymq.stacks.kit.ha.link import LinkEnd, StandbyEnd, Tunnel, TunnelWire
from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.wire import Endpoint, Wire
from parleymq.swiftlets.store.disk import Disk

from .copy import Copy
from .election import has_witness, latest_epoch, next_record, should_stand
from .follower import Follower
from .group import Coordinator, Presence, Rank, Record, View
from .identity import Identity
from .roles import Options, Owner
from .session import Change

log = logging.getLogger("parleymq.ha")

_REDIAL_MS: Final = 200
_EAGER_FOR_MS: Final = 5000
_REST_MS: Final = 2000
_ALONE_MS: Final = 3000
_AWAIT_RECLAIM_MS: Final = 1000


class Standby:
    def __init__(self, disk: Disk, options: Options, owner: Owner) -> None:
        self.identity = Identity(disk)
        self.copy = Copy(disk)
        self.link: LinkEnd | None = None
        self.is_eager = False
        """Something is about to happen, so etcd should be read often."""
        self._age_ms = 0
        """Counted in ticks, so that a clock which is set back delays nothing."""
        self._folder = disk.folder
        self._options = options
        self._owner = owner
        self._campaign: Change | None = None
        self._following = 0
        self._followed = 0
        self._redial_at_ms = 0
        self._troubled_at_ms = 0
        self._saw_active_at_ms = 0
        self._stands_in = 0
        self._stands_since_ms = 0
        self._said = ""

    def rank(self) -> Rank:
        return self.identity.epoch, self.copy.end()

    def prepare(self) -> tuple[Presence, Change | None]:
        presence = Presence(address=self._options.address, release=self._options.release)
        if self._stands_in:
            willing = not self._options.stepped_down or self._age_ms >= _REST_MS
            presence = attrs.evolve(
                presence, stands_in=self._stands_in, rank=self.rank(), willing=willing
            )
        campaign, self._campaign = self._campaign, None
        return presence, campaign

    def seen(self, view: View) -> None:
        record = view.record
        if view.active:
            self._saw_active_at_ms = self._age_ms
        elif self._awaits_reclaim():
            return
        if record is None or not view.active or record.epoch != self._following:
            self.unfollow()
        if record is None:
            self._found(view)
        elif self._belongs_to(record):
            self._check_membership(record)
            if not view.active:
                self._stand(view, record)
            elif self.identity.epoch > record.epoch:
                self._say(
                    logging.ERROR, "is from a later epoch than the active, and follows nobody"
                )
            else:
                self._stands_in = 0
                self._follow(view, record)
        following = self.link is not None and self.link.is_open
        self.is_eager = not following and self._age_ms < self._troubled_at_ms + _EAGER_FOR_MS

    def tick(self, elapsed_ms: int) -> None:
        self._age_ms += elapsed_ms
        if self.link is not None:
            self.link.tick(elapsed_ms, self._options.timeout_ms)

    def unfollow(self) -> None:
        """From here on the old active gets no acknowledgement, and so confirms nothing new."""
        link, self.link, self._following = self.link, None, 0
        if link is not None:
            self._troubled_at_ms = self._age_ms
            link.wire.close()

    def _awaits_reclaim(self) -> bool:
        """An active that still feeds it has a moment to replace a lease that etcd has dropped."""
        is_recent = self._age_ms < self._saw_active_at_ms + _AWAIT_RECLAIM_MS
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
            identity.epoch = identity.epoch if identity.group == record.id else 0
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
            self._owner.dial(presence.address, functools.partial(self._connected, record))

    def dial_failed(self) -> None:
        self._redial_at_ms = self._age_ms + _REDIAL_MS

    def _connected(self, record: Record, wire: Wire, stack: Any) -> Endpoint:
        options = self._options
        log_tunnel = Tunnel(
            options.offered_log_stacks, functools.partial(self._follower, record.epoch), True
        )
        tunnels = {LOG_FAMILY: log_tunnel, **options.standby_tunnels}
        secret = options.secret or record.secret
        link = StandbyEnd(wire, stack, tunnels, self.identity.id, record.epoch, secret)
        if self.link is not None or self._following != record.epoch:
            wire.close()
        else:
            self.link, link.on_lost = link, self._link_lost
        return link

    def _follower(self, epoch: int, wire: TunnelWire, stack: Any) -> Endpoint:
        reached = functools.partial(self._reached, epoch)
        return Follower(wire, stack, self.copy, reached, self._owner.fail)

    def _reached(self, epoch: int) -> None:
        self._followed = epoch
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
        epoch = max(latest_epoch(view), self.identity.epoch, record.epoch)
        others = [name for name in record.members if name != me]
        if epoch > record.epoch:
            obstacle = f"finds etcd set back from epoch {epoch} to {record.epoch}"
        elif me in record.members and (self._knows_it_is_whole(record) or has_witness(view, me)):
            if should_stand(view, me, waited_ms, self._followed == record.epoch):
                self._stand_with(view.revision, next_record(view, me, self._options.min_copies))
            return
        elif view.presences.keys() & others:
            return
        elif me in record.members:
            obstacle = f"waits for {' or '.join(others)} to show that its folder is up to date"
        else:
            obstacle = f"is not in sync, and waits for {' or '.join(others)}"
        if waited_ms < _ALONE_MS:
            return
        if self._is_forced():
            forced = attrs.evolve(record, epoch=epoch + 1, members=(me,), floor=(0, 0))
            self._stand_with(view.revision, forced)
        else:
            self._say(logging.WARNING, f"{obstacle}; {self._how_to_force()}")

    def _knows_it_is_whole(self, record: Record) -> bool:
        """Its folder cannot have been swapped while it ran. With one copy, there is no witness."""
        has_run = self._followed > 0 or self._options.stepped_down
        return has_run or min(self._options.min_copies, len(record.members)) == 1

    def _is_forced(self) -> bool:
        return self._options.force == self.identity.id

    def _how_to_force(self) -> str:
        position = "-".join(map(str, self.rank()))
        return f"it has come to {position}, and --ha-force {self.identity.id} would make it active"

    def _stand_with(self, revision: int, record: Record) -> None:
        me = self.identity.id

        def campaign(coordinator: Coordinator, view: View, lease: int) -> None:
            coordinator.campaign(revision, record, me, lease)

        self._campaign = campaign
        self._troubled_at_ms = self._age_ms
