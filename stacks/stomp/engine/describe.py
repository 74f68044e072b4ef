"""Describes frames for the trace viewer. A subscription is a link, and prefetch is credit."""

import re
from typing import Final

import attrs

from parleymq.stacks.model.errors import LimitExceeded, ProtocolError
from parleymq.stacks.model.ports.description import (
    DeliveryRange,
    Describer,
    Description,
    Span,
    mask,
    shown,
)

from .dialect import Dialect
from .frames import HEAD_END, LINE_ENDS, MAX_HEAD_BYTES, NO_LENGTH, Frame, HeaderCodec

_COMMANDS: Final = (
    rb"(?:CONNECT(?:ED)?|STOMP|SEND|(?:UN)?SUBSCRIBE|N?ACK|BEGIN|COMMIT|ABORT|DISCONNECT"
    rb"|MESSAGE|RECEIPT|ERROR)\r?\n"
)
_COMMAND: Final = re.compile(_COMMANDS)
_COMMAND_BYTES: Final = len("UNSUBSCRIBE\r\n")
_MAX_TRACKED: Final = 1 << 16


@attrs.define(eq=False)
class _Subscription:
    label: str
    mode: str
    prefetch: int
    delivered: int = 0
    unacknowledged: dict[int, str] = attrs.field(factory=dict)

    def credit(self) -> int | None:
        return self.prefetch - len(self.unacknowledged) if self.prefetch else None


class StompDescriber(Describer):
    landmark = re.compile(rb"(?<![^\0\n])" + _COMMANDS)

    def __init__(self, dialect: Dialect) -> None:
        self._codec = HeaderCodec(dialect)
        self._subscriptions: dict[str, _Subscription] = {}
        self._deliveries: dict[str, tuple[_Subscription, int]] = {}

    def measure(self, data: bytes, position: int) -> int:
        if (heartbeats := LINE_ENDS.match(data, position)) and heartbeats.end() > position:
            return heartbeats.end() - position
        if not _COMMAND.match(data, position) and len(data) - position >= _COMMAND_BYTES:
            raise ProtocolError("a frame must begin with one of STOMP's commands")
        found = HEAD_END.search(data, position, position + MAX_HEAD_BYTES)
        if found is None:
            if len(data) - position >= MAX_HEAD_BYTES:
                raise LimitExceeded(f"a frame's headers are limited to {MAX_HEAD_BYTES} bytes")
            return 0
        frame = self._codec.read(data[position : found.start()])
        length = frame.number("content-length", NO_LENGTH)
        end = data.find(b"\0", found.end()) if length == NO_LENGTH else found.end() + length
        # RabbitMQ ends each frame with a line end, which is no heartbeat.
        return 0 if end < 0 else end - position + (2 if data.startswith(b"\0\n", end) else 1)

    def describe(self, frame: bytes, up: bool) -> Description:
        if not frame.strip(b"\r\n"):
            return Description("heartbeat", {}, frame)
        found, end = HEAD_END.search(frame), len(frame.removesuffix(b"\n")) - 1
        if (
            found is None
            or not _COMMAND.match(frame)
            or frame[end]
            or b"\0" in frame[: found.end()]
        ):
            raise ProtocolError("a frame lacks its command, its empty line or its zero byte")
        head = frame[: found.start()]
        read = self._codec.read(head)
        fields = dict(read.headers)
        mask(b"", fields, ("passcode",))
        secret = {name for name, value in fields.items() if value != read.headers[name]}
        data = self._starred(head, secret) + frame[len(head) :] if secret else frame
        description = Description(read.command, shown(fields), data)
        if body := frame[found.end() : end]:
            description.fields["body"] = shown(body)
        self._track(read, description)
        return description

    def spans(self, frame: bytes) -> list[Span]:
        found = HEAD_END.search(frame) if frame.strip(b"\r\n") else None
        if found is None:
            return []
        spans, start = [], 0
        for line in frame[: found.start()].split(b"\n"):
            label = line.partition(b":")[0].decode() if start else "command"
            spans.append(Span(start, start + len(line), label))
            start += len(line) + 1
        end = len(frame.removesuffix(b"\n")) - 1
        body = [Span(found.end(), end, "body")] if end > found.end() else []
        return [*spans, *body, Span(end, len(frame), "end of frame")]

    def _starred(self, head: bytes, names: set[str]) -> bytes:
        """A value's bytes differ from its text if it has escapes, so the line is found by name."""
        command, *lines = head.split(b"\n")
        for index, line in enumerate(lines):
            if names & self._codec.read(command + b"\n" + line).headers.keys():
                name, colon, value = line.partition(b":")
                lines[index] = name + colon + b"*" * len(value)
        return b"\n".join([command, *lines])

    def _track(self, frame: Frame, description: Description) -> None:
        command, headers = frame.command, frame.headers
        id = headers.get("id") or headers.get("destination", "")
        subscription = None
        if command == "SUBSCRIBE" and len(self._subscriptions) < _MAX_TRACKED:
            mode, prefetch = headers.get("ack", "auto"), frame.number("prefetch-count", 0)
            subscription = _Subscription(f"subscription {shown(id)}", mode, prefetch)
            self._subscriptions[id] = subscription
        elif command == "UNSUBSCRIBE":
            subscription = self._subscriptions.pop(id, None)
            description.credit_waived = True
        elif command == "MESSAGE":
            subscription = self._delivered(frame, description)
        elif command in ("ACK", "NACK"):
            subscription = self._settled(frame, description)
        elif command in ("DISCONNECT", "ERROR"):
            description.ends = "connection"
            if command == "ERROR":
                description.error = description.fields.get("message", "an error")
        if subscription is not None:
            description.link, description.credit = subscription.label, subscription.credit()

    def _delivered(self, frame: Frame, description: Description) -> _Subscription | None:
        headers = frame.headers
        subscription = self._subscriptions.get(headers.get("subscription", ""))
        if subscription and subscription.mode != "auto" and len(self._deliveries) < _MAX_TRACKED:
            number = subscription.delivered = subscription.delivered + 1
            id = subscription.unacknowledged[number] = headers.get("ack") or headers.get(
                "message-id", ""
            )
            self._deliveries[id] = subscription, number
            description.sends = DeliveryRange(subscription, number, number)
        return subscription

    def _settled(self, frame: Frame, description: Description) -> _Subscription | None:
        id = frame.headers.get("id") or frame.headers.get("message-id", "")
        if id not in self._deliveries:
            return None
        subscription, last = self._deliveries[id]
        held = subscription.unacknowledged
        first = next(iter(held), last) if subscription.mode == "client" else last
        for number in range(first, last + 1):
            if number in held:
                self._deliveries.pop(held.pop(number), None)
        description.settles = DeliveryRange(subscription, first, last)
        return subscription
