"""A standby's link to the active: dials it, copies its log, and notices when it seems dead."""

import functools
from collections.abc import Callable
from typing import Any, Final

from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.ports.wire import Endpoint, Wire
from parleymq.stacks.smqpha.engine.features import LOG_FAMILY
from parleymq.stacks.smqpha.engine.link import HaLinkEnd, StandbyEnd, Tunnel, TunnelWire
from parleymq.stacks.smqpha.engine.state import state_end

from .copy import LogCopy
from .group import GroupRecord, GroupView
from .log_receiver import LogReceiver
from .options import InstanceOptions, InstanceOwner
from .short_lease import Grant
from .truncation import Truncation

_REDIAL_MS: Final = 200
_FIRST_REDIALS_MS: Final = 50
"""A new active refuses links until it learns that it was elected, which does not take long."""


class Follower:
    def __init__(
        self,
        copy: LogCopy,
        truncation: Truncation,
        options: InstanceOptions,
        owner: InstanceOwner,
        reached: Callable[[int], None],
        rejected: Callable[[str], None],
    ) -> None:
        """`reached` is told when the copy enters an epoch, `rejected` when its id is refused."""
        self.link: HaLinkEnd | None = None
        self.epoch = 0
        """The epoch whose active it follows or dials."""
        self.reached_epoch = 0
        """The latest epoch into which it has copied the log in this run."""
        self.first_epoch = 0
        self.unlinked_ms = 0
        """The time since the last link ended, counted in ticks."""
        self._copy = copy
        self._truncation = truncation
        self._options = options
        self._owner = owner
        self._on_reached = reached
        self._on_rejected = rejected
        self._dialled: tuple[str, GroupView] = ("", GroupView())
        self._redial_in_ms = 0
        self._grant: Grant | None = None
        """The short lease of the latest link, which is kept when that link breaks."""
        self._was_refused = False

    def is_linked(self) -> bool:
        return self.link is not None and self.link.is_open

    def is_following(self) -> bool:
        return self.is_linked() and self.reached_epoch == self.epoch

    def hears_from_active(self) -> bool:
        return self.link is not None and self.link.is_responsive() and self.is_following()

    def suspects_active(self) -> bool:
        """Whether the link has just broken and a new one was refused, as when a process ends."""
        return self._was_refused and self._grant is not None and self._grant.is_recent()

    def short_lease_ended(self) -> int:
        return self._grant.ended_generation() if self._grant and self._was_refused else 0

    def follow(self, me: str, view: GroupView, epoch: int) -> None:
        if self.link is None and (self.epoch != epoch or self._redial_in_ms <= 0):
            self.epoch, self._dialled = epoch, (me, view)
            self._dial()

    def unfollow(self) -> None:
        """Close the link. The old active gets no more acknowledgements, so confirms nothing new."""
        link, self.link, self.epoch, self._grant = self.link, None, 0, None
        if link is not None:
            self.unlinked_ms = 0
            link.wire.close()

    def tick(self, elapsed_ms: int) -> None:
        self.unlinked_ms += elapsed_ms
        self._redial_in_ms -= elapsed_ms
        if self.link is not None:
            if self._grant is None and (end := state_end(self.link)):
                self._grant = Grant(end)
            self.link.tick(elapsed_ms, self._options.timeout_ms)

    def dial_failed(self) -> None:
        self._was_refused = self.link is None
        is_early = self.unlinked_ms < self._options.timeout_ms
        self._redial_in_ms = _FIRST_REDIALS_MS if is_early else _REDIAL_MS

    def _dial(self) -> None:
        me, view = self._dialled
        self._redial_in_ms = self._options.timeout_ms // 2
        address = view.presences[view.active].address
        self._owner.dial(address, functools.partial(self._connected, me, view))

    def _connected(self, me: str, view: GroupView, wire: Wire, stack: Any) -> Endpoint:
        options, record = self._options, view.record
        assert record is not None
        make_receiver = functools.partial(self._make_log_receiver, view, record)
        log_tunnel = Tunnel(options.offered_log_stacks, make_receiver, True)
        tunnels = {LOG_FAMILY: log_tunnel, **options.standby_tunnels}
        secret = options.secret() or record.secret
        link = StandbyEnd(wire, stack, tunnels, me, record.epoch, secret)
        if self.link is not None or self.epoch != record.epoch:
            wire.close()
        else:
            self.link, link.on_lost = link, self._link_lost
            self._grant, self._was_refused = None, False
        return link

    def _make_log_receiver(
        self, view: GroupView, record: GroupRecord, wire: TunnelWire, stack: Any
    ) -> Endpoint:
        keep = functools.partial(self._truncation.keep, view, record)
        reached = functools.partial(self._reached, record.epoch)
        return LogReceiver(wire, stack, self._copy, keep, reached, self._owner.fail)

    def _reached(self, epoch: int) -> None:
        self.reached_epoch, self.first_epoch = epoch, self.first_epoch or epoch
        self._on_reached(epoch)

    def _link_lost(self, link: HaLinkEnd) -> None:
        if link is not self.link:
            return
        self.link, self.unlinked_ms, self._redial_in_ms = None, 0, _REDIAL_MS
        if link.error is not None:
            # The active has given a reason, so it is alive.
            self._grant = None
            if isinstance(link.error, PreconditionFailed) and link.wires:
                self._on_rejected(str(link.error))
        elif self._grant is not None and self._grant.is_recent():
            self._dial()
