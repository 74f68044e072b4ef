# parleymq: compiled
"""Messages as applications make and read them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Final, TypedDict, Unpack

from mypy_extensions import mypyc_attr

from parleymq.stacks.kit.messaging import replies
from parleymq.stacks.kit.messaging.extensions import read_fields
from parleymq.stacks.kit.messaging.features import DELIVERY_COUNT
from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.message import NATIVE, NO_PRIORITY, NOWHERE, Message, moment_after
from parleymq.stacks.model.native_format import (
    kind_of,
    pack_body,
    pack_properties,
    unpack_body,
    unpack_properties,
)
from parleymq.stacks.model.values import pack_value
from parleymq.stacks.model.view import DATA, TEXT, View

from .consumer import ConsumerCore

_TEXT_OPTIONS: Final = ("reply_to", "type", "content_type", "content_encoding", "app_id")


class SendOptions(TypedDict, total=False):
    properties: Mapping[str, Any] | None
    persistent: bool
    """True unless given."""
    priority: int | None
    """From 0 to 9. A message without one counts as 4."""
    ttl: float | None
    """Seconds until it expires."""
    delay: float | None
    """Seconds until it may be delivered."""
    message_id: Any
    correlation_id: Any
    reply_to: str | None
    """A destination."""
    type: str | None
    content_type: str | None
    content_encoding: str | None
    app_id: str | None
    timestamp: float | None
    """In seconds since the epoch."""
    fields: Mapping[str, Any] | None
    """Those that a plugin's stack has added to messages."""


_OPTION_NAMES: Final = frozenset(SendOptions.__annotations__)


class Outgoing:
    """A body with options of its own, for `send_many`. They replace that call's options."""

    def __init__(self, body: Any, **options: Unpack[SendOptions]) -> None:
        self.body = body
        self.template = Template(options)


class Template:
    """Send options, checked and packed once for any number of bodies."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        for name, value in options.items():
            if name not in _OPTION_NAMES:
                raise TypeError(
                    f"unknown option {name!r}; there are {', '.join(sorted(_OPTION_NAMES))}"
                )
            if name in _TEXT_OPTIONS and value is not None and not isinstance(value, str):
                raise TypeError(f"{name} must be text")
        self.ttl_ms = _milliseconds(options.get("ttl"), "ttl")
        self.delay_ms = _milliseconds(options.get("delay") or None, "delay")
        self._durable = bool(options.get("persistent", True))
        priority = options.get("priority")
        if priority is not None and priority not in range(10):
            raise ValueError(f"priority must be from 0 to 9, not {priority!r}")
        self._priority: int = NO_PRIORITY if priority is None else int(priority)
        fields = options.get("fields")
        self._extra = pack_value(dict(fields)) if fields else b""
        self._view = view = View()
        properties = options.get("properties")
        view.properties = None if properties is None else dict(properties)
        view.message_id = options.get("message_id")
        view.correlation_id = options.get("correlation_id")
        reply_to = options.get("reply_to")
        view.reply_to = reply_to and replies.spell(Destination.parse(reply_to))
        view.type = options.get("type")
        view.content_type = options.get("content_type")
        view.content_encoding = options.get("content_encoding")
        view.app_id = options.get("app_id")
        timestamp = options.get("timestamp")
        if not (
            timestamp is None or (isinstance(timestamp, int | float) and abs(timestamp) < 1e15)
        ):
            raise ValueError(f"timestamp must be seconds since the epoch, not {timestamp!r:.60}")
        view.timestamp_ms = None if timestamp is None else round(timestamp * 1000)
        self._packed: list[bytes | None] = [None, None, None]

    def copy_from(self, properties: bytes, priority: int) -> None:
        """For a body that is already packed, and that these properties describe."""
        self._packed[DATA], self._priority = properties, priority

    def message(self, body: Any, now_ms: int) -> Message:
        kind = kind_of(body)
        properties = self._packed[kind]
        if properties is None:
            self._view.kind = kind
            properties = self._packed[kind] = pack_properties(self._view)
        message = Message(NATIVE, properties, pack_body(kind, body), NOWHERE)
        message.durable = self._durable
        message.priority = self._priority
        message.extra = self._extra
        if self.ttl_ms:
            message.expires_at_ms = moment_after(now_ms, self.ttl_ms)
        if self.delay_ms:
            message.deliver_at_ms = moment_after(now_ms, self.delay_ms)
        return message


def resent(letter: Message) -> Outgoing:
    """A dead letter as it goes back: with its history, but not its sender's name or last reason."""
    view = unpack_properties(letter.properties)
    view.user_id = None
    if view.properties:
        view.properties.pop("x-reject-reason", None)
    outgoing = Outgoing(letter.body, persistent=letter.durable)
    outgoing.template.copy_from(pack_properties(view), letter.priority)
    return outgoing


def _milliseconds(seconds: Any, name: str) -> int:
    if seconds is None:
        return 0
    if not 0 < seconds < 1e15:
        raise ValueError(f"{name} must be a positive number of seconds, not {seconds!r}")
    return max(1, round(seconds * 1000))


@mypyc_attr(allow_interpreted_subclasses=True)
class Received:
    """A message that was received. Its body and properties are decoded when first read."""

    def __init__(self, message: Message, origin: ConsumerCore) -> None:
        self.raw = message
        self._origin = origin
        self.settled = not origin.receiver.acknowledged
        self._view: View | None = None
        properties, kind = origin.last_seen
        if message.properties != properties:
            self._view = view = unpack_properties(message.properties)
            kind = view.kind
            origin.last_seen = (message.properties, kind)
        self._kind = kind
        self._body: Any = None

    def __repr__(self) -> str:
        return f"<Message from {self.destination!r}: {repr(self.body)[:80]}>"

    @property
    def body(self) -> Any:
        """bytes, str, or the structured value that was sent."""
        if self._kind == DATA:
            return self.raw.body
        if self._body is None:
            try:
                self._body = unpack_body(self._kind, self.raw.body)
            except ValueError as error:
                sent_as = "text" if self._kind == TEXT else "a value"
                raise PreconditionFailed(f"the body was sent as {sent_as}, but: {error}") from error
        return self._body

    @property
    def properties(self) -> dict[str, Any]:
        return self._described().properties or {}

    @property
    def fields(self) -> dict[str, Any]:
        """Those that a plugin's stack has added to messages."""
        return read_fields(self._origin.conversation.stack(), self.raw.extra)

    @property
    def destination(self) -> str:
        """Where it was sent: for a topic, the key and not the pattern."""
        return str(Destination.of(self.raw.address))

    @property
    def persistent(self) -> bool:
        return self.raw.durable

    @property
    def priority(self) -> int | None:
        return None if self.raw.priority == NO_PRIORITY else self.raw.priority

    @property
    def expires_at(self) -> float | None:
        """In seconds since the epoch."""
        return self.raw.expires_at_ms / 1000 if self.raw.expires_at_ms else None

    @property
    def redelivered(self) -> bool:
        return self.raw.deliveries > 0

    @property
    def delivery_count(self) -> int:
        """1 for the first delivery."""
        self._origin.conversation.require(DELIVERY_COUNT)
        return self.raw.deliveries + 1

    @property
    def message_id(self) -> Any:
        return self._described().message_id

    @property
    def correlation_id(self) -> Any:
        return self._described().correlation_id

    @property
    def reply_to(self) -> str | None:
        """A destination, as `Session.producer` takes it."""
        reply_to = self._described().reply_to
        return reply_to and str(replies.read(reply_to))

    @property
    def type(self) -> str | None:
        return self._described().type

    @property
    def content_type(self) -> str | None:
        return self._described().content_type

    @property
    def content_encoding(self) -> str | None:
        return self._described().content_encoding

    @property
    def app_id(self) -> str | None:
        return self._described().app_id

    @property
    def user_id(self) -> str | None:
        """Set only where the sender claimed one, which the router has then checked."""
        return self._described().user_id

    @property
    def timestamp(self) -> float | None:
        timestamp_ms = self._described().timestamp_ms
        return None if timestamp_ms is None else timestamp_ms / 1000

    def _ack(self) -> None:
        if not self.settled:
            self._origin.ack(self.raw)
            self.settled = True

    def _release(self) -> None:
        self.check_unsettled()
        self._origin.release(self.raw)
        self.settled = True

    def _reject(self, reason: str) -> None:
        self.check_unsettled()
        self._origin.reject(self.raw, reason)
        self.settled = True

    def check_unsettled(self) -> None:
        if self.settled:
            raise PreconditionFailed("the message is already settled")

    def _described(self) -> View:
        if self._view is None:
            self._view = unpack_properties(self.raw.properties)
        return self._view
