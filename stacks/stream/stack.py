"""Registers the stream protocol."""

from parleymq.negotiation import Match, hookimpl
from parleymq.stacks.model.errors import Unsupported
from parleymq.stacks.model.ports.broker import Broker
from parleymq.stacks.model.ports.foreign import ForeignStack
from parleymq.stacks.model.ports.wire import Endpoint, Wire

from .engine.describe import StreamDescriber
from .engine.ports import FAMILY

_PEER_PROPERTIES = b"\x00\x11\x00\x01"


def recognize(opening: bytes) -> Match:
    """There is no header, but the first frame is a PeerProperties of less than 64 KiB."""
    if any(opening[:2]) or not _PEER_PROPERTIES.startswith(opening[4:8]):
        return Match.NO
    return Match.YES if len(opening) >= 8 else Match.MORE


def _without_service(wire: Wire, broker: Broker) -> Endpoint:
    raise Unsupported("the stream protocol is served only by a router that runs its Swiftlet")


@hookimpl
def parleymq_stacks() -> list[ForeignStack]:
    return [
        ForeignStack(
            family=FAMILY,
            version=1,
            recognize=recognize,
            accept=_without_service,
            describe=StreamDescriber,
        )
    ]
