"""Converts between STOMP's frames and the router's messages."""

import contextlib

from parleymq.plugin import Message, PreconditionFailed
from parleymq.plugin.foreign import TEXT, Destination, Target, View, compose, flatten, moment_after

from .frames import StompFrame

_QUEUE, _TOPIC = "/queue/", "/topic/"
_FIELDS = {"content-type": "content_type", "correlation-id": "correlation_id", "type": "type"}
_RESERVED = {
    *_FIELDS,
    *("destination", "content-length", "receipt", "transaction", "reply-to", "persistent"),
    *("priority", "expiration", "message-id", "subscription", "ack", "redelivered"),
}


def destination_of(text: str) -> Destination:
    for prefix, native in ((_QUEUE, "queue:"), (_TOPIC, "topic:")):
        if text.startswith(prefix):
            return Destination.parse(native + text.removeprefix(prefix))
    raise PreconditionFailed(f"{text[:100]!r} is neither /queue/NAME nor /topic/KEY")


def message_of(frame: StompFrame, target: Target, now_ms: int) -> Message:
    headers, view = frame.headers, View()
    view.body = frame.body
    if "content-length" not in headers or headers.get("content-type", "").startswith("text/"):
        with contextlib.suppress(UnicodeDecodeError):
            view.body, view.kind = frame.body.decode(), TEXT
    view.properties = {name: v for name, v in headers.items() if name not in _RESERVED} or None
    for header, field in _FIELDS.items():
        setattr(view, field, headers.get(header))
    if "reply-to" in headers:
        view.reply_to = headers["reply-to"].removeprefix(_QUEUE)
    message = compose(view, target)
    message.durable = headers.get("persistent") != "false"
    if "priority" in headers:
        message.priority = min(frame.number("priority"), 9)
    if "expiration" in headers:
        message.expires_at_ms = moment_after(now_ms, frame.number("expiration"))
    return message


def frame_of(message: Message, own_headers: dict[str, str]) -> StompFrame:
    view, origin = flatten(message), Destination.of(message.address)
    values = {name: v for name, v in (view.properties or {}).items() if name not in _RESERVED}
    values |= {header: getattr(view, field) for header, field in _FIELDS.items()}
    values |= {
        "destination": (_TOPIC if origin.topic else _QUEUE) + origin.name,
        "reply-to": view.reply_to and _QUEUE + view.reply_to,
        "persistent": message.durable,
        "redelivered": message.deliveries > 0,
        "priority": message.priority if message.priority >= 0 else None,
    }
    headers = {str(name): _text(value) for name, value in values.items() if value is not None}
    return StompFrame("MESSAGE", own_headers | headers, view.body)


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(value).lower() if isinstance(value, bool) else str(value)
