# parleymq: compiled
"""Messages as applications send them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Final, TypedDict, Unpack

from parleymq.stacks.model import replies
from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.formats.native.format import (
    kind_of,
    pack_body,
    pack_properties,
    unpack_properties,
)
from parleymq.stacks.model.formats.view import DATA, View
from parleymq.stacks.model.message import NATIVE, NO_PRIORITY, NOWHERE, Message, moment_after
from parleymq.stacks.model.values import pack_value

_TEXT_OPTIONS: Final = ("reply_to", "type", "content_type", "content_encoding", "app_id")


class SendOptions(TypedDict, total=False):
    properties: Mapping[str, Any] | None
    persistent: bool
    """Whether the message survives a restart. The default is True."""
    priority: int | None
    """From 0 to 9. A message without one counts as 4."""
    ttl: float | None
    """Seconds until it expires."""
    delay: float | None
    """Seconds until it may be delivered."""
    message_id: Any
    correlation_id: Any
    reply_to: str | None
    """The destination to which replies should go."""
    type: str | None
    content_type: str | None
    content_encoding: str | None
    app_id: str | None
    timestamp: float | None
    """The message's timestamp, in seconds since the epoch."""
    fields: Mapping[str, Any] | None
    """Values for the message fields that a plugin's stack has added."""


_OPTION_NAMES: Final = frozenset(SendOptions.__annotations__)


class Outgoing:
    """A body with options of its own, for `send_many`. They replace that call's options."""

    def __init__(self, body: Any, **options: Unpack[SendOptions]) -> None:
        self.body = body
        self.options: Mapping[str, Any] = options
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
        self._durable = truth(options.get("persistent"), "persistent", True)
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
        """Use these packed properties as they are, for a body that is already packed."""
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


def resent(letter: Message, fields: Mapping[str, Any]) -> Outgoing:
    """Prepare a dead letter for its old queue: keep its history, drop user id and reject reason."""
    view = unpack_properties(letter.properties)
    view.user_id = None
    if view.properties:
        view.properties.pop("x-reject-reason", None)
    outgoing = Outgoing(letter.body, persistent=letter.durable, fields=fields)
    outgoing.template.copy_from(pack_properties(view), letter.priority)
    return outgoing


def truth(value: Any, name: str, default: bool) -> bool:
    """Check a boolean option. Text such as "false" is refused, and None gives the default."""
    if value is None:
        return default
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r:.60}")
    return bool(value)


def _milliseconds(seconds: Any, name: str) -> int:
    if seconds is None:
        return 0
    if not 0 < seconds < 1e15:
        raise ValueError(f"{name} must be a positive number of seconds, not {seconds!r}")
    return max(1, round(seconds * 1000))
