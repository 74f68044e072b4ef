"""The ends of a shovel that are in this router."""

import functools
import itertools
from typing import Any

from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.errors import ParleyError, QueueFull
from parleymq.stacks.model.message import Message, address_of
from parleymq.stacks.model.ports.commands import Consume, QueueStatus
from parleymq.stacks.model.ports.consuming import UNSEEN, Consumer, Subscription
from parleymq.stacks.model.ports.publishing import REFUSED
from parleymq.swiftlets.auth.principal import Principal
from parleymq.swiftlets.auth.users import ADMINISTRATOR, IMPERSONATOR, User
from parleymq.swiftlets.broker.client import BrokerClient
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

from .definition import Definition
from .ends import EndEvents, ShovelEnd


def _client(
    kernel: Kernel, definition: Definition, end: ShovelEnd, events: EndEvents
) -> BrokerClient:
    """Open a client with every right, since only an administrator can make a shovel."""
    user = User(name=f"shovel {definition.name}", verifier=None, tags=(ADMINISTRATOR, IMPERSONATOR))
    host = kernel.get(QueuesSwiftlet).host(definition.vhost)
    return kernel.get(BrokerSwiftlet).open_client(
        host, Principal(user), functools.partial(events.failed, end)
    )


def _ensure_queue(client: BrokerClient, name: str) -> Queue:
    if name not in client.host.queues:
        client.producer(Destination(name))
    return client.host.queue(name)


class LocalSource(Consumer):
    def __init__(self, kernel: Kernel, definition: Definition, events: EndEvents) -> None:
        self.is_open = True
        self._events = events
        self._held = False
        self._unsettled: dict[Message, None] = {}
        self._client = client = _client(kernel, definition, self, events)
        options = Consume(name=client.user, prefetch=definition.prefetch, timeout_ms=0)
        try:
            self._queue = _ensure_queue(client, definition.source_queue)
            self._subscription = client.subscribe(self._queue.name, self, options)
        except ParleyError:
            client.close()
            raise
        self._subscription.wake()

    def wants(self) -> bool:
        return not self._held

    def deliver(self, message: Message, subscription: Subscription) -> None:
        self._unsettled[message] = None
        self._events.delivered(message, message)

    def cancelled(self, error: ParleyError) -> None:
        self._events.failed(self, error)

    def ack(self, receipt: Any) -> None:
        del self._unsettled[receipt]
        self._subscription.ack(receipt)

    def throttle(self, hold: bool) -> None:
        self._held = hold
        self._subscription.wake()

    def limit(self, room: int) -> None:
        """A local source needs no limit, since what it gives back counts as never delivered."""

    def inspect(self) -> None:
        queue = self._queue
        self._events.inspected(
            QueueStatus(queue.name, queue.ready, len(queue.consumers.subscriptions))
        )

    def close(self) -> None:
        self.is_open = False
        self._subscription.cancel()
        while self._unsettled:
            # An outage elsewhere must not use up a message's deliveries.
            self._subscription.release(self._unsettled.popitem()[0], UNSEEN)
        self._client.close()


class LocalDestination:
    def __init__(self, kernel: Kernel, definition: Definition, events: EndEvents) -> None:
        self.is_open = True
        self._definition = definition
        self._events = events
        self._space = kernel.get(StoreSwiftlet).space
        self._client = client = _client(kernel, definition, self, events)
        if definition.lossless:
            client.publisher.forbid_eviction()
        self._published = 0
        self._unflushed: list[bool] = []
        key = definition.destination_queue or definition.destination_key
        self._address = address_of(definition.destination_exchange, key)
        try:
            self._target = client.target(definition.destination_exchange)
            if definition.destination_queue:
                _ensure_queue(client, definition.destination_queue)
        except ParleyError:
            client.close()
            raise

    def can_publish(self) -> bool:
        return not self._space.reason

    def publish(self, message: Message) -> int:
        # The router keeps the object, and a refused message is published again.
        message = message.copy()
        name = self._definition.destination_queue
        self._unflushed.append(self._put(name, message) if name else self._route(message))
        self._published += 1
        return self._published

    def flush(self) -> None:
        outcomes, self._unflushed = self._unflushed, []
        if not outcomes:
            return
        confirm = functools.partial(self._confirm, self._published - len(outcomes) + 1, outcomes)
        if self._definition.source_url:
            self._client.when_safe(confirm)
        else:
            # The acknowledgements are then in the same commit.
            confirm()

    def close(self) -> None:
        self.is_open = False
        self._client.close()

    def _put(self, name: str, message: Message) -> bool:
        queues, publisher = [_ensure_queue(self._client, name)], self._client.publisher
        if publisher.enqueuer.full_queue(queues, message, publisher) is not None:
            return False
        if not self._definition.keep_routing:
            message.address = self._address
        return publisher.enqueuer.send(queues, message, publisher) != REFUSED

    def _route(self, message: Message) -> bool:
        if not self._definition.destination_key and message.address.key != self._address.key:
            self._address = address_of(self._address.exchange, message.address.key)
        message.address = self._address
        try:
            # If one queue refused it after another took it, each retry would give that one a copy.
            self._target.check(message, [], {})
        except QueueFull:
            return False
        return self._target.publish(message) != REFUSED

    def _confirm(self, first: int, outcomes: list[bool]) -> None:
        for accepted, run in itertools.groupby(outcomes):
            end = first + len(list(run))
            if self.is_open:
                self._events.confirmed(first, end - 1, accepted)
            first = end
