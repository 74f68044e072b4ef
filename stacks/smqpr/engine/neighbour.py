"""A router at the other end of a link that is up."""

import attrs

from parleymq.negotiation import Converter, Stack
from parleymq.stacks.kit.framed import FramedEndpoint
from parleymq.stacks.model.route import Route

from .announcer import Announcer
from .datagrams import DatagramQueue
from .streams import Streams
from .table import Filter


@attrs.frozen(kw_only=True)
class PeerRouter:
    """What the handshake established about the other router and the link."""

    name: str
    identity: int
    boot: int
    """A random number that is new each time the router starts."""
    release: int
    cost: int
    precedence: tuple[str, int]
    """Of two links between the same routers, both ends keep the one for which this is lower."""


@attrs.frozen(kw_only=True, eq=False)
class Neighbour:
    peer: PeerRouter
    link: FramedEndpoint
    route_stack: Stack
    converter: Converter[Route]
    filters: list[Filter]
    announcer: Announcer
    datagrams: DatagramQueue
    streams: Streams

    def pump(self) -> None:
        """Write what waited for the socket, the most urgent first."""
        self.announcer.flush()
        self.datagrams.pump()
        self.streams.pump()
