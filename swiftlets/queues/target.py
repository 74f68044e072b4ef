# parleymq: compiled
"""Publishing to an exchange. The route is looked up again only when the address changes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from parleymq.stacks.model.errors import NotFound, QueueFull
from parleymq.stacks.model.message import Address, Message
from parleymq.stacks.model.port import REFUSED, Target
from parleymq.stacks.model.values import pack_value

from .blind_keys import envelope, put_blind_keys
from .exchange import Exchange
from .queue import Queue
from .switch import Sender, Switch

FURTHER_KEYS: Final = "routing.keys"
"""The field of `Message.extra` with the CC and BCC keys, in a queue that routes again."""


class Publisher:
    """What one client's targets share."""

    def __init__(self, switch: Switch, sender: Sender) -> None:
        self.switch = switch
        self.sender = sender
        self.wrote_durable = False
        self.has_exclusions = False
        """Some queue does not take this client's messages."""


class ExchangeTarget(Target):
    def __init__(
        self, publisher: Publisher, exchange: Exchange, admit: Callable[[str], None] | None
    ) -> None:
        """`admit` sees each new routing key before it is routed, and may refuse it."""
        super().__init__()
        self._publisher = publisher
        self._switch = publisher.switch
        self._exchange = exchange
        self._admit = admit
        self._routed: Address | None = None
        self._generation = 0
        self._queues: list[Queue] = []
        self._durable = False
        self._stores_all = False
        """A quorum queue is among them, and its users count on it whatever a message says."""

    def publish(self, message: Message) -> int:
        if message.address is not self._routed or self._generation != self._switch.generation:
            self._route(message, [])
        return self._send(message)

    def publish_also(self, message: Message, keys: list[str]) -> int:
        self._route(message, keys)
        onward = [queue for queue in self._queues if queue.routes_again]
        copy = message.copy()
        if keys and any(queue.reroutes_by_own_keys() for queue in self._queues):
            put_blind_keys(message, keys)
        if not keys or not onward:
            return self._send(message)
        copy.extra = pack_value(envelope(copy) | {FURTHER_KEYS: keys})
        self._queues = [queue for queue in self._queues if not queue.routes_again]
        here = self._send(message)
        self._queues, self._routed = onward, None
        there = self._send(copy)
        return REFUSED if here == REFUSED else there

    def check(self, message: Message, keys: list[str], tally: dict[object, int]) -> None:
        self._route(message, keys)
        total = tally["bytes"] = tally.get("bytes", 0) + len(message.body) + len(message.properties)
        self._publisher.sender.check_room(total)
        for queue in self._queues:
            if queue.rules.overflow != "drop-head":
                count = tally[queue] = tally.get(queue, 0) + 1
                size = tally[queue, "bytes"] = tally.get((queue, "bytes"), 0) + len(message.body)
                if queue.refuses(count, size):
                    raise QueueFull(f"queue {queue.name!r} is full")

    def _send(self, message: Message) -> int:
        if self._stores_all or (message.durable and self._durable):
            message.durable = self._publisher.wrote_durable = True
        return self._publisher.sender.send(self._queues, message)

    def _route(self, message: Message, keys: list[str]) -> None:
        self._routed = None
        queues = self._queues_for(message, keys)
        if not keys and self._switch.last_was_by_key:
            self._routed, self._generation = message.address, self._switch.generation
        if self._publisher.has_exclusions:
            queues = [queue for queue in queues if queue.excluded is not self._publisher]
        self._queues = queues
        self._durable = self._stores_all = False
        for queue in queues:
            if queue.durable:
                self._durable = True
                self._stores_all = self._stores_all or queue.rules.quorum

    def _queues_for(self, message: Message, keys: list[str]) -> list[Queue]:
        if self._exchange.deleted:
            successor = self._switch.exchanges.get(self._exchange.name)
            if successor is None or successor.declaration.internal:
                raise NotFound(f"no exchange {self._exchange.name!r}")
            self._exchange = successor
        if self._admit is not None:
            self._admit(message.address.key)
            for key in keys:
                self._admit(key)
        if keys:
            return self._switch.walk(self._exchange, [message.address.key, *keys], message, None)
        return self._switch.route(self._exchange, message.address.key, message)
