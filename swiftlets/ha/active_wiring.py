"""Connects the active to the rest of its router: the listener, the queues and the shutdown."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, Final

from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.ports.wire import Endpoint, Wire
from parleymq.stacks.smqpha.engine.features import FAMILY
from parleymq.stacks.smqpha.engine.state import state_end
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.kernel.turn import WAIT
from parleymq.swiftlets.net.connection import Connection
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.store.layout import FORMAT
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

from . import shared_state
from .active import Active

_JOINING_MS: Final = 2000
"""How long instances that were started together are given to join a new group."""


class ActiveWiring:
    def __init__(self, kernel: Kernel, active: Active, inherited: dict[str, Any]) -> None:
        """`inherited` has the counters that the last active shared."""
        self._kernel = kernel
        self._active = active
        self._inherited = inherited
        self._storage, net = kernel.get(StoreSwiftlet), kernel.get(NetSwiftlet)
        net.serve(FAMILY, self._accept)
        net.when_stopped(active.in_sync.release_all)
        self._storage.add_format_check(functools.partial(shared_state.check_format, active.in_sync))
        if self._storage.store.log.active.number == 1:
            kernel.turn.call_later(_JOINING_MS, self._raise_format_of_new_group)

    def share_counters(self) -> None:
        queues = self._kernel.get(QueuesSwiftlet)
        if self._inherited:
            shared_state.restore_counters(queues, self._inherited)
            self._inherited.clear()
        values = shared_state.counters(queues)
        for end in filter(None, map(state_end, self._active.links)):
            end.share(values)

    def _raise_format_of_new_group(self) -> None:
        """Once the group can serve, it takes the newest format unless an instance is too old."""
        in_sync = self._active.in_sync
        if in_sync.is_stalled() or not shared_state.knows_formats(in_sync):
            self._kernel.turn.call_later(_JOINING_MS, self._raise_format_of_new_group)
            return
        with contextlib.suppress(PreconditionFailed):
            shared_state.check_format(in_sync, FORMAT)
            self._storage.store.log.format = FORMAT
            self._storage.store.touch()

    def _accept(self, wire: Wire, stack: Any) -> Endpoint:
        if isinstance(wire, Connection):
            wire.mark_as_replication()
        link = self._active.accept(wire, stack)
        link.before_leaving = self._prepare_handover
        return link

    def _prepare_handover(self, leave: Callable[[], None]) -> None:
        """Send the final redelivery watermarks and counters, then end the link with `leave`.

        The next active then flags as redelivered only what was delivered.
        """
        kernel = self._kernel

        def once_clients_are_gone() -> None:
            kernel.get(QueuesSwiftlet).resources.watermarks.lower(True)
            self.share_counters()
            self._storage.store.after_sync(leave)

        self._active.is_leaving |= kernel.stopping.is_set()
        has_lease = kernel.turn.output_verdict() < WAIT
        if self._active.is_leaving and has_lease and not self._storage.space.reason:
            kernel.turn.call_later(0, once_clients_are_gone)
        else:
            leave()
