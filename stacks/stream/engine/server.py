# parleymq: compiled
"""The router's end of a connection. It finds the frames, and hands each to its part."""

from __future__ import annotations

import functools
from typing import Any, Final

from librt.strings import read_u16_be, read_u32_be
from mypy_extensions import i64

from parleymq.stacks.kit.parking import Parking
from parleymq.stacks.model.errors import ParleyError, ProtocolError
from parleymq.stacks.model.ports.broker import Broker
from parleymq.stacks.model.ports.wire import Endpoint, Wire

from .codec import decode, encode
from .codes import Code, Refusal
from .handshake import Handshake
from .peer import Peer, write
from .ports import StreamService
from .publishing import MESSAGES_AT, PUBLISHER_AT, Publisher, publishing_ids, refuse
from .session import Session

_SIZE_BYTES: Final = 4
_UNOPENED_FRAME_BYTES: Final = 16 * 1024
_PUBLISH_FRAME_BYTES: Final = 16 * 2**20
"""rstream sends all that it has gathered in one frame, whatever size was agreed."""
_PUBLISH: Final = 2 << 16 | 1
_PUBLISH_FILTERED: Final = 2 << 16 | 2
_CREDIT: Final = 9 << 16 | 1
_CREDIT_BYTES: Final = 11
_BYTES_PER_CHECK: Final = 32 * 1024
_MAX_PARKED_BYTES: Final = 4 * 2**20
_PARKED_FRAME_BYTES: Final = 300
_AFTER_PUBLISHES: Final = frozenset(
    ("declare_publisher", "delete_publisher", "query_publisher_sequence", "close")
)
"""These commands must not overtake publishes that wait for a block to end."""


def _too_large(size: int, limit: int) -> Refusal:
    problem = f"frame too large: {size} bytes, over the limit of {limit}"
    return Refusal(Code.FRAME_TOO_LARGE, problem)


class ServerEnd(Endpoint):
    def __init__(self, wire: Wire, broker: Broker, service: StreamService) -> None:
        super().__init__(wire)
        self._broker: Final = broker
        self._service: Final = service
        self._handshake: Final = Handshake(wire, broker, service)
        self._parking: Final = Parking(wire, broker, _MAX_PARKED_BYTES)
        self._frame_max: i64 = _UNOPENED_FRAME_BYTES
        self._peer: Peer | None = None
        self._session: Session | None = None
        self._publishers: dict[int, Publisher] = {}
        self._gathering: Publisher | None = None
        """The publisher whose entries from this read are yet to be appended."""
        self._skipped_bytes: i64 = 0
        """What is left of a frame that is too large. The client's close comes after it."""
        self._is_closing = False

    def parse(self, data: bytes, position: int) -> int:
        skipped: i64 = min(self._skipped_bytes, len(data) - position)
        self._skipped_bytes -= skipped
        at: i64 = position + skipped
        check_at: i64 = at + _BYTES_PER_CHECK
        while not self.suspended:
            if len(data) - at < _SIZE_BYTES:
                self.needed = 1 if self._skipped_bytes else _SIZE_BYTES
                break
            size = i64(read_u32_be(data, at))
            end: i64 = at + _SIZE_BYTES + size
            if size > self._frame_max:
                self.fail(_too_large(size, self._frame_max))
                at = min(end, len(data))
                self._skipped_bytes = end - at
                continue
            if end > len(data):
                self.needed = end - at
                break
            try:
                self._on_frame(data, at, end)
            except ParleyError as error:
                self.fail(error)
            at = end
            if at >= check_at:
                check_at = at + _BYTES_PER_CHECK
                self.wire.check_time()
        self._append()
        return at

    def beat(self) -> None:
        write(self.wire, encode("heartbeat", {}))

    def drained(self) -> None:
        if self._session is not None:
            self._session.drained()

    def blocked(self, reason: str) -> None:
        if not reason:
            self._parking.release(self._append)

    def state_bytes(self) -> int:
        return 0 if self._session is None else self._session.state_bytes()

    def fail(self, error: ParleyError) -> None:
        if self._peer is None:
            self.wire.close(str(error))
        elif not self._is_closing:
            self._stop()
            self._peer.close_with(error)
            # Reading must go on, for the client's answer.
            self._parking.discard()

    def lost(self) -> None:
        self._parking.close()
        self._stop()
        if self._peer is not None:
            self._peer.is_open = False

    def _on_frame(self, data: bytes, start: i64, end: i64) -> None:
        session = self._session
        if session is not None and end - start >= _CREDIT_BYTES:
            kind = i64(read_u32_be(data, start + _SIZE_BYTES))
            if kind in (_PUBLISH, _PUBLISH_FILTERED):
                if self._parking.is_blocked():
                    self._park(data[start:end])
                else:
                    self._publish(data, start, end)
                return
            if kind == _CREDIT:
                self._append()
                session.on_credit(data[start + 8], read_u16_be(data, start + 9))
                self.wire.check_time()
                return
        self._append()
        if self._peer is not None and end - start - _SIZE_BYTES > self._peer.frame_max:
            raise _too_large(end - start - _SIZE_BYTES, self._peer.frame_max)
        command, fields = decode(data[start:end])
        if self._parking.is_holding() and command.name in _AFTER_PUBLISHES:
            self._park(data[start:end])
        else:
            self._on_command(command.name, fields)
        self.wire.check_time()

    def _publish(self, data: bytes, start: i64, end: i64) -> None:
        if end - start < MESSAGES_AT:
            raise ProtocolError("a publish frame is cut short")
        number = data[start + PUBLISHER_AT]
        is_filtered = read_u32_be(data, start + _SIZE_BYTES) == _PUBLISH_FILTERED
        publisher = self._publishers.get(number)
        if publisher is not self._gathering:
            self._append()
        if publisher is not None:
            self._gathering = publisher
            publisher.gather(data, start, end, is_filtered)
        elif self._peer is not None:
            count = i64(read_u32_be(data, start + PUBLISHER_AT + 1))
            ids = publishing_ids(data, start + MESSAGES_AT, end, count, is_filtered)
            refuse(self._peer, number, ids, Code.PUBLISHER_DOES_NOT_EXIST)
            self.wire.check_time()

    def _append(self) -> None:
        publisher = self._gathering
        if publisher is not None:
            self._gathering = None
            publisher.append()

    def _park(self, frame: bytes) -> None:
        self._append()
        self._parking.park(functools.partial(self._unpark, frame), len(frame) + _PARKED_FRAME_BYTES)

    def _unpark(self, frame: bytes) -> None:
        try:
            if read_u32_be(frame, _SIZE_BYTES) in (_PUBLISH, _PUBLISH_FILTERED):
                self._publish(frame, 0, len(frame))
            else:
                self._append()
                command, fields = decode(frame)
                self._on_command(command.name, fields)
        except ParleyError as error:
            self.fail(error)

    def _on_command(self, name: str, fields: dict[str, Any]) -> None:
        peer, session = self._peer, self._session
        if name == "heartbeat":
            return
        if name == "close":
            self._close_for_peer(fields["correlation"])
        elif self._is_closing:
            if name == "close_response":
                self.wire.close()
        elif peer is None or session is None:
            self._opened(self._handshake.handle(name, fields))
        elif name == "sasl_authenticate":
            self._handshake.renew(peer, fields, session.renewed)
        else:
            session.handle(name, fields)

    def _opened(self, peer: Peer | None) -> None:
        if peer is not None:
            session = Session(peer, self._service, self._broker.limits.max_message_bytes)
            self._peer, self._session, self._publishers = peer, session, session.publishers
            self._frame_max = _PUBLISH_FRAME_BYTES

    def _close_for_peer(self, correlation: int) -> None:
        """The answer comes once the client's messages and offsets are on disk."""
        answer = encode("close_response", {"correlation": correlation, "code": Code.OK})
        peer = self._peer
        if peer is None or self._is_closing:
            write(self.wire, answer)
            self.wire.close()
            return
        self._stop()
        self._parking.discard()
        self.suspended = True
        peer.client.sync_all()
        peer.send_frame(answer)
        peer.then(self.wire.close)

    def _stop(self) -> None:
        self._append()
        self._is_closing = True
        session, self._session = self._session, None
        if session is not None and self._peer is not None:
            session.close()
            self._peer.client.close()
