# parleymq: compiled
"""The client's connection: its handshake, its requests and their replies, and its close."""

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

from .client_messages import CHANNEL, BasicConsumer, BasicPublisher
from .codec import BY_NAME, decode
from .errors import error_of
from .frames import (
    BODY,
    DEFAULT_FRAME_BYTES,
    HEADER,
    HEARTBEAT,
    METHOD,
    MIN_FRAME_BYTES,
    Amqp091Endpoint,
    Content,
)

_DELIVER: Final = BY_NAME["basic.deliver"].id
_CAPABILITIES: Final = (
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "publisher_confirms",
)
_NORMAL_CLOSE: Final = {"code": 200, "text": "OK"}


class ClientConnection(Amqp091Endpoint):
    def __init__(self, wire: Wire, credentials: Credentials, events: RemoteEvents) -> None:
        super().__init__(wire)
        self.publisher: BasicPublisher | None = None
        self.consumer: BasicConsumer | None = None
        self.is_confirming = False
        self.is_blocked = False
        self._credentials = credentials
        self._events = events
        self._content = Content()
        self._pending_replies: dict[str, list[Callable[[dict[str, Any]], None] | None]] = {}
        """The callbacks by reply name, since RabbitMQ lets replies overtake basic.consume-ok."""
        self._is_open = False
        self.closing = False
        self._error: ParleyError | None = None
        self._heartbeat_ms = 0

    def request(
        self,
        name: str,
        fields: dict[str, Any],
        on_reply: Callable[[dict[str, Any]], None] | None = None,
    ) -> None:
        if not self.closing:
            self._pending_replies.setdefault(f"{name}-ok", []).append(on_reply)
            self.send(CHANNEL, name, fields)

    def close(self) -> None:
        if not self._is_open:
            self.closing = True
            self.wire.close()
        elif not self.closing:
            self.flush()
            # RabbitMQ may drop what a channel has not yet read, if the connection closes first.
            self.request("channel.close", _NORMAL_CLOSE, self._send_connection_close)
            self.closing = True
            self.wire.closing("")

    def flush(self) -> None:
        if self.consumer is not None and not self.closing:
            self.consumer.flush()

    def fail(self, error: ParleyError) -> None:
        if self._is_open and not self.closing:
            self.flush()
            self._send_connection_close({})
        self._close_socket(error)

    def lost(self) -> None:
        if not self.closing:
            self._error = ConnectionLost(f"{self.wire.peer} closed the connection")
        self.closing = True
        # All of these refer back to this connection, which would be reference cycles.
        error, self._error = self._error, None
        self.publisher = self.consumer = None
        self._pending_replies.clear()
        self._events.closed(error)

    def on_frame(self, kind: int, channel: int, data: bytes, start: int, end: int) -> None:
        content, consumer = self._content, self.consumer
        if kind == HEARTBEAT:
            return
        if not METHOD <= kind <= BODY:
            raise ProtocolError(f"a frame of type {kind}")
        if channel and kind != content.expected:
            content.check_kind(kind)
        if kind == METHOD:
            if consumer is not None and end - start > 4 and read_u32_be(data, start) == _DELIVER:
                consumer.on_deliver(content, data, start, end)
            else:
                method, fields = decode(data, start, end)
                self._on_method(method.name, fields)
            return
        if consumer is None or not channel:
            raise ProtocolError("content came that nothing announced")
        if kind == HEADER:
            content.read_header(data, start, end)
            body = None if content.body_bytes else b""
        else:
            body = content.read_body(data, start, end)
        if body is not None and not self.closing:
            consumer.on_content(content.properties, body)

    def _on_method(self, name: str, fields: dict[str, Any]) -> None:
        publisher = self.publisher
        if name in ("basic.ack", "basic.nack") and publisher is not None:
            publisher.on_confirm(fields["tag"], fields["multiple"], name == "basic.ack")
        elif self._pending_replies.get(name):
            on_reply = self._pending_replies[name].pop(0)
            if on_reply is not None:
                on_reply(fields)
        elif name == "connection.close":
            self.send(0, "connection.close-ok", {})
            self._close_socket(error_of(fields["code"], fields["text"]))
        elif name == "connection.close-ok":
            self._close_socket(None)
        elif name == "channel.close":
            self.consumer = None
            raise error_of(fields["code"], fields["text"])
        elif name == "basic.return":
            raise NotFound(f"the queue {fields['key']!r} is gone")
        elif name == "basic.cancel":
            raise NotFound("the broker cancelled the consumer: its queue is gone")
        elif name in ("connection.blocked", "connection.unblocked"):
            self.is_blocked = name == "connection.blocked"
            self._events.writable()
        else:
            self._on_handshake_method(name, fields)

    def _on_handshake_method(self, name: str, fields: dict[str, Any]) -> None:
        credentials = self._credentials
        if self._is_open:
            raise ProtocolError(f"the broker sent {name} unasked")
        if name == "connection.start":
            mechanism = "EXTERNAL" if credentials.by_certificate else "PLAIN"
            if mechanism.encode() not in fields["mechanisms"].split():
                raise Unsupported(f"the broker does not offer a {mechanism} login")
            capabilities = dict.fromkeys(_CAPABILITIES, True)
            properties = {"product": "ParleyMQ", "version": VERSION, "capabilities": capabilities}
            plain = f"\0{credentials.user}\0{credentials.password}".encode()
            login = {"mechanism": mechanism, "response": plain if mechanism == "PLAIN" else b""}
            self.send(
                0, "connection.start-ok", {"properties": properties, "locale": "en_US", **login}
            )
        elif name == "connection.tune":
            offered: int = fields["frame_max"] or DEFAULT_FRAME_BYTES
            self.frame_max = max(MIN_FRAME_BYTES, min(offered, DEFAULT_FRAME_BYTES))
            seconds: int = min(-(-credentials.heartbeat_ms // 1000), 0xFFFF) or fields["heartbeat"]
            self._heartbeat_ms = 1000 * seconds
            tuned = {"channel_max": CHANNEL, "frame_max": self.frame_max, "heartbeat": seconds}
            self.send(0, "connection.tune-ok", tuned)
            self.send(0, "connection.open", {"vhost": credentials.vhost})
        elif name == "connection.open-ok":
            self._is_open = True
            self.wire.established(self._heartbeat_ms // 2, self._heartbeat_ms * 2)
            self.request("channel.open", {})
            self._events.opened()
        else:
            raise ProtocolError(f"the broker sent {name} during the handshake")

    def _send_connection_close(self, fields: dict[str, Any]) -> None:
        self.send(0, "connection.close", _NORMAL_CLOSE)

    def _close_socket(self, error: ParleyError | None) -> None:
        if not self.closing:
            self._error = error
        self.closing = self.suspended = True
        self.wire.close("" if self._error is None else str(self._error))
