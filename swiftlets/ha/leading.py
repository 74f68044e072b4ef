"""Joins the active to the rest of its router: the port, the queues, and the router's end."""

import functools
from collections.abc import Callable
from typing import Any

from parleymq.stacks.model.ports.wire import Endpoint, Wire
from parleymq.stacks.smqpha.engine.features import FAMILY
from parleymq.stacks.smqpha.engine.state import state_end
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.kernel.turn import SEND
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

from . import figures
from .active import Active


class Leading:
    def __init__(self, kernel: Kernel, active: Active, inherited: dict[str, Any]) -> None:
        """`inherited` has the counters that the last active shared."""
        self._kernel = kernel
        self._active = active
        self._inherited = inherited
        self._storage, net = kernel.get(StoreSwiftlet), kernel.get(NetSwiftlet)
        net.serve(FAMILY, self._accept)
        net.on_stopped.append(active.in_sync.let_go)
        self._storage.format_checks.append(functools.partial(figures.check_format, active.in_sync))

    def share_counters(self) -> None:
        queues = self._kernel.get(QueuesSwiftlet)
        if self._inherited:
            figures.restore_counters(queues, self._inherited)
            self._inherited.clear()
        values = figures.counters(queues)
        for end in filter(None, map(state_end, self._active.links)):
            end.share(values)

    def _accept(self, wire: Wire, stack: Any) -> Endpoint:
        link = self._active.accept(wire, stack)
        link.before_leaving = self._say_last_words
        return link

    def _say_last_words(self, leave: Callable[[], None]) -> None:
        """So that the next active takes for redelivered only what was delivered."""
        kernel = self._kernel

        def once_clients_are_gone() -> None:
            kernel.get(QueuesSwiftlet).resources.watermarks.lower(True)
            self.share_counters()
            self._storage.store.after_sync(leave)

        self._active.is_leaving |= kernel.stopping.is_set()
        has_lease = kernel.turn.output_verdict() == SEND
        if self._active.is_leaving and has_lease and not self._storage.space.reason:
            kernel.turn.call_later(0, once_clients_are_gone)
        else:
            leave()
