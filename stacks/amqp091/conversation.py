# parleymq: compiled
"""The client's side of the talk: the handshake, requests and their answers, and taking leave."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from librt.strings import read_u32_be

from parleymq.stacks.kit.identity import VERSION
from parleymq.stacks.model.errors import (
    ConnectionLost,
    NotFound,
    ParleyError,
    ProtocolError,
    Unsupported,
)
from parleymq.stacks.model.ports.remote import Credentials, RemoteEvents
from parleymq.stacks.model.ports.wire import Wire

from .client_links import CHANNEL, Receiver, Sender
from .codec import BY_NAME, decode
from .errors import error_of
from .frames import (
    BODY,
    DEFAULT_FRAME_BYTES,
    HEADER,
    HEARTBEAT,
    LEAST_FRAME_BYTES,
    METHOD,
    Content,
    FrameEnd,
)

_DELIVER: Final = BY_NAME["basic.deliver"].id
_CAPABILITIES: Final = (
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "publisher_confirms",
)
_GOODBYE: Final = {"code": 200, "text": "OK"}


class Conversation(FrameEnd):
    def __init__(self, wire: Wire, credentials: Credentials, events: RemoteEvents) -> None:
        super().__init__(wire)
        self.sender: Sender | None = None
        self.receiver: Receiver | None = None
        self.is_confirming = False
        self.is_blocked = False
        self._credentials = credentials
        self._events = events
        self._content = Content()
        self._due: dict[str, list[Callable[[dict[str, Any]], None] | None]] = {}
        """By the answer's name, since RabbitMQ lets others overtake basic.consume-ok."""
        self._is_open = False
        self.leaving = False
        self._error: ParleyError | None = None
        self._heartbeat_ms = 0

    def ask(
        self,
        name: str,
        fields: dict[str, Any],
        answered: Callable[[dict[str, Any]], None] | None = None,
    ) -> None:
        if not self.leaving:
            self._due.setdefault(f"{name}-ok", []).append(answered)
            self.send(CHANNEL, name, fields)

    def leave(self) -> None:
        if not self._is_open:
            self.leaving = True
            self.wire.close()
        elif not self.leaving:
            self.flush()
            # RabbitMQ may drop what a channel has not yet read, if the connection closes first.
            self.ask("channel.close", _GOODBYE, self._say_goodbye)
            self.leaving = True
            self.wire.closing("")

    def flush(self) -> None:
        if self.receiver is not None and not self.leaving:
            self.receiver.flush()

    def fail(self, error: ParleyError) -> None:
        if self._is_open and not self.leaving:
            self.flush()
            self._say_goodbye({})
        self._end(error)

    def lost(self) -> None:
        if not self.leaving:
            self._error = ConnectionLost(f"{self.wire.peer} closed the connection")
        self.leaving = True
        # All of these refer back to this conversation, which would be reference cycles.
        error, self._error = self._error, None
        self.sender = self.receiver = None
        self._due.clear()
        self._events.closed(error)

    def on_frame(self, kind: int, channel: int, data: bytes, start: int, end: int) -> None:
        content, receiver = self._content, self.receiver
        if kind == HEARTBEAT:
            return
        if not METHOD <= kind <= BODY:
            raise ProtocolError(f"a frame of type {kind}")
        if channel and kind != content.expected:
            content.check_kind(kind)
        if kind == METHOD:
            if receiver is not None and end - start > 4 and read_u32_be(data, start) == _DELIVER:
                receiver.on_deliver(content, data, start, end)
            else:
                method, fields = decode(data, start, end)
                self._on_method(method.name, fields)
            return
        if receiver is None or not channel:
            raise ProtocolError("content came that nothing announced")
        if kind == HEADER:
            content.read_header(data, start, end)
            body = None if content.body_bytes else b""
        else:
            body = content.read_body(data, start, end)
        if body is not None and not self.leaving:
            receiver.on_content(content.properties, body)

    def _on_method(self, name: str, fields: dict[str, Any]) -> None:
        sender = self.sender
        if name in ("basic.ack", "basic.nack") and sender is not None:
            sender.on_confirm(fields["tag"], fields["multiple"], name == "basic.ack")
        elif self._due.get(name):
            answered = self._due[name].pop(0)
            if answered is not None:
                answered(fields)
        elif name == "connection.close":
            self.send(0, "connection.close-ok", {})
            self._end(error_of(fields["code"], fields["text"]))
        elif name == "connection.close-ok":
            self._end(None)
        elif name == "channel.close":
            self.receiver = None
            raise error_of(fields["code"], fields["text"])
        elif name == "basic.return":
            raise NotFound(f"the queue {fields['key']!r} is gone")
        elif name == "basic.cancel":
            raise NotFound("the broker cancelled the consumer: its queue is gone")
        elif name in ("connection.blocked", "connection.unblocked"):
            self.is_blocked = name == "connection.blocked"
            self._events.writable()
        else:
            self._shake_hands(name, fields)

    def _shake_hands(self, name: str, fields: dict[str, Any]) -> None:
        given = self._credentials
        if self._is_open:
            raise ProtocolError(f"the broker sent {name} unasked")
        if name == "connection.start":
            if b"PLAIN" not in fields["mechanisms"].split():
                raise Unsupported("the broker does not offer a PLAIN login")
            capabilities = dict.fromkeys(_CAPABILITIES, True)
            about = {"product": "ParleyMQ", "version": VERSION, "capabilities": capabilities}
            login = {"mechanism": "PLAIN", "response": f"\0{given.user}\0{given.password}".encode()}
            self.send(0, "connection.start-ok", {"properties": about, "locale": "en_US", **login})
        elif name == "connection.tune":
            offered: int = fields["frame_max"] or DEFAULT_FRAME_BYTES
            self.frame_max = max(LEAST_FRAME_BYTES, min(offered, DEFAULT_FRAME_BYTES))
            seconds: int = min(-(-given.heartbeat_ms // 1000), 0xFFFF) or fields["heartbeat"]
            self._heartbeat_ms = 1000 * seconds
            tuned = {"channel_max": CHANNEL, "frame_max": self.frame_max, "heartbeat": seconds}
            self.send(0, "connection.tune-ok", tuned)
            self.send(0, "connection.open", {"vhost": given.vhost})
        elif name == "connection.open-ok":
            self._is_open = True
            self.wire.established(self._heartbeat_ms // 2, self._heartbeat_ms * 2)
            self.ask("channel.open", {})
            self._events.opened()
        else:
            raise ProtocolError(f"the broker sent {name} during the handshake")

    def _say_goodbye(self, fields: dict[str, Any]) -> None:
        self.send(0, "connection.close", _GOODBYE)

    def _end(self, error: ParleyError | None) -> None:
        if not self.leaving:
            self._error = error
        self.leaving = self.suspended = True
        self.wire.close("" if self._error is None else str(self._error))
