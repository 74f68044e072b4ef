# parleymq: compiled
"""The client's end of a connection. It never waits: a driver feeds it and watches its state."""

from __future__ import annotations

from collections import deque
from typing import Any, Final

from parleymq.stacks.kit.codec import Decoded
from parleymq.stacks.kit.framed import FramedEndpoint
from parleymq.stacks.kit.scram import MECHANISM, ScramCaller
from parleymq.stacks.kit.table import TableStack
from parleymq.stacks.model.errors import ConnectionLost, ParleyError, ProtocolError, error_from
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.wire import Wire

from .receiver import Receiver

_WINDOW_MESSAGES: Final = 16384
_WINDOW_BYTES: Final = 8 * 1024 * 1024
_MAX_FRAME_BYTES: Final = (1 << 32) - 1


class Request:
    def __init__(self) -> None:
        self.answered = False
        self.name = ""
        self.error: ParleyError | None = None

    def done(self) -> bool:
        return self.answered


class ClientEnd(FramedEndpoint):
    def __init__(
        self, wire: Wire, stack: TableStack, login: ScramCaller, vhost: str, heartbeat_ms: int
    ) -> None:
        super().__init__(wire, stack, True)
        self.welcome: dict[str, Any] = {}
        """The fields of `connected`, once the login has succeeded."""
        self.error: ParleyError | None = None
        """Why the connection has ended."""
        self.blocked_by = ""
        self.sent = 0
        self.confirmed = 0
        self.refusals: dict[int, ParleyError] = {}
        self.receivers: dict[int, Receiver] = {}
        self._login = login
        self._numbers = 0
        self._requests: dict[int, Request] = {}
        self._batch = self.codec.batch("send")
        self._producer = 0
        self._in_flight: deque[tuple[int, int]] = deque()
        self._in_flight_bytes = 0
        self._acking: list[Receiver] = []
        opening = {"mechanism": MECHANISM, "response": login.opening}
        self.send("connect", {"vhost": vhost, "heartbeat_ms": heartbeat_ms, **opening})

    def new_number(self) -> int:
        self._numbers += 1
        return self._numbers

    def request(self, name: str, fields: dict[str, Any]) -> Request:
        """Send a request, after every message and acknowledgement that came before it."""
        self.flush()
        number = self.new_number()
        request = self._requests[number] = Request()
        self.send(name, {"id": number, **fields})
        return request

    def may_publish(self) -> bool:
        return (
            self.sent - self.confirmed < _WINDOW_MESSAGES
            and self._in_flight_bytes < _WINDOW_BYTES
            and not self.blocked_by
        )

    def publish(self, producer: int, message: Message, now_ms: int) -> int:
        """Returns the message's sequence number. It is safe once `confirmed` reaches that."""
        if producer != self._producer:
            self._send_batch()
            self._producer = producer
        batch = self._batch
        batch.add(message, now_ms)
        self.sent += 1
        if batch.full():
            self._send_batch()
        elif batch.count == 1:
            self.wire.wrote()
        return self.sent

    def ack(self, receiver: Receiver, tag: int) -> None:
        if receiver.ack(tag):
            self._acking.append(receiver)
            self.wire.wrote()

    def close(self) -> None:
        self.flush()
        self.send("close", {})

    def flush(self) -> None:
        self._send_batch()
        if self._acking:
            acking, self._acking = self._acking, []
            for receiver in acking:
                receiver.send_acks()

    def beat(self) -> None:
        self.send("heartbeat", {})

    def fail(self, error: ParleyError) -> None:
        if self.error is None:
            self.error = error
        self.wire.close()

    def lost(self) -> None:
        if self.error is None:
            self.error = ConnectionLost(f"the connection to {self.wire.peer} was lost")

    def handle(self, frame: Decoded) -> None:
        name, fields = frame.name, frame.fields
        if name == "closed":
            closed = ConnectionLost("the connection is closed")
            raise error_from(fields["code"], fields["reason"]) if fields["code"] else closed
        if not self.welcome:
            self._log_in(name, fields)
        elif name == "confirm":
            self._confirm(fields["sequence"])
        elif name in ("deliver", "cancelled", "browsed"):
            receiver = self.receivers.get(fields["consumer"])
            if receiver is not None:
                receiver.handle(frame)
        elif name in ("ok", "error"):
            self._answered(name, fields)
        elif name == "refuse":
            self.refusals[fields["sequence"]] = error_from(fields["code"], fields["reason"])
        elif name == "blocked":
            self.blocked_by = fields["reason"]
        elif name != "heartbeat":
            raise ProtocolError(f"{name} is out of place")

    def _log_in(self, name: str, fields: dict[str, Any]) -> None:
        if name == "challenge":
            self.send("response", {"data": self._login.respond(fields["data"])})
        elif name == "connected":
            self._login.verify(fields["proof"])
            self.welcome = fields
            self.max_frame_bytes = _MAX_FRAME_BYTES
            self.wire.established(fields["heartbeat_ms"] // 2, fields["heartbeat_ms"] * 2)
        else:
            raise ProtocolError(f"{name} came before the login had ended")

    def _confirm(self, sequence: int) -> None:
        self.confirmed = sequence
        while self._in_flight and self._in_flight[0][0] <= sequence:
            self._in_flight_bytes -= self._in_flight.popleft()[1]

    def _answered(self, name: str, fields: dict[str, Any]) -> None:
        request = self._requests.pop(fields["id"], None)
        if request is None:
            raise ProtocolError(f"{name} answers no request")
        request.answered = True
        if name == "ok":
            request.name = fields["name"]
        else:
            request.error = error_from(fields["code"], fields["reason"])

    def _send_batch(self) -> None:
        batch = self._batch
        if batch.count:
            self._in_flight.append((self.sent, batch.size))
            self._in_flight_bytes += batch.size
            first = self.sent - batch.count + 1
            self.send("send", {"producer": self._producer, "sequence": first}, batch)
