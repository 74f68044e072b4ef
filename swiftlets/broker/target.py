# parleymq: compiled
"""Publishing to an exchange. The route is looked up again only when the address changes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from parleymq.stacks.model.errors import NotFound, QueueFull
from parleymq.stacks.model.message import Address, Message
from parleymq.stacks.model.ports.publishing import BYTES, COPIES, REFUSED, STORED, Target
from parleymq.swiftlets.kernel.time_share import TimeShare
from parleymq.swiftlets.queues.bcc_keys import put_bcc_keys
from parleymq.swiftlets.queues.enqueue.enqueuer import Publisher, stores
from parleymq.swiftlets.queues.enqueue.further_keys import split_by_further_keys
from parleymq.swiftlets.queues.exchanges.exchange import Exchange
from parleymq.swiftlets.queues.queue import Queue

from .key_guard import KeyGuard, routes_by_topic

_ROUTE_COST: Final = 8


class ExchangeTarget(Target):
    def __init__(
        self,
        publisher: Publisher,
        time_share: TimeShare,
        exchange: Exchange,
        admit: Callable[[str], None] | None,
        guard: KeyGuard | None = None,
    ) -> None:
        """`admit` sees each new routing key before it is routed, and may refuse it.

        So does `guard`, for as long as the exchange is a topic exchange.
        """
        super().__init__()
        self._publisher: Final = publisher
        self._topology: Final = publisher.topology
        self._enqueuer: Final = publisher.enqueuer
        self._time_share: Final = time_share
        self._exchange = exchange
        self._admit = admit
        self._topic_guard: Final = guard
        self._guard = guard if guard is not None and routes_by_topic(exchange) else None
        self._routed: Address | None = None
        self._generation = 0
        self._queues: list[Queue] = []

    def publish(self, message: Message) -> int:
        if message.address is not self._routed or self._generation != self._topology.generation:
            self._route(message, [])
        self._time_share.spend(len(self._queues) + 1)
        return self._enqueuer.send(self._queues, message, self._publisher)

    def leads_only_to(self, queue: Queue, address: Address) -> bool:
        """Whether the last message had this address, and another would reach this queue alone."""
        is_known = address is self._routed and self._generation == self._topology.generation
        return is_known and len(self._queues) == 1 and self._queues[0] is queue

    def count_passed_on(self, count: int) -> None:
        """Count messages for such a queue, which holds none and has passed them on itself."""
        self._publisher.counters.received += count
        self._publisher.counters.routed += count

    def publish_also(self, message: Message, keys: list[str]) -> int:
        parts = self._parts(message, keys)
        # An empty part would count as unroutable, though another part has queues.
        parts = [each for each in parts if each[0]] or parts
        outcomes = [self._enqueuer.send(queues, part, self._publisher) for queues, part in parts]
        self._publisher.counters.received -= len(parts) - 1
        return REFUSED if REFUSED in outcomes else outcomes[-1]

    def check(self, message: Message, keys: list[str], tally: dict[object, int]) -> None:
        total = tally[BYTES] = tally.get(BYTES, 0) + len(message.body) + len(message.properties)
        self._enqueuer.check_room(total)
        for queues, part in self._parts(message, keys):
            tally[COPIES] = tally.get(COPIES, 0) + len(queues)
            full = self._enqueuer.full_queue(queues, part, self._publisher, tally)
            if full is not None:
                raise QueueFull(f"queue {full.name!r} is full")
            if stores(queues, part):
                tally[STORED] = 1

    def refusing_queue(self) -> str:
        return self._publisher.refusing_queue

    def note_return(self) -> None:
        self._topology.counters.returned += 1
        self._publisher.counters.returned += 1

    def defer(self, message: Message) -> None:
        self._time_share.spend(1)
        if self._exchange.deleted:
            self._find_successor()
        message.stepped_ms = self._enqueuer.clock_steps.total_ms

    def _parts(self, message: Message, keys: list[str]) -> list[tuple[list[Queue], Message]]:
        self._route(message, keys)
        self._time_share.spend(len(self._queues))
        parts = split_by_further_keys(self._queues, message, keys)
        here = parts[0][0]
        if keys and any(queue.reroutes_by_own_keys() for queue in here):
            own = message.copy()
            put_bcc_keys(own, keys)
            parts[0] = (here, own)
        return parts

    def _route(self, message: Message, keys: list[str]) -> None:
        self._time_share.spend(_ROUTE_COST)
        self._routed = None
        self._queues = self._queues_for(message, keys)
        if not keys and self._topology.last_was_by_key:
            self._routed, self._generation = message.address, self._topology.generation

    def _find_successor(self) -> None:
        """Replace the deleted exchange with the one that has its name now, if there is one."""
        successor = self._topology.exchanges.get(self._exchange.name)
        if successor is None or successor.declaration.internal:
            raise NotFound(f"no exchange {self._exchange.name!r}")
        self._exchange = successor
        self._guard = self._topic_guard if routes_by_topic(successor) else None

    def _queues_for(self, message: Message, keys: list[str]) -> list[Queue]:
        if self._exchange.deleted:
            self._find_successor()
        if self._admit is not None:
            self._admit(message.address.key)
            for each in keys:
                self._admit(each)
        guard, topology, key = self._guard, self._topology, message.address.key
        if keys:
            if guard is not None:
                for each in [key, *keys]:
                    guard.check(each)
            return topology.walk(self._exchange, [key, *keys], message, None)
        if guard is None:
            return topology.route(self._exchange, key, message)
        # Only allowed keys are cached under the guard's name, so a known key costs no check.
        queues = topology.cached_route(guard.name, key)
        if queues is None:
            guard.check(key)
            queues = topology.new_route(guard.name, self._exchange, key, message)
        return queues
