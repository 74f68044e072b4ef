# parleymq: compiled
"""The router's end of one STOMP connection. It parses frames, and hands them to the session."""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from typing import Any, Final

from parleymq.stacks.model.errors import ConnectionLost, ParleyError
from parleymq.stacks.model.parts import Parts
from parleymq.stacks.model.ports.broker import Broker
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.ports.wire import Endpoint, Wire

from .dialect import Dialect, dotted
from .frames import Frame, HeaderCodec, Parser, plain_frame
from .login import log_in
from .session import Session, error_frame
from .subscriber import MessageWriter


class ServerEnd(Endpoint):
    def __init__(self, dialect: Dialect, wire: Wire, broker: Broker) -> None:
        super().__init__(wire)
        self._dialect: Final = dialect
        self._broker: Final = broker
        self._codec: Final = HeaderCodec(dialect)
        self._parser: Final = Parser(self._codec, Parts(wire.input))
        self._session: Session | None = None
        self._is_closed = False

    def parse(self, data: bytes, position: int) -> int:
        parser = self._parser
        while position < len(data) and not self.suspended:
            if self._is_closed or (self._session is not None and self._session.is_ending):
                return len(data)
            try:
                frame = parser.read(data, position)
                position = parser.position
                if frame is not None:
                    self._on_frame(frame)
                elif parser.needs_fetch:
                    parser.body.fetch(self._on_fetched)
            except ParleyError as error:
                self._fail(
                    error, None if parser.frame is None else parser.frame.headers.get("receipt")
                )
        return position

    def blocked(self, reason: str) -> None:
        if self._session is not None and not reason:
            self._session.unblock()

    def drained(self) -> None:
        if self._session is not None:
            self._session.subscribers.wake()

    def beat(self) -> None:
        self._write(b"\n")

    def fell_silent(self, problem: str) -> None:
        self._write(error_frame(self._codec, ConnectionLost(problem), None))
        self.wire.close(problem)

    def fail(self, error: ParleyError) -> None:
        self._fail(error, None)

    def channels(self) -> list[dict[str, Any]]:
        return [] if self._session is None else [self._session.describe()]

    def state_bytes(self) -> int:
        held = len(self._parser.partial_head)
        return held if self._session is None else held + self._session.state_bytes()

    def closing_steps(self) -> Iterator[None]:
        return iter(()) if self._session is None else self._session.subscribers.closing_steps()

    def lost(self) -> None:
        session, self._session, self._is_closed = self._session, None, True
        self._parser.body.drop()
        if session is not None:
            session.lost()

    def _on_frame(self, frame: Frame) -> None:
        if self._session is None:
            log_in(frame, self.wire, self._broker, self._opened, self.fail)
        elif not self._session.is_ending:
            self._session.handle(frame)

    def _on_fetched(self) -> None:
        self._on_frame(self._parser.finish())

    def _opened(self, client: Client, headers: dict[str, str]) -> None:
        id = secrets.token_hex(8)
        writer = MessageWriter(self.wire, self._codec, self._dialect.has_ack_header, self.fail)
        self._session = Session(self._broker, client, writer, id)
        self._parser.max_body_bytes = self._broker.limits.max_message_bytes
        version = dotted(self._dialect.version)
        self._write(plain_frame("CONNECTED", {"version": version, "session": id} | headers))

    def _fail(self, error: ParleyError, receipt: str | None) -> None:
        if self._session is not None:
            self._session.fail(error, receipt)
        elif not self._is_closed:
            self._is_closed = True
            self._write(error_frame(self._codec, error, receipt))
            self.wire.close(str(error))

    def _write(self, data: bytes) -> None:
        self.wire.out.add(data)
        self.wire.wrote()
