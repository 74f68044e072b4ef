# parleymq: compiled
"""Cuts either end's input into protocol headers and frames (2.2, 2.3), and sends performatives."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from librt.strings import read_u16_be, read_u32_be
from mypy_extensions import i64

from parleymq.stacks.model.formats.amqp10.cursor import ValueCursor
from parleymq.stacks.model.ports.wire import Endpoint, Wire

from .conditions import (
    FRAME_SIZE_TOO_SMALL,
    FRAMING_ERROR,
    ILLEGAL_STATE,
    INVALID_FIELD,
    ConditionError,
)
from .frames import (
    AMQP_FRAME,
    DISPOSITION,
    FLOW,
    HEADER_BYTES,
    MAX_FRAME_BYTES,
    MIN_FRAME_BYTES,
    SASL_FRAME,
    SASL_HEADER,
    TRANSFER,
    WINDOW,
    write_frame,
)
from .performatives import Composite, decode, encode_composite, make
from .session import SessionEndpoint

MAX_HANDSHAKE_FRAME_BYTES: Final = 16 * 1024
MIN_IDLE_MS: Final = 100
_FRAMES_PER_CHECK: Final = 32

OnPerformative = Callable[[int, Composite], None]
"""A callback that gets the channel and each performative but transfer, flow and disposition."""


class ConnectionEndpoint:
    """The connection endpoint (2.4) that the client and the router share."""

    def __init__(self, wire: Wire) -> None:
        self.sessions: dict[int, SessionEndpoint] = {}
        self._last_session: SessionEndpoint | None = None
        self._last_channel = 0
        """Consecutive frames are nearly always for one session, so the latest is kept at hand."""
        """The sessions, by incoming channel number."""
        self.expects_header = True
        self.peer_frame_bytes = MAX_HANDSHAKE_FRAME_BYTES
        self.channel_max = 0
        """The highest channel number that both ends accept."""
        self._frame_bytes = MAX_HANDSHAKE_FRAME_BYTES
        self._kind = AMQP_FRAME
        self._wire = wire
        self._fields = ValueCursor(b"", 0, 0)

    def opened(self, peer: Composite, idle_ms: int, channel_max: int) -> None:
        """Apply the peer's open. It was told `idle_ms`, which is half the real limit (2.4.5)."""
        frame_bytes: int = peer["max_frame_size"]
        peer_idle_ms: int = peer["idle_time_out"]
        if frame_bytes < MIN_FRAME_BYTES:
            raise ConditionError(
                INVALID_FIELD, f"max-frame-size must be at least {MIN_FRAME_BYTES}"
            )
        if 0 < peer_idle_ms < MIN_IDLE_MS:
            raise ConditionError(INVALID_FIELD, f"idle-time-out must be at least {MIN_IDLE_MS} ms")
        self._frame_bytes = MAX_FRAME_BYTES
        self.channel_max = min(peer["channel_max"], channel_max)
        self.peer_frame_bytes = min(frame_bytes, MAX_FRAME_BYTES)
        self._wire.established(peer_idle_ms // 2, 2 * idle_ms)

    def send_header(self, header: bytes) -> None:
        self._wire.out.add(header)
        self._wire.wrote()

    def send(self, channel: int, performative: Composite) -> None:
        kind = SASL_FRAME if performative.name.startswith("sasl-") else AMQP_FRAME
        self.send_encoded(channel, self.encode(performative), kind)

    def send_encoded(self, channel: int, body: bytes, kind: int = AMQP_FRAME) -> None:
        write_frame(self._wire.out, kind, channel, body)
        self._wire.wrote()

    def send_begin(self, channel: int, **fields: int) -> None:
        windows = {"next_outgoing_id": 0, "incoming_window": WINDOW, "outgoing_window": WINDOW}
        self.send(channel, make("begin", **windows, **fields))

    def encode(self, performative: Composite) -> bytes:
        body = encode_composite(performative)
        if HEADER_BYTES + len(body) > self.peer_frame_bytes:
            problem = f"{performative.name} does not fit a frame of {self.peer_frame_bytes} bytes"
            raise ConditionError(FRAME_SIZE_TOO_SMALL, problem)
        return body

    def beat(self) -> None:
        self.send_encoded(0, b"")

    def parse(
        self,
        reader: Endpoint,
        data: bytes,
        position: int,
        on_header: Callable[[bytes], None],
        on_performative: OnPerformative,
    ) -> int:
        reader.needed = HEADER_BYTES
        at: i64 = position
        frames: i64 = 0
        while not reader.suspended and len(data) - at >= HEADER_BYTES:
            if self.expects_header:
                header = data[at : at + HEADER_BYTES]
                self.expects_header = False
                self._kind = SASL_FRAME if header == SASL_HEADER else AMQP_FRAME
                on_header(header)
                at += HEADER_BYTES
                continue
            size: i64 = i64(read_u32_be(data, at))
            offset: i64 = 4 * data[at + 4]
            if not HEADER_BYTES <= offset <= size <= self._frame_bytes:
                raise self._framing_error(size)
            if at + size > len(data):
                reader.needed = size
                break
            if data[at + 5] != self._kind:
                raise ConditionError(FRAMING_ERROR, f"a frame of type {data[at + 5]} is not due")
            if offset < size:
                channel: int = read_u16_be(data, at + 6)
                if channel > self.channel_max and self._kind == AMQP_FRAME:
                    raise ConditionError(
                        FRAMING_ERROR, f"channel {channel} is over {self.channel_max}"
                    )
                self._read_frame(channel, data, at + offset, at + size, on_performative)
            elif self._kind == SASL_FRAME:
                raise ConditionError(FRAMING_ERROR, "a SASL frame is empty")
            at += size
            frames += 1
            if not frames & _FRAMES_PER_CHECK - 1:
                self._wire.check_time()
        # An idle connection must not keep its last read alive.
        self._fields.reset(b"", 0, 0)
        return at

    def forget_sessions(self) -> None:
        self.sessions.clear()
        self._last_session = None

    def _read_frame(
        self, channel: int, data: bytes, start: i64, end: i64, on_performative: OnPerformative
    ) -> None:
        fields = self._fields
        fields.reset(data, start, end)
        code = fields.descriptor()
        if not FLOW <= code <= DISPOSITION:
            # This frame may begin or end a session.
            self._last_session = None
            performative = decode(data, start, end)[0]
            if performative.name.startswith("sasl-") != (self._kind == SASL_FRAME):
                raise ConditionError(ILLEGAL_STATE, f"{performative.name} is out of place")
            on_performative(channel, performative)
            self._wire.check_time()
            return
        session = self._last_session
        if session is None or channel != self._last_channel:
            session = self._last_session = self.sessions.get(channel)
            self._last_channel = channel
        if session is None:
            raise ConditionError(ILLEGAL_STATE, f"channel {channel} has no session")
        if session.ended and code != TRANSFER:
            return
        fields.enter_list()
        if code == TRANSFER:
            session.on_transfer(fields, end)
        elif code == FLOW:
            session.on_flow(fields)
            self._wire.check_time()
        else:
            session.on_disposition(fields)

    def _framing_error(self, size: int) -> Exception:
        if size > self._frame_bytes:
            problem = f"a frame of {size} bytes is over the limit of {self._frame_bytes}"
            return ConditionError(FRAMING_ERROR, problem)
        return ConditionError(FRAMING_ERROR, "a frame's size or data offset is impossible")
