# parleymq: compiled
"""Finds the queues for a message."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.swiftlets.queues.counters import HostCounters
from parleymq.swiftlets.queues.queue import Queue

from .delay_header import delay_ms
from .exchange import Exchange

_MAX_CACHE_WEIGHT: Final = 512 * 1024
_ENTRY_WEIGHT: Final = 16


class Topology:
    """A virtual host's queues and exchanges by name, and the routes through them."""

    def __init__(self) -> None:
        self.queues: dict[str, Queue] = {}
        self.exchanges: dict[str, Exchange] = {}
        self.counters: Final = HostCounters()
        self.generation = 0
        """This number grows whenever a route may have changed."""
        self.last_was_by_key = True
        """Whether the last route holds for any message with that key."""
        self._cache: dict[object, dict[str, list[Queue]]] = {}
        self._cache_weight = 0

    def changed(self) -> None:
        self.generation += 1
        self._cache = {}
        self._cache_weight = 0

    def route(self, exchange: Exchange, key: str, message: Message) -> list[Queue]:
        """Return each matching queue once. The list is shared: do not change it."""
        self.last_was_by_key = True
        if not exchange.name:
            return self._named(key)
        queues = self.cached_route(exchange, key)
        return self.new_route(exchange, exchange, key, message) if queues is None else queues

    def cached_route(self, owner: object, key: str) -> list[Queue] | None:
        """The owner is an exchange, or stands for those keys of one that have passed a check."""
        self.last_was_by_key = True
        routes = self._cache.get(owner)
        return None if routes is None else routes.get(key)

    def new_route(
        self, owner: object, exchange: Exchange, key: str, message: Message
    ) -> list[Queue]:
        """Route, after `cached_route` has found nothing, and cache the result for the owner."""
        queues = self.walk(exchange, [key], message, None)
        if self.last_was_by_key:
            if self._cache_weight > _MAX_CACHE_WEIGHT:
                self._cache, self._cache_weight = {}, 0
            self._cache_weight += _ENTRY_WEIGHT + len(queues)
            self._cache.setdefault(owner, {})[key] = queues
        return queues

    def walk(
        self, start: Exchange, keys: list[str], message: Message, waited_at: Exchange | None
    ) -> list[Queue]:
        """Route without the cache. `waited_at` has delayed the message, and does not again."""
        queues: dict[Queue, None] = {}
        delay_queues: list[Queue] = []
        exchanges, seen = [start], {start}
        for exchange in exchanges:
            if exchange.deleted:
                continue
            if not exchange.name:
                queues.update({queue: None for key in keys for queue in self._named(key)})
            if exchange.delay_queue is not None:
                self.last_was_by_key = False
            if exchange.delay_queue is not None and exchange is not waited_at and delay_ms(message):
                delay_queues.append(exchange.delay_queue)
                continue
            matched = False
            for key in keys:
                for binding in exchange.match(key, message):
                    matched = True
                    if binding.queue is not None:
                        # The bindings of a deleted queue may outlast it by some turns.
                        if not binding.queue.deleted:
                            queues[binding.queue] = None
                    elif binding.exchange is not None and binding.exchange not in seen:
                        seen.add(binding.exchange)
                        exchanges.append(binding.exchange)
            if not exchange.by_key_alone:
                self.last_was_by_key = False
            if not matched and exchange.alternate is not None:
                alternate = self.exchanges.get(exchange.alternate)
                if alternate is not None and alternate not in seen:
                    seen.add(alternate)
                    exchanges.append(alternate)
        # Delay queues come last because they take new ids, and the store needs ids in order.
        return [*queues, *delay_queues]

    def _named(self, name: str) -> list[Queue]:
        """A topic backlog is left out, or a client could publish elsewhere without the right to."""
        queue = self.queues.get(name)
        return [] if queue is None or queue.routes_again else [queue]
