# parleymq: compiled
"""The client's end that `parleymq perf` uses, with this router or any other STOMP broker."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.errors import ConnectionLost, ParleyError
from parleymq.stacks.model.formats.amqp091.property_map import NO_PROPERTIES
from parleymq.stacks.model.message import AMQP091, NOWHERE, Message
from parleymq.stacks.model.parts import Parts
from parleymq.stacks.model.ports.commands import QueueStatus
from parleymq.stacks.model.ports.load import LoadClient, LoadSession
from parleymq.stacks.model.ports.remote import Credentials, RemoteEvents, Terminus
from parleymq.stacks.model.ports.wire import Wire

from .dialect import Dialect, dotted
from .frames import Frame, HeaderCodec, Parser, plain_frame

_MAX_BODY_BYTES: Final = 1 << 29
_SUBSCRIBED: Final = "subscribed"
_DISCONNECTED: Final = "disconnected"


class ClientEnd(LoadClient):
    def __init__(
        self,
        dialect: Dialect,
        wire: Wire,
        credentials: Credentials,
        events: RemoteEvents,
        session: LoadSession,
    ) -> None:
        super().__init__(wire)
        self._events: Final = events
        self._codec: Final = HeaderCodec(dialect)
        self._parser: Final = Parser(self._codec, Parts(wire.input))
        self._parser.max_body_bytes = _MAX_BODY_BYTES
        self._ack_start: Final = (
            "ACK\nid:" if dialect.has_ack_header else "ACK\nsubscription:1\nmessage-id:"
        )
        self._prefetch: Final = session.prefetch
        self._queue = ""
        self._send_start = ""
        self._published = 0
        self._delivered = 0
        self._unacknowledged: Final[dict[int, str]] = {}
        self._error: ParleyError | None = ConnectionLost("the broker closed the connection")
        login = {"login": credentials.user, "passcode": credentials.password}
        hello = {"accept-version": dotted(dialect.version), "host": credentials.vhost}
        self._write(plain_frame("CONNECT", hello | login))

    def parse(self, data: bytes, position: int) -> int:
        while position < len(data) and not self.suspended:
            frame = self._parser.read(data, position)
            position = self._parser.position
            if frame is not None:
                self._on_frame(frame)
        return position

    def subscribe(self, name: str) -> None:
        self._queue = name
        headers = {"id": "1", "destination": f"/queue/{name}", "auto-delete": "true"}
        headers |= {"ack": "client-individual", "prefetch-count": str(self._prefetch)}
        self._write(self._codec.frame("SUBSCRIBE", headers | {"receipt": _SUBSCRIBED}))

    def open_sender(self, terminus: Terminus) -> None:
        self._send_start = "SEND\n" + self._codec.line(
            "destination", f"/amq/queue/{terminus.queue}"
        )
        self._events.writable()

    def can_publish(self) -> bool:
        return len(self._send_start) > 0 and not self.wire.congested

    def publish(self, message: Message) -> int:
        self._published += 1
        head = (
            f"{self._send_start}persistent:{'true' if message.durable else 'false'}\n"
            f"receipt:{self._published}\ncontent-length:{len(message.body)}\n\n"
        )
        self.wire.out.add(head.encode())
        self.wire.out.add(message.body)
        self._write(b"\0")
        return self._published

    def ack(self, tag: int) -> None:
        line = self._codec.line("", self._unacknowledged.pop(tag))
        self._write(f"{self._ack_start}{line[1:]}\n\0".encode())

    def close(self) -> None:
        self._write(self._codec.frame("DISCONNECT", {"receipt": _DISCONNECTED}))

    def drained(self) -> None:
        self._events.writable()

    def fail(self, error: ParleyError) -> None:
        self._error = error
        self.wire.close(str(error))

    def lost(self) -> None:
        self._events.closed(self._error)

    def _on_frame(self, frame: Frame) -> None:
        if frame.command == "MESSAGE":
            self._delivered += 1
            id = frame.headers.get("ack") or frame.require("message-id")
            self._unacknowledged[self._delivered] = id
            message = Message(AMQP091, NO_PROPERTIES, frame.body, NOWHERE)
            self._events.delivered(self._delivered, message)
        elif frame.command == "RECEIPT":
            self._on_receipt(frame)
        elif frame.command == "CONNECTED":
            self.wire.established(0, 0)
            self._events.opened()
        else:
            details = frame.body.decode("utf-8", "replace").strip()
            self.fail(ParleyError(details or frame.headers.get("message", frame.command)))

    def _on_receipt(self, frame: Frame) -> None:
        receipt = frame.require("receipt-id")
        if receipt == _SUBSCRIBED:
            self._events.inspected(QueueStatus(self._queue, 0, 1))
        elif receipt == _DISCONNECTED:
            self._error = None
            self.wire.close()
        else:
            number = frame.number("receipt-id", 0)
            self._events.confirmed(number, number, True)

    def _write(self, data: bytes) -> None:
        self.wire.out.add(data)
        self.wire.wrote()
