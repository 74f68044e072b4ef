"""What `connect` is given, for both clients."""

import attrs

from parleymq.negotiation import NegotiationError, Pins, Registry
from parleymq.plugins import family_registry
from parleymq.stacks.kit.messaging.features import FAMILY, ClientStack
from parleymq.stacks.kit.urls import Url
from parleymq.stacks.model.errors import ConnectionLost

from .link import Link


@attrs.frozen
class Plan:
    url: Url
    installed: list[ClientStack]
    offered: list[ClientStack]
    timeout: float

    def link(self, host: str, port: int) -> Link:
        return Link(f"[{host}]:{port}" if ":" in host else f"{host}:{port}", self.url, self.offered)


def plan(
    url: str | Url | None,
    version: int | None,
    timeout: float,
    pins: Pins | None,
    registry: Registry | None,
) -> Plan:
    parsed = url if isinstance(url, Url) else Url.parse(url)
    installed = (registry or family_registry(FAMILY)).stacks(FAMILY, ClientStack)
    pinned = parsed.version if version is None else version
    return Plan(parsed, installed, (pins or Pins()).offered(FAMILY, installed, pinned), timeout)


def unreachable(failures: list[tuple[str, Exception]]) -> Exception:
    """The error for when no host has worked. A refusal says more than a closed port."""
    for _, error in failures:
        if isinstance(error, NegotiationError):
            return error
    reasons = (
        f"{peer}: {getattr(e, 'strerror', '') or str(e) or 'timed out'}" for peer, e in failures
    )
    return ConnectionLost(f"cannot connect to {'; '.join(reasons)}")
