"""What an instance is given by whoever runs it: its options, and the calls back to its owner."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import attrs

from parleymq.stacks.kit.table import TableStack
from parleymq.stacks.model.ports.wire import Endpoint, Wire
from parleymq.stacks.smqpha.engine.link import Tunnel

TunnelEndFactory = Callable[[Any, Any], Endpoint]
"""Makes one end of a tunnel from its wire and its stack."""


class InstanceOwner(Protocol):
    """Whoever runs an instance: the HA Swiftlet, or a simulation."""

    def dial(self, address: str, make: Callable[[Wire, Any], Endpoint]) -> None:
        """Connect to the active, and give up any earlier attempt."""

    def elected(self) -> None:
        """Call `Instance.promote`, open the store, then call `Instance.lead`."""

    def may_serve_until(self, time_ms: int) -> None:
        """Past this monotonic time, output must wait for a later call or for `step_down`."""

    def may_serve_clients_until(self, time_ms: int) -> None:
        """Past this monotonic time, only the standbys may be sent anything, until a later call."""

    def seen_as_active(self, time_ms: int) -> None:
        """No other instance had been elected by this monotonic time."""

    def shortage_changed(self, reason: str) -> None: ...

    def step_down(self, reason: str) -> None:
        """Stop serving, and start over as a standby."""

    def fail(self, reason: str) -> None: ...


@attrs.frozen(kw_only=True)
class InstanceOptions:
    address: str
    release: int
    router: str = ""
    secret: Callable[[], str] = str
    """It returns what the secret file holds now, or "" if there is none."""
    min_copies: int = 2
    lease_seconds: int = 3
    timeout_ms: int = 2000
    force: str = ""
    stepped_down: bool = False
    """The instance was active in this process, and leaves the next election to others."""
    served_log_stacks: Sequence[TableStack]
    offered_log_stacks: Sequence[TableStack]
    active_tunnels: dict[str, Tunnel] = attrs.field(factory=dict)
    standby_tunnels: dict[str, Tunnel] = attrs.field(factory=dict)
