"""Routers' real state machines and codecs, on a seeded clock and wires that can be cut."""

import collections
import functools
import heapq
import itertools
import random

from parleymq import negotiation
from parleymq.stacks.model.ports.broker import Login
from parleymq.stacks.model.ports.wire import Wire
from parleymq.stacks.model.route import Route
from parleymq.stacks.smqpr.engine.link import (
    AnsweringEnd,
    CallingEnd,
    DialOptions,
    LinkAuthenticator,
)
from parleymq.stacks.smqpr.engine.node import Node, NodeEnvironment, NodeOptions
from parleymq.stacks.smqpr.engine.notices import NoticeExchange
from testbed.stacks import REGISTRY

FAMILIES = ("smqpr", "route", "notice")
RELEASES = sorted({stack.version for family in FAMILIES for stack in REGISTRY.stacks(family)})


class SimulatedWire(Wire):
    def __init__(self, simulation, latency_ms, loopback):
        super().__init__("simulated", loopback)
        self.simulation, self.latency_ms = simulation, latency_ms
        self.closed = self.flushing = False
        self.other = self.endpoint = None

    def now_ms(self):
        return self.simulation.now_ms

    def established(self, beat_ms, silence_ms):
        pass

    def wrote(self):
        if not self.flushing:
            self.flushing = True
            self.simulation.later(0, self.flush)

    def flush(self):
        if not self.closed:
            self.endpoint.flush()
        self.flushing = False
        if data := b"".join(self.out.take()):
            self.simulation.sent_bytes += len(data)
            self.simulation.later(self.latency_ms, functools.partial(self.other.receive, data))

    def receive(self, data):
        if not self.closed:
            self.endpoint.feed(data)

    def close(self, problem=""):
        if not self.closed:
            self.closed = True
            self.simulation.later(0, self.endpoint.lost)
            self.simulation.later(self.latency_ms + 1, self.other.close)


class CertifiedLogin(Login):
    def step(self, response, done):
        self.user = "router"
        done()


class OpenGate(LinkAuthenticator):
    def login(self, wire, mechanism):
        return CertifiedLogin()

    def admit(self, login):
        pass


class SimulatedRouter(NodeEnvironment):
    def __init__(self, simulation, name, release, identity, options, notices):
        self.simulation, self.name, self.release = simulation, name, release
        self.warnings, self.wires = [], []
        self.running = True
        own = Route((name,), identity, 0, release, (("site", name),))
        self.node = Node(own, simulation.random.getrandbits(60), options, self)
        self.heard = collections.defaultdict(set)
        self.notices = NoticeExchange(self.node, self, self.hear) if notices else None

    def later(self, delay_ms, callback):
        self.simulation.later(delay_ms, lambda: self.running and callback())

    def served(self, family):
        return [stack for stack in REGISTRY.stacks(family) if stack.version <= self.release]

    def converter(self, stack):
        return REGISTRY.converter(stack.family, stack.version)

    def route_changed(self, router):
        self.simulation.route_changes += 1
        if self.notices:
            self.notices.route_changed(router)

    def warn(self, problem):
        self.warnings.append(problem)

    def hear(self, router, added, removed):
        assert self.heard[router].isdisjoint(added)
        self.heard[router].update(added)
        for notice in removed:
            self.heard[router].remove(notice)


class Simulation:
    def __init__(self, seed=0, notices=False):
        self.random = random.Random(seed)
        self.now_ms = 1
        self.sent_bytes = self.route_changes = 0
        self.routers = {}
        self._notices = notices
        self._events, self._order = [], itertools.count()

    def later(self, delay_ms, callback):
        heapq.heappush(self._events, (self.now_ms + delay_ms, next(self._order), callback))

    def run(self, duration_ms):
        end_ms = self.now_ms + duration_ms
        while self._events and self._events[0][0] <= end_ms:
            self.now_ms, _, callback = heapq.heappop(self._events)
            callback()
        self.now_ms = end_ms

    def settle(self, within_ms=30_000):
        self.run(within_ms)
        assert not self._events, "the network does not come to rest"

    def start(self, name, release=RELEASES[-1], identity=1, key=None, **options):
        router = SimulatedRouter(
            self, name, release, identity, NodeOptions(**options), self._notices
        )
        self.routers[key or name] = router
        return router

    def crash(self, name):
        router = self.routers.pop(name)
        router.running = False
        for wire in router.wires:
            wire.close()

    def link(self, caller, answerer, cost=1, loopback=True):
        """Returns the caller's end. `end.wire.close()` cuts the link."""
        left, right = self.routers[caller], self.routers[answerer]
        hello = negotiation.offer("smqpr", left.served("smqpr"))
        stack = negotiation.answer(hello, right.served("smqpr"))[1]
        latency_ms = self.random.randint(1, 10)
        near, far = (SimulatedWire(self, latency_ms, loopback) for _ in range(2))
        near.other, far.other = far, near
        left.wires.append(near)
        right.wires.append(far)
        near.endpoint = CallingEnd(near, stack, left.node, DialOptions(scram=None, cost=cost))
        far.endpoint = AnsweringEnd(far, stack, right.node, OpenGate())
        return near.endpoint

    def walk(self, origin, destination):
        """The routers that a message would visit, or None if it would not arrive."""
        visited = [origin]
        while visited[-1] != destination:
            neighbour = self.routers[visited[-1]].node.towards(destination)
            if neighbour is None:
                return None
            assert neighbour.peer.name not in visited, f"a loop: {visited}"
            visited.append(neighbour.peer.name)
        return visited
