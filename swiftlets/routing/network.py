"""Joins the sans-I/O node to this router's clock, stacks, store and queues."""

import functools
import secrets
from collections.abc import Callable, Sequence
from typing import Any, Final

from parleymq.negotiation import Converter, Stack
from parleymq.stacks.model.route import Route, checked_labels
from parleymq.stacks.smqpr.engine.incoming_stream import Sink
from parleymq.stacks.smqpr.engine.neighbour import Neighbour, PeerRouter
from parleymq.stacks.smqpr.engine.node import MAX_ROUTERS, Node, NodeEnvironment, NodeOptions
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.kernel.clock import Timer
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.net.connection import Connection
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

from .addressing import Addressing
from .backlogs import Backlogs
from .interests import Interests
from .renaming import take_name
from .settings import RoutingSettings
from .sinks import SinkFactory

log = limited_log("routing")

_KNOWN_KIND: Final = "routing.router"
_STACKS_KIND: Final = "routing.stacks"
_MET_KIND: Final = "routing.met"
_MOST_BACKLOG_BYTES: Final = 2**30


class Network(NodeEnvironment):
    def __init__(self, kernel: Kernel, settings: RoutingSettings) -> None:
        storage, broker = kernel.get(StoreSwiftlet), kernel.get(BrokerSwiftlet)
        self._kernel, self._settings = kernel, settings
        self._store, self._queues = storage.store, kernel.get(QueuesSwiftlet)
        self._offers = kernel.get(NetSwiftlet).offers
        self._away: dict[str, Timer] = {}
        name = kernel.settings.name
        self.known: dict[str, dict[str, Any]] = self._store.all(_KNOWN_KIND)
        """The release and labels of each router that messages may be sent to."""
        take_name(self._store, name, settings.former_name)
        self.known.pop(name, None)
        own = Route((name,), self._identity(), 0, kernel.release, checked_labels(settings.labels))
        options = NodeOptions(
            hop_limit=settings.hop_limit,
            heartbeat_ms=settings.heartbeat_ms,
            filters=settings.filters,
        )
        self.node = Node(own, secrets.randbits(60), options, self)
        tenth = min(storage.disk.space()[1] // 10, _MOST_BACKLOG_BYTES)
        most_bytes = settings.backlog_bytes or tenth
        self.backlogs = Backlogs(self.node, settings.backlog_messages, most_bytes)
        self.interests = Interests(
            self.node, self, self._queues, broker.compile_selector, self.backlogs
        )
        self._sinks = SinkFactory(name, self._queues, storage.space, self.backlogs, self.known)
        addressing = Addressing(name, self.known, self.backlogs)
        broker.destinations.add_resolver(addressing.resolve)
        broker.destinations.add_wrapper(addressing.wrap)
        for observer in (self.backlogs, addressing, self.interests):
            for host in self._queues.hosts.values():
                observer.host_added(host)
            self._queues.add_observer(observer)

    def later(self, delay_ms: int, callback: Callable[[], None]) -> None:
        self._kernel.turn.call_later(delay_ms, callback)

    def served(self, family: str) -> Sequence[Stack]:
        stacks = self._kernel.registry.stacks(family)
        return [stack for stack in stacks if (family, stack.version) not in self._offers.retired]

    def offered(self, family: str) -> Sequence[Stack]:
        return self._kernel.pins.offered(family, self.served(family))

    def converter(self, stack: Stack) -> Converter[Any]:
        return self._kernel.registry.converter(stack.family, stack.version)

    def sink(self, neighbour: str, opening: dict[str, Any]) -> Sink:
        return self._sinks.sink(neighbour, opening)

    def warn(self, problem: str) -> None:
        log.warning("%s", problem)

    def link_changed(self, peer: PeerRouter, neighbour: Neighbour | None) -> None:
        if neighbour is None:
            log.info("the link to %s is down", peer.name)
        else:
            if self._store.get(_MET_KIND, peer.name) is None:
                self._store.put(_MET_KIND, peer.name, True)
                self._sinks.new_neighbours.add(peer.name)
            else:
                self._sinks.new_neighbours.discard(peer.name)
            link, routes = neighbour.link, neighbour.route_stack
            log.info("linked to %s with %s and %s", peer.name, link.stack.name, routes.name)
            self.note_stacks(peer.name, link.stack.name, routes.name)
            if isinstance(link.wire, Connection):
                self._offers.note_use(routes, link.wire)
        for forwarder in self.backlogs:
            forwarder.reroute()

    def note_stacks(self, router: str, *stacks: str) -> None:
        """Save the stacks that a router uses, since it needs them again when it returns."""
        saved = self._store.get(_STACKS_KIND, router) or {}
        merged = saved | {name.partition(" ")[0]: name for name in stacks if name}
        if merged != saved:
            self._store.put(_STACKS_KIND, router, merged)

    def last_stacks(self, router: str) -> list[str]:
        return list((self._store.get(_STACKS_KIND, router) or {}).values())

    def notices_negotiated(self, router: str, stack: str) -> None:
        if router in self.known:
            self.note_stacks(router, stack)

    def route_changed(self, router: str) -> None:
        if route := self.node.table.best.get(router):
            self.know(router, {"release": route.release, "labels": dict(route.labels)})
        if self.node.towards(router) is not None:
            self._cancel_away(router)
        elif router not in self._away:
            lapse = functools.partial(self.interests.exchange.drop, router, False)
            self._away[router] = self._kernel.turn.call_later(self._settings.away_ms, lapse)
        for forwarder in self.backlogs.of(router):
            forwarder.reroute()
        self.interests.exchange.route_changed(router)

    def know(self, router: str, about: dict[str, Any]) -> None:
        """Add a router to those that are known, or update its release and labels."""
        if router not in self.known:
            if len(self.known) >= MAX_ROUTERS:
                self.warn(f"{router!r} is over the limit of {MAX_ROUTERS} routers: forget some")
                return
            self._names_changed()
        merged = self.known.get(router, {"release": 0, "labels": {}}) | about
        if merged != self.known.get(router):
            self.known[router] = merged
            self._store.put(_KNOWN_KIND, router, merged)

    def forget(self, router: str) -> None:
        """Forget a router. The last ids taken from it stay saved, to detect duplicates later."""
        del self.known[router]
        self._store.delete(_KNOWN_KIND, router)
        self._store.delete(_MET_KIND, router)
        self._store.delete(_STACKS_KIND, router)
        self._names_changed()
        self._cancel_away(router)
        self.interests.exchange.drop(router, True)
        for forwarder in self.backlogs:
            if forwarder.router == router:
                forwarder.host.delete_queue(forwarder.queue)
            else:
                forwarder.give_up_on(router)

    def _names_changed(self) -> None:
        for host in self._queues.hosts.values():
            host.topology.changed()

    def _cancel_away(self, router: str) -> None:
        if router in self._away:
            self._away.pop(router).cancel()

    def _identity(self) -> int:
        if self._store.get("routing", "identity") is None:
            self._store.put("routing", "identity", secrets.randbits(60))
        identity: int = self._store.get("routing", "identity")
        return identity
