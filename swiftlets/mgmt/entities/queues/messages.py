"""Looks at a queue's messages and moves them, a slice in each turn."""

import codecs
import contextlib
from collections.abc import AsyncGenerator, Callable
from typing import Any, Final

from parleymq.stacks.mgmt.engine import hints
from parleymq.stacks.model.errors import (
    AccessRefused,
    LimitExceeded,
    NotFound,
    PreconditionFailed,
    QueueFull,
)
from parleymq.stacks.model.formats.amqp091.property_map import unpack_properties
from parleymq.stacks.model.formats.conversion import convert, describe, format_of
from parleymq.stacks.model.formats.value_forms import plain, plain_view
from parleymq.stacks.model.formats.view_fields import TEXT_FIELDS
from parleymq.stacks.model.message import (
    AMQP091,
    AMQP10,
    NATIVE,
    NO_PRIORITY,
    Message,
    address_of,
)
from parleymq.stacks.model.ports.commands import Consume
from parleymq.stacks.model.ports.consuming import UNSEEN, Consumer, Selector, Subscription
from parleymq.swiftlets.broker.names import RESERVED_PREFIX
from parleymq.swiftlets.broker.permissions import READ, WRITE
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.session import saved
from parleymq.swiftlets.mqtt.context import is_mqtt_queue
from parleymq.swiftlets.queues.consumers.subscription import Subscriptions
from parleymq.swiftlets.queues.enqueue.capacity import move_obstacle
from parleymq.swiftlets.queues.kinds.stream.queue import StreamQueue
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.store.errors import StoreError
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

from . import stream_browsing
from .move_targets import MoveTarget, move_target
from .plugin_fields import plugin_fields

_SLICE_MESSAGES: Final = 1024
_SLICE_BYTES: Final = 4 * 2**20
_ALL_COST: Final = 1 << 60
"""This cost uses up any pull's budget, and so ends the pull."""
_MAX_VIEWED: Final = 10_000
_MAX_VIEWED_BYTES: Final = 16 * 2**20
_FORM_BODY_BYTES: Final = 65536
_FORMS: Final = {"SMQP": NATIVE, "AMQP 0-9-1": AMQP091, "AMQP 1.0": AMQP10}
_SHOWN: Final = (*TEXT_FIELDS, "user_id", "properties")


def oldest_ms(queue: Queue) -> int | None:
    if not queue.ready or queue.damage:
        return None
    try:
        return queue.oldest_ms()
    except StoreError:
        return None  # `why` names the damage.


class _SliceSelector(Selector):
    """This selector matches only wanted messages that were already there when it was made.

    It ends a pull once it has examined a slice of messages.
    """

    def __init__(self, queue: Queue, wanted: Callable[[Message], bool]) -> None:
        super().__init__()
        self.examined = 0
        self._below_id = queue.resources.store.next_id()
        self._wanted = wanted

    def matches(self, message: Message) -> bool:
        self.examined += 1
        self.cost = _ALL_COST if self.examined >= _SLICE_MESSAGES else 1
        return message.id < self._below_id and self._wanted(message)


class _Cursor(Consumer):
    """A cursor takes one message at a time from a queue, without being one of its consumers."""

    def __init__(self, queue: Queue, wanted: Callable[[Message], bool], browse: bool) -> None:
        self._queue = queue
        self._selector = _SliceSelector(queue, wanted)
        self._held: list[tuple[Message, Message]] = []
        self.subscription = queue.subscribe(
            self,
            Consume(browse=browse),
            self._selector,
            Subscriptions(queue.resources, lambda _: None),
        )
        self.subscription.ignores_groups = True

    def deliver(self, message: Message, subscription: Subscription) -> None:
        self._held.append((message, message.copy()))

    async def take(
        self, count: int, between_slices: Callable[[], Any]
    ) -> AsyncGenerator[tuple[Message, Message]]:
        """Yield each message, which the caller settles, with a copy that keeps its body."""
        size, count = 0, min(count, self._queue.ready)
        try:
            while count:
                if self._selector.examined >= _SLICE_MESSAGES or size >= _SLICE_BYTES:
                    self._selector.examined = size = 0
                    await between_slices()
                if self.subscription.pull():
                    count -= 1
                    size += len(self._held[0][1].body)
                    yield self._held.pop()
                elif self._selector.examined < _SLICE_MESSAGES:
                    return
        finally:
            self.subscription.cancel()


def _ref_of(message: Message) -> str:
    """An id alone may be given again after a restart, if its message was never stored."""
    return f"{message.id}-{message.arrived_at_ms}"


def _gone(queue: Queue) -> NotFound:
    return NotFound(f"that message is no longer ready in queue {queue.name!r}")


def selection(call: Call, selector: str, ref: str = "") -> Callable[[Message], bool]:
    if ref:
        selected = selection(call, selector)
        return lambda message: _ref_of(message) == ref and selected(message)
    if not selector:
        return lambda message: True
    return call.kernel.get(BrokerSwiftlet).compile_selector(selector).matches


def _browse(
    call: Call, queue: Queue, count: int, selector: str, ref: str, start: str = "first"
) -> AsyncGenerator[tuple[Message, Message]]:
    wanted = selection(call, selector, ref)
    if isinstance(queue, StreamQueue):
        # A stream's message has its offset as its id.
        return stream_browsing.browse(queue, ref.partition("-")[0] or start, wanted, count)
    return _Cursor(queue, wanted, True).take(count, call.kernel.scheduler.next_slice)


async def view(
    call: Call,
    queue: Queue,
    count: int = 10,
    selector: str = "",
    body_bytes: int = 1024,
    ref: str = "",
    start: str = "first",
) -> list[dict[str, Any]]:
    call.require(READ, "queue", queue.name)
    if not 0 <= count <= _MAX_VIEWED or body_bytes < 0:
        raise LimitExceeded(f"count must be from 0 to {_MAX_VIEWED}, and body_bytes at least 0")
    rows, size, count = [], 0, min(count, 1) if ref else count
    async for message, copy in _browse(call, queue, count, selector, ref, start):
        size += min(len(copy.body), body_bytes) + len(copy.properties)
        if size > _MAX_VIEWED_BYTES:
            raise LimitExceeded(f"that is over {_MAX_VIEWED_BYTES} bytes; {hints.VIEW_LESS}")
        row = message_row(copy, message.deliveries, queue.resources.turn.now_ms(), body_bytes)
        rows.append(row | plugin_fields(call, copy) | {"ref": _ref_of(message)})
    if ref and not rows:
        raise _gone(queue)
    return rows


async def forms(
    call: Call, queue: Queue, position: int = 1, selector: str = "", ref: str = ""
) -> list[Any]:
    call.require(READ, "queue", queue.name)
    if not 1 <= position <= _MAX_VIEWED:
        raise LimitExceeded(f"position must be from 1 to {_MAX_VIEWED}")
    seen = 0
    async for _, copy in _browse(call, queue, position, selector, ref):
        if (seen := seen + 1) == position:
            return [
                _form(call, name, convert(copy, format), copy) for name, format in _FORMS.items()
            ]
    if ref:
        raise _gone(queue)
    raise NotFound(f"queue {queue.name!r} has no ready message at position {position}")


async def discard(call: Call, queue: Queue, ref: str) -> None:
    call.require(READ, "queue", queue.name)
    cursor, is_found = _Cursor(queue, lambda message: _ref_of(message) == ref, False), False
    async for message, _ in cursor.take(1, call.kernel.scheduler.next_slice):
        cursor.subscription.ack(message)
        is_found = True
    if not is_found:
        raise _gone(queue)


def _form(call: Call, protocol: str, message: Message, original: Message) -> dict[str, Any]:
    if message.format == AMQP091:
        fields, body = unpack_properties(message.properties), message.body
    else:
        view = format_of(message).read(message)
        flat, body = plain_view(view), plain(view.body)
        flat.properties = plain(view.properties)
        fields = {name: getattr(flat, name) for name in (*_SHOWN, "timestamp_ms")}
        fields["annotations"] = plain(view.annotations) if message.format == AMQP10 else None
        fields["durable"] = message.durable
        fields["priority"] = None if message.priority == NO_PRIORITY else message.priority
    if message.format == NATIVE:
        fields |= plugin_fields(call, original)
    return {
        "protocol": protocol,
        "converted": message.format != original.format,
        "fields": {name: value for name, value in fields.items() if value is not None},
        "kind": {bytes: "bytes", str: "text"}.get(type(body), "value"),
        "bytes": len(message.body),
        "body": _truncated(body, len(message.body), _FORM_BODY_BYTES),
    }


def _truncated(body: Any, size: int, most: int) -> Any:
    if size <= most:
        return body
    if not isinstance(body, bytes):
        return (body if isinstance(body, str) else repr(body))[:most]
    try:
        # Text is cut between two characters, or tools would take it for binary.
        return codecs.getincrementaldecoder("utf-8")().decode(body[:most]).encode()
    except UnicodeDecodeError:
        return body[:most]


def message_row(message: Message, deliveries: int, now_ms: int, body_bytes: int) -> dict[str, Any]:
    view, size = format_of(message).read(message), len(message.body)
    body, flat = plain(view.body), plain_view(view)
    flat.properties = plain(view.properties)
    return {
        "age_ms": max(0, now_ms - message.arrived_at_ms),
        "exchange": message.address.exchange,
        "key": message.address.key,
        "persistent": message.durable,
        "priority": None if message.priority == NO_PRIORITY else message.priority,
        "deliveries": deliveries,
        **{name: getattr(flat, name) for name in _SHOWN if getattr(flat, name) is not None},
        "bytes": size,
        "body": _truncated(body, size, body_bytes),
    }


async def move(
    call: Call, queue: Queue, to: str, count: int | None = None, selector: str = "", ref: str = ""
) -> dict[str, int]:
    target = move_target(call, to)
    if target.queue is queue:
        raise PreconditionFailed(f"they are already in queue {to!r}; name another")
    wanted, count = selection(call, selector, ref), 1 if ref else count
    moved = await _move_messages(call, queue, wanted, lambda _: target, count, True)
    if ref and not moved:
        raise _gone(queue)
    return {"moved": moved}


async def requeue(
    call: Call, queue: Queue, count: int | None = None, selector: str = "", ref: str = ""
) -> dict[str, int]:
    selected, count = selection(call, selector, ref), 1 if ref else count

    def wanted(message: Message) -> bool:
        return selected(message) and _origin(call, message) is not None

    moved = await _move_messages(call, queue, wanted, lambda message: _origin(call, message), count)
    if ref and not moved:
        raise NotFound(f"{_gone(queue)}, or cannot go back to the queue in which it died")
    return {"requeued": moved, "left": queue.ready}


def _origin(call: Call, message: Message) -> MoveTarget | None:
    """Return the queue and address at which a dead letter last died, if it may go back there.

    A publisher can forge `x-death`, so the header is checked.
    """
    match (describe(message).properties or {}).get("x-death"):
        case [{"queue": str(name), "exchange": str(exchange), "routing-keys": [str(key), *_]}, *_]:
            queue = call.host.queues.get(name)
            if queue is None:
                return None
            subscribes = queue.metadata.subscription or (queue.durable and is_mqtt_queue(queue))
            if subscribes or not name.startswith(RESERVED_PREFIX):
                with contextlib.suppress(AccessRefused, LimitExceeded):
                    call.require(WRITE, "queue", name)
                    return MoveTarget(queue, address_of(exchange, key))
    return None


async def _move_messages(
    call: Call,
    source: Queue,
    wanted: Callable[[Message], bool],
    route: Callable[[Message], MoveTarget | None],
    count: int | None,
    keeps_stored: bool = False,
) -> int:
    """Move messages, and return how many. Each leaves and enters a queue in the same commit."""
    call.require(READ, "queue", source.name)
    if count is not None and count < 0:
        raise PreconditionFailed("count must be at least 0")
    space, enqueuer = call.kernel.get(StoreSwiftlet).space, call.host.shared.enqueuer
    holds = call.kernel.get(QueuesSwiftlet).expiry_holds
    cursor, moved = _Cursor(source, wanted, False), 0
    most = source.ready if count is None else min(count, source.ready)

    async def between_slices() -> None:
        call.progress("moving", moved, most, "messages")
        await saved(call.kernel)

    async for message, copy in cursor.take(most, between_slices):
        target, must_be_stored = None, keeps_stored and source.stores(copy)
        if found := route(copy):
            found.prepare(copy, must_be_stored)
            target = found.queue
        problem = (
            "the disk is nearly full" if space.short else _obstacle(target, copy, must_be_stored)
        )
        if problem or target is None:
            cursor.subscription.release(message, UNSEEN)
            raise QueueFull(f"stopped after {moved} messages: {problem}")
        holds.hold(target)
        enqueuer.move(target, copy)
        cursor.subscription.ack(message)
        moved += 1
    return moved


def _obstacle(target: Queue | None, message: Message, must_be_stored: bool) -> str:
    if target is None or target.deleted:
        return "their queue was deleted"
    return move_obstacle(target, message, must_be_stored)
