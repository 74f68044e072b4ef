# parleymq: compiled
"""One connection's SEND frames. Headers that are the same as the last ones are not read again."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.kit.transaction import Transaction
from parleymq.stacks.model.errors import (
    LimitExceeded,
    NotFound,
    PreconditionFailed,
    QueueFull,
    ResourceLocked,
)
from parleymq.stacks.model.message import address_of
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.ports.publishing import REFUSED, UNROUTABLE
from parleymq.stacks.model.ports.wire import Wire

from . import queues
from .destinations import ROUTERS_PREFIX, Kind, StompDestination, parse, reply_to_property
from .frames import Frame
from .headers import Properties
from .subscribers import Subscribers

_MAX_ROUTES: Final = 256
_TEMPORARY: Final[str] = Kind.TEMPORARY_QUEUE.value
_REPLY: Final[str] = Kind.REPLY_QUEUE.value


class _Route:
    """A destination that the client may send to."""

    def __init__(self, client: Client, destination: StompDestination) -> None:
        kind, name = destination.kind, destination.name
        if kind is Kind.TEMPORARY_QUEUE:
            raise PreconditionFailed("a /temp-queue/ is only for reply-to; reply to what arrives")
        self.destination: Final = destination
        self.needs_queue: Final = kind is Kind.EXISTING_QUEUE
        is_routers = kind is Kind.REPLY_QUEUE and name.startswith(ROUTERS_PREFIX)
        if kind is Kind.QUEUE or kind is Kind.TOPIC or is_routers:
            self.target = client.producer(destination.native())
            self.address = self.target.address
        elif kind is Kind.EXCHANGE:
            self.target, self.address = client.target(name), address_of(name, destination.key)
        else:
            self.target, self.address = client.target(""), address_of("", name)


class Publishing:
    def __init__(
        self, wire: Wire, client: Client, subscribers: Subscribers, max_bytes: int
    ) -> None:
        self._wire: Final = wire
        self._client: Final = client
        self._subscribers: Final = subscribers
        self._max_bytes: Final = max_bytes
        self._routes: Final[dict[str, _Route]] = {}
        self._headers: dict[str, str] = {}
        self._properties: Properties | None = None
        self._describes_queue = False

    def send(self, frame: Frame, transaction: Transaction | None, has_receipt: bool) -> None:
        destination = frame.require("destination")
        try:
            self._send(frame, destination, transaction, has_receipt)
        except NotFound:
            # A responder must not lose its connection because a requester has left.
            if not destination.startswith(_REPLY):
                raise

    def _send(
        self, frame: Frame, destination: str, transaction: Transaction | None, has_receipt: bool
    ) -> None:
        properties = self._properties_of(frame)
        if len(frame.body) + len(properties.packed) > self._max_bytes:
            raise LimitExceeded(f"a message is limited to {self._max_bytes} bytes")
        route = self._route(frame, destination)
        now_ms = self._wire.now_ms() if properties.expires else 0
        message = properties.message(frame.body, route.address, now_ms)
        if transaction is not None:
            if route.needs_queue:
                self._check_exists(route)
            transaction.publish(route.target, message, [])
            return
        outcome = route.target.publish(message)
        if outcome == REFUSED:
            raise QueueFull(f"a queue of {destination} is full")
        if outcome == UNROUTABLE and route.needs_queue and has_receipt:
            self._check_exists(route)

    def _properties_of(self, frame: Frame) -> Properties:
        headers, properties = frame.headers, self._properties
        headers.pop("content-length", None)
        headers.pop("receipt", None)
        if properties is not None and headers == self._headers:
            return properties
        if "user-id" in headers:
            self._client.check_user_id(headers["user-id"])
        reply_to = headers.get("reply-to")
        if reply_to is not None and reply_to.startswith(_TEMPORARY):
            reply_to = self._subscribers.temporary_queue(reply_to)
        elif reply_to is not None:
            reply_to = reply_to_property(reply_to)
        properties = self._properties = Properties(frame, reply_to)
        self._headers, self._describes_queue = headers, queues.describes_queue(frame)
        return properties

    def _route(self, frame: Frame, text: str) -> _Route:
        route = self._routes.get(text)
        if route is not None and not (self._describes_queue and self._is_deleted(route)):
            return route
        destination = parse(text)
        if self._describes_queue and destination.kind is Kind.QUEUE:
            queues.declare_shared(self._client, frame, destination)
        if len(self._routes) >= _MAX_ROUTES:
            self._routes.clear()
        route = self._routes[text] = _Route(self._client, destination)
        return route

    def _is_deleted(self, route: _Route) -> bool:
        """A queue that has gone must come back with what the headers say, not as a plain one."""
        return route.destination.kind is Kind.QUEUE and not self._has_queue(route.address.key)

    def _check_exists(self, route: _Route) -> None:
        if not self._has_queue(route.address.key):
            raise NotFound(f"no queue {route.address.key!r}; only /queue/NAME creates one")

    def _has_queue(self, name: str) -> bool:
        try:
            self._client.inspect_queue(name)
        except NotFound:
            return False
        except ResourceLocked:
            return True
        return True
