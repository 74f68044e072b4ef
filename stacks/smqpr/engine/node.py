"""One router's part in a network: its neighbours, its routes, and the way to any router."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Final

import attrs

from parleymq.negotiation import Converter, Stack
from parleymq.stacks.kit.codec import Decoded
from parleymq.stacks.kit.framed import FramedEndpoint
from parleymq.stacks.model.errors import (
    ConnectionForced,
    ParleyError,
    PreconditionFailed,
    ProtocolError,
)
from parleymq.stacks.model.route import Route

from .announcer import Announcer
from .datagrams import DatagramQueue, Datagrams
from .incoming_stream import Sink
from .neighbour import Neighbour, PeerRouter
from .streams import Streams
from .table import Filter, RoutingTable, filters_for, passes

MAX_ROUTERS: Final = 10_000


class AlreadyLinked(ParleyError):
    """The two routers have another link, and keep that one."""

    code = "already-linked"


class NodeEnvironment:
    """What a node needs from the router, or the simulation, that it runs in."""

    def later(self, delay_ms: int, callback: Callable[[], None]) -> None:
        raise NotImplementedError

    def served(self, family: str) -> Sequence[Stack]:
        raise NotImplementedError

    def offered(self, family: str) -> Sequence[Stack]:
        """Return the stacks that are served, without those that a pin rules out."""
        return self.served(family)

    def converter(self, stack: Stack) -> Converter[Any]:
        raise NotImplementedError

    def sink(self, neighbour: str, opening: dict[str, Any]) -> Sink:
        """Return the sink for a stream that a neighbour opens with these fields."""
        raise NotImplementedError

    def link_changed(self, peer: PeerRouter, neighbour: Neighbour | None) -> None:
        """A link came up or, if `neighbour` is None, went down."""

    def route_changed(self, router: str) -> None:
        """The best route to a router changed, appeared or ended."""

    def notices_negotiated(self, router: str, stack: str) -> None:
        """A router has begun to tell of its subscriptions in the stack of this name."""

    def warn(self, problem: str) -> None: ...


@attrs.frozen(kw_only=True)
class NodeOptions:
    hop_limit: int = 32
    heartbeat_ms: int = 10_000
    filters: Sequence[Filter] = ()


class Node:
    def __init__(
        self, own: Route, boot: int, options: NodeOptions, environment: NodeEnvironment
    ) -> None:
        self.own = own
        self.name = own.router
        self.boot = boot
        self.heartbeat_ms = options.heartbeat_ms
        self.serials = itertools.count(1)
        self.served, self.offered = environment.served, environment.offered
        self.neighbours: dict[str, Neighbour] = {}
        self.static: dict[str, str] = {}
        """For each router with a static route, the neighbour to use where no route is announced."""
        self.table = RoutingTable(own, options.hop_limit, self._route_changed)
        self.datagrams = Datagrams(self.name, self._queue_towards, environment.later)
        self._filters = options.filters
        self._environment = environment

    def towards(self, router: str) -> Neighbour | None:
        """Return the next hop on the way to a router, if there is a route."""
        route = self.table.best.get(router)
        if route is not None and route is not self.own:
            return self.neighbours.get(route.path[1])
        return self.neighbours.get(self.static.get(router, ""))

    def check(self, peer: PeerRouter) -> None:
        """Refuse a peer that is this router itself, or has another router's name."""
        linked = self.neighbours.get(peer.name)
        if peer.name == self.name and peer.boot == self.boot:
            raise PreconditionFailed(f"router {self.name!r} has dialled itself")
        if (
            peer.name == self.name
            or self.table.clashes(peer.name, peer.identity)
            or (linked is not None and linked.peer.identity != peer.identity)
        ):
            raise PreconditionFailed(
                f"duplicate router name: the network already has a router {peer.name!r};"
                " give one of them another --name"
            )

    def is_routine(self, error: ParleyError) -> bool:
        """Return whether a link that ends with this error needs no warning."""
        return isinstance(error, AlreadyLinked | ConnectionForced)

    def join(self, link: FramedEndpoint, peer: PeerRouter, route_stack: Stack) -> Neighbour:
        """Make a peer a neighbour. If it has two links now, one of them is ended."""
        if old := self.neighbours.get(peer.name):
            surplus = AlreadyLinked(f"{self.name!r} and {peer.name!r} have another link")
            if old.peer.boot == peer.boot and old.peer.precedence < peer.precedence:
                raise surplus
            old.link.fail(surplus)
            self.leave(old)
        converter = self._environment.converter(route_stack)
        filters = filters_for(self._filters, peer.name)
        best, later = self.table.best, self._environment.later
        neighbour = self.neighbours[peer.name] = Neighbour(
            peer=peer,
            link=link,
            route_stack=route_stack,
            converter=converter,
            filters=filters,
            announcer=Announcer(link, peer.name, converter, best, filters, later),
            datagrams=DatagramQueue(link),
            streams=Streams(link, functools.partial(self._environment.sink, peer.name)),
        )
        link.wire.wrote()
        self._environment.link_changed(peer, neighbour)
        self._static_changed(peer.name)
        return neighbour

    def leave(self, neighbour: Neighbour) -> None:
        name = neighbour.peer.name
        if self.neighbours.get(name) is neighbour:
            del self.neighbours[name]
            neighbour.streams.close()
            self._environment.link_changed(neighbour.peer, None)
            self.table.withdraw_all(name)
            self._static_changed(name)

    def handle(self, neighbour: Neighbour, frame: Decoded) -> None:
        fields = frame.fields
        if frame.name == "routes":
            for router in fields["withdrawn"]:
                if type(router) is not str:
                    raise ProtocolError("routes.withdrawn must be names")
                self.table.withdraw(neighbour.peer.name, router)
            for wire in fields["announced"]:
                self._learn(neighbour, neighbour.converter.decode(wire))
        elif frame.name == "datagram":
            self.datagrams.receive(fields, neighbour.link.wire.loopback)
        else:
            neighbour.streams.handle(frame)

    def _learn(self, neighbour: Neighbour, route: Route) -> None:
        peer, router = neighbour.peer, route.router
        if route.path[0] != peer.name:
            raise ProtocolError(f"a route from {peer.name!r} must start there")
        if not all(passes(each.accept, router) for each in neighbour.filters):
            return
        if router not in self.table.best and len(self.table.best) >= MAX_ROUTERS:
            self._environment.warn(
                f"the route to {router!r} is over the limit of {MAX_ROUTERS} routers"
            )
            return
        if self.table.clashes(router, route.identity):
            self._environment.warn(
                f"duplicate router name: {peer.name!r} leads to a second router {router!r},"
                " which is not used while the first can be reached"
            )
        if router == peer.name:
            route = attrs.evolve(route, release=peer.release)
        self.table.learn(route, peer.cost)

    def _route_changed(self, router: str) -> None:
        for neighbour in self.neighbours.values():
            neighbour.announcer.changed(router)
        self._environment.route_changed(router)

    def _static_changed(self, via: str) -> None:
        for router in [router for router, name in self.static.items() if name == via]:
            self._environment.route_changed(router)

    def _queue_towards(self, router: str) -> DatagramQueue | None:
        neighbour = self.towards(router)
        return None if neighbour is None else neighbour.datagrams
