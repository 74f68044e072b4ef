"""The ends of a shovel that are in this router."""

import functools
import itertools
from typing import Any

import attrs

from parleymq.stacks.model import stream_options
from parleymq.stacks.model.destination import QUEUE_PREFIX, Destination
from parleymq.stacks.model.errors import NotFound, ParleyError, QueueFull
from parleymq.stacks.model.message import Message, address_of
from parleymq.stacks.model.ports.commands import Bind, Consume, DeclareQueue, QueueStatus
from parleymq.stacks.model.ports.consuming import UNSEEN, Consumer, Subscription
from parleymq.stacks.model.ports.publishing import REFUSED, Target
from parleymq.stacks.model.stream_options import StreamOptions
from parleymq.swiftlets.auth.principal import Principal
from parleymq.swiftlets.auth.swiftlet import AuthSwiftlet
from parleymq.swiftlets.auth.user_principals import principal_for
from parleymq.swiftlets.auth.users import ADMINISTRATOR, IMPERSONATOR, User
from parleymq.swiftlets.broker.client import BrokerClient
from parleymq.swiftlets.broker.names import DEFAULT_EXCHANGE_NAME
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.queues.kinds.stream.queue import StreamQueue
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

from .definition import Definition
from .ends import EndEvents, ShovelEnd


def _client(
    kernel: Kernel, definition: Definition, side: str, end: ShovelEnd, events: EndEvents
) -> BrokerClient:
    """Unless a user is named, the client has every right: only an administrator makes a shovel."""
    if name := getattr(definition, f"{side}_user"):
        users = kernel.get(AuthSwiftlet).users
        principal = principal_for(users.find(name, loopback=True) or users.named(name), users)
    else:
        tags = (ADMINISTRATOR, IMPERSONATOR)
        principal = Principal(User(name=f"shovel {definition.name}", verifier=None, tags=tags))
    host = kernel.get(QueuesSwiftlet).host(getattr(definition, f"{side}_vhost") or definition.vhost)
    return kernel.get(BrokerSwiftlet).open_client(
        host, principal, functools.partial(events.failed, end)
    )


def _ensure_queue(client: BrokerClient, definition: Definition, side: str) -> Queue:
    name = getattr(definition, f"{side}_queue")
    if name not in client.host.queues and definition.may_declare(side):
        if arguments := getattr(definition, f"{side}_queue_arguments"):
            client.declare_queue(DeclareQueue(name=name, arguments=arguments))
        else:
            client.producer(Destination(name))
    return client.host.queue(name)


def _elsewhere(client: BrokerClient, definition: Definition) -> Target | None:
    """Return the target for `QUEUE@ROUTER`, unless this router has a queue of that very name."""
    name = definition.destination_queue
    if "@" not in name or name in client.host.queues or definition.lossless:
        return None
    try:
        destination = Destination.parse(f"{QUEUE_PREFIX}{name}")
    except ParleyError:
        return None
    if not destination.router or definition.keep_routing:
        return None
    try:
        return client.producer(destination)
    except NotFound:
        if definition.parameter:
            return None  # In RabbitMQ's words, every name is literal.
        advice = f"if {name!r} is a queue of this router, create it"
        raise NotFound(f"no router {destination.router!r} is known; {advice}") from None


def _bound_queue(client: BrokerClient, exchange: str, key: str) -> Queue:
    name = client.declare_queue(DeclareQueue(durable=False, exclusive=True)).name
    client.bind(Bind(source=exchange, destination=name, key=key))
    return client.host.queue(name)


def _reader_name(definition: Definition) -> str:
    return f"shovel {definition.name}"


def local_source(kernel: Kernel, definition: Definition) -> Queue | None:
    host = kernel.get(QueuesSwiftlet).hosts.get(definition.source_vhost or definition.vhost)
    if host is None or definition.source_url:
        return None
    return host.queues.get(definition.source_queue)


def forget_offset(kernel: Kernel, definition: Definition) -> None:
    """Delete what a shovel has stored in a stream of this router."""
    if isinstance(source := local_source(kernel, definition), StreamQueue):
        source.log.offsets.remove(_reader_name(definition))


def _stream_options(client: BrokerClient, definition: Definition) -> StreamOptions | None:
    """A shovel reads a stream under its own name, and so resumes where it was."""
    arguments, name = definition.consumer_arguments, _reader_name(definition)
    is_asked = any(each in arguments for each in stream_options.ARGUMENTS)
    if not is_asked and not client.is_stream(definition.source_queue):
        return None
    return attrs.evolve(stream_options.from_arguments(arguments, name), name=name)


class LocalSource(Consumer):
    def __init__(self, kernel: Kernel, definition: Definition, events: EndEvents) -> None:
        self.is_open = True
        self._events = events
        self._held = False
        self._unsettled: dict[Message, None] = {}
        self._client = client = _client(kernel, definition, "source", self, events)
        priority = definition.consumer_arguments.get("x-priority", 0)
        options = Consume(
            name=definition.consumer_name or _reader_name(definition),
            prefetch=definition.prefetch,
            timeout_ms=0,
            priority=priority,
        )
        try:
            if definition.source_exchange:
                self._queue = _bound_queue(
                    client, definition.source_exchange, definition.source_key
                )
            else:
                self._queue = _ensure_queue(client, definition, "source")
            options = attrs.evolve(options, stream=_stream_options(client, definition))
            self._subscription = client.subscribe(self._queue.name, self, options)
            if definition.delete_after:
                self.inspect()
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
        queue, subscription = self._queue, self._subscription
        left = queue.ready if subscription.options.stream is None else subscription.waiting()
        self._events.inspected(QueueStatus(queue.name, left, len(queue.consumers.subscriptions)))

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
        self._client = client = _client(kernel, definition, "destination", self, events)
        if definition.lossless:
            client.publisher.forbid_eviction()
        self._published = 0
        self._unflushed: list[bool] = []
        key = definition.destination_queue or definition.destination_key
        exchange = definition.destination_exchange
        self._address = address_of("" if exchange == DEFAULT_EXCHANGE_NAME else exchange, key)
        try:
            elsewhere = _elsewhere(client, definition)
            self._is_to_own_queue = bool(definition.destination_queue) and elsewhere is None
            self._target = elsewhere or client.target(self._address.exchange)
            if elsewhere is not None and elsewhere.address is not None:
                self._address = elsewhere.address
            if self._is_to_own_queue:
                client.permissions.require_queue_write(definition.destination_queue)
                _ensure_queue(client, definition, "destination")
        except ParleyError:
            client.close()
            raise

    def can_publish(self) -> bool:
        return not self._space.reason

    def publish(self, message: Message) -> int:
        # The router keeps the object, and a refused message is published again.
        message = message.copy()
        self._unflushed.append(
            self._put(message) if self._is_to_own_queue else self._route(message)
        )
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

    def _put(self, message: Message) -> bool:
        client, definition = self._client, self._definition
        queue = client.host.queues.get(definition.destination_queue)
        queues = [queue or _ensure_queue(client, definition, "destination")]
        publisher = client.publisher
        if publisher.enqueuer.full_queue(queues, message, publisher) is not None:
            return False
        if not self._definition.keep_routing:
            message.address = self._address
        return publisher.enqueuer.send(queues, message, publisher) != REFUSED

    def _route(self, message: Message) -> bool:
        definition, own, last = self._definition, message.address, self._address
        exchange = own.exchange if definition.keep_exchange else last.exchange
        has_key = definition.destination_queue or definition.destination_key or definition.empty_key
        key = last.key if has_key else own.key
        if exchange != last.exchange:
            self._target = self._client.target(exchange)
        if exchange != last.exchange or key != last.key:
            self._address = address_of(exchange, key)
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
