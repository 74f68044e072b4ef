# parleymq: compiled
"""The router's end of a connection. It splits reads into packets, and hands each to its part."""

from __future__ import annotations

import functools
from typing import Final

from mypy_extensions import i64

from parleymq.stacks.model.errors import ParleyError, ProtocolError
from parleymq.stacks.model.ports.wire import Endpoint, Wire

from .answers import Answers
from .features import Table
from .handshake import Authentication, Handshake
from .packets import (
    AUTH,
    CONNECT,
    DISCONNECT,
    NAMES,
    PINGREQ,
    PINGRESP,
    PUBACK,
    PUBCOMP,
    PUBLISH,
    PUBREC,
    PUBREL,
    SUBSCRIBE,
    UNSUBSCRIBE,
    Cursor,
    write_acknowledgement,
    write_packet,
)
from .ports import Session, Sessions
from .properties import SESSION_EXPIRY
from .publishing import Publishing
from .reasons import (
    KEEP_ALIVE_TIMEOUT,
    PACKET_IDENTIFIER_NOT_FOUND,
    PACKET_TOO_LARGE,
    SUCCESS,
    UNSPECIFIED_ERROR,
    MqttError,
    malformed,
)
from .requests import read_connect, read_reason
from .sender import Sender
from .subscribing import subscribe, unsubscribe

MAX_CONNECT_BYTES: Final = 256 * 1024
MAX_REQUEST_BYTES: Final = 1024 * 1024


class ServerEnd(Endpoint):
    def __init__(self, wire: Wire, table: Table, sessions: Sessions) -> None:
        super().__init__(wire)
        self._sessions: Final = sessions
        self._sender: Final = Sender(wire, table)
        self._max_publish_bytes: Final[i64] = sessions.broker.limits.max_message_bytes
        self._handshake: Handshake | None = None
        """The handshake refers back to this end, so it is dropped once it is over."""
        self._authentication: Authentication | None = None
        self._answers: Answers | None = None
        self._publishing: Publishing | None = None

    def parse(self, data: bytes, position: int) -> int:
        try:
            position = self._parse_packets(data, position)
        except ParleyError as error:
            self.fail(error)
            return len(data)
        if self._answers is not None:
            self._answers.send()
        return position

    def drained(self) -> None:
        if self._answers is not None and not self._sender.is_closed:
            self._answers.session.drained()

    def blocked(self, reason: str) -> None:
        if not reason and self._publishing is not None:
            self._publishing.unblock()

    def fell_silent(self, problem: str) -> None:
        self.fail(MqttError(KEEP_ALIVE_TIMEOUT, problem))

    def fail(self, error: ParleyError) -> None:
        if self._answers is not None and not self._sender.is_closed:
            self._answers.send()
        self._sender.fail(error)

    def state_bytes(self) -> int:
        return 0 if self._publishing is None else self._publishing.alias_bytes

    def lost(self) -> None:
        self._sender.is_closed = True
        answers, self._answers, self._handshake = self._answers, None, None
        if self._publishing is not None:
            self._publishing.close()
        if answers is not None:
            answers.session.detach(self._sender)

    def _parse_packets(self, data: bytes, position: i64) -> i64:
        size: i64 = len(data)
        while not self.suspended:
            start = position + 2
            if start > size:
                self.needed = 2
                break
            first, length = i64(data[position]), i64(data[position + 1])
            if length > 127:
                length &= 127
                byte: i64 = 128
                while byte > 127:
                    if start - position > 4:
                        raise malformed("its length takes more than four bytes")
                    if start == size:
                        self.needed = start + 1 - position
                        return position
                    byte = i64(data[start])
                    length |= (byte & 127) << 7 * (start - position - 1)
                    start += 1
                if not byte and self._sender.has_properties:
                    raise malformed("its length takes more bytes than it needs")
            end = start + length
            publishing = self._publishing
            is_publish = first >> 4 == PUBLISH
            if length != 2 and (not is_publish or publishing is None):
                self._check_size(first >> 4, end - position)
            elif is_publish and end - position > self._max_publish_bytes:
                self._check_size(PUBLISH, end - position)
            if end > size:
                self.needed = end - position
                break
            if is_publish and self._answers is not None:
                if publishing is None:
                    publishing = self._publishing = Publishing(self._sessions, self._answers)
                position = publishing.on_publish(data, position, start, end)
                continue
            position = end
            if length != 2 or not self._on_plain_acknowledgement(first, data, start):
                self._on_packet(first >> 4, first & 15, Cursor(data, start, end))
                self.wire.check_time()
        return position

    def _check_size(self, kind: i64, size: i64) -> None:
        most = self._max_publish_bytes if kind == PUBLISH else MAX_REQUEST_BYTES
        if self._answers is None:
            most = MAX_CONNECT_BYTES
        if size > most:
            problem = f"{NAMES[kind]} of {size} bytes is over the limit of {most}"
            raise MqttError(PACKET_TOO_LARGE, problem)

    def _on_plain_acknowledgement(self, first: i64, data: bytes, start: i64) -> bool:
        """Take a packet that is only a valid identifier. Return False for any other."""
        answers, kind = self._answers, first >> 4
        packet_id = i64(data[start]) << 8 | i64(data[start + 1])
        if answers is None or not packet_id:
            return False
        if first == PUBREL << 4 | 2:
            self._on_release(answers, packet_id)
        elif first & 15 or not PUBACK <= kind <= PUBCOMP or kind == PUBREL:
            return False
        else:
            answers.session.acknowledge(kind, packet_id, False)
        return True

    def _on_release(self, answers: Answers, packet_id: i64) -> None:
        if answers.session.release(packet_id):
            write_acknowledgement(answers.writer(), PUBCOMP, packet_id)
        else:
            reason = PACKET_IDENTIFIER_NOT_FOUND
            self._sender.acknowledge(answers.writer(), PUBCOMP, packet_id, reason, "")

    def _on_packet(self, kind: int, flags: int, packet: Cursor) -> None:
        table, answers = self._sender.table, self._answers
        if kind != PUBLISH and flags not in table.flags.get(kind, (flags,)):
            raise malformed(f"{NAMES[kind]} has the flags {flags}")
        if kind != PUBLISH and kind not in table.flags:
            problem = f"a client may not send a packet of type {kind} ({NAMES[kind]})"
            raise ProtocolError(problem) if kind else malformed(problem)
        if kind == CONNECT:
            self._on_connect(packet)
        elif kind == AUTH:
            self._on_auth(packet)
        elif kind == DISCONNECT:
            self._on_disconnect(packet)
        elif answers is None:
            raise ProtocolError(f"{NAMES[kind]} came before the login had ended")
        elif kind == SUBSCRIBE:
            self.wire.run_steps(subscribe(packet, answers), answers.send)
        elif kind == UNSUBSCRIBE:
            self.wire.run_steps(unsubscribe(packet, answers), answers.send)
        elif kind == PINGREQ:
            packet.finish()
            write_packet(answers.writer(), PINGRESP, b"")
        else:
            packet_id = packet.packet_id()
            has_failed = read_reason(kind, packet, table)[0] >= UNSPECIFIED_ERROR
            if kind == PUBREL:
                self._on_release(answers, packet_id)
            else:
                answers.session.acknowledge(kind, packet_id, has_failed and kind == PUBREC)

    def _on_connect(self, packet: Cursor) -> None:
        if self._handshake is not None or self._answers is not None:
            raise ProtocolError("a second CONNECT came")
        connect = read_connect(packet, self._sender.table)
        handshake = self._handshake = Handshake(self._sessions, self._sender, connect, self._opened)
        self._authentication = handshake.authentication
        handshake.start()

    def _opened(self, session: Session) -> None:
        self._answers, self._handshake = Answers(self._sender, session), None

    def _on_auth(self, packet: Cursor) -> None:
        reason, found = read_reason(AUTH, packet, self._sender.table)
        authentication = self._authentication
        if authentication is None:
            raise ProtocolError("AUTH came, but CONNECT named no authentication method")
        if self._handshake is not None:
            authentication.on_auth(reason, found, self._handshake.accept)
        elif self._answers is not None:
            renewed = functools.partial(authentication.renewed, self._answers.session)
            authentication.on_auth(reason, found, renewed)

    def _on_disconnect(self, packet: Cursor) -> None:
        reason, found = read_reason(DISCONNECT, packet, self._sender.table)
        answers = self._answers
        if answers is not None:
            expiry_seconds: int | None = found.get(SESSION_EXPIRY)
            if expiry_seconds and not answers.session.expiry_seconds:
                raise ProtocolError("DISCONNECT cannot give an expiry to a session that had none")
            answers.send()
            answers.session.disconnect(reason != SUCCESS, expiry_seconds)
        is_failure = reason >= UNSPECIFIED_ERROR
        self._sender.close(f"the client left with the reason {reason:#04x}" if is_failure else "")
