# parleymq: compiled
"""Reads and writes frames (section 4.2.3): type, channel, size, payload and end octet."""

from __future__ import annotations

import functools
from typing import Any, Final

from librt.strings import (
    BytesWriter,
    read_u16_be,
    read_u32_be,
    read_u64_be,
    write_u16_be,
    write_u32_be,
    write_u64_be,
)
from mypy_extensions import i64, mypyc_attr

from parleymq.stacks.model.errors import ParleyError, ProtocolError
from parleymq.stacks.model.parts import InputMemory, Parts
from parleymq.stacks.model.ports.wire import Endpoint, Wire

from .codec import encode
from .errors import UNEXPECTED_FRAME, AmqpError

PROTOCOL_HEADER: Final = b"AMQP\x00\x00\x09\x01"
METHOD: Final = 1
HEADER: Final = 2
BODY: Final = 3
HEARTBEAT: Final = 8
FRAME_END: Final = 0xCE
FRAME_OVERHEAD_BYTES: Final = 8
MIN_FRAME_BYTES: Final = 4096
DEFAULT_FRAME_BYTES: Final = 131072
CONTENT_PREFIX_BYTES: Final = 12
"""The size of a content header's class, weight and body size, which precede the properties."""

_FRAME_HEADER_BYTES: Final = 7
_BASIC_CLASS: Final = 60
_FRAMES_PER_CHECK: Final = 128


@mypyc_attr(allow_interpreted_subclasses=True)
class Amqp091Endpoint(Endpoint):
    """The framing that the client and the router share, after the protocol header."""

    def __init__(self, wire: Wire) -> None:
        super().__init__(wire)
        self.frame_max = DEFAULT_FRAME_BYTES

    def on_frame(self, kind: int, channel: int, data: bytes, start: int, end: int) -> None:
        """Act on the payload from `start` to `end`. A `ParleyError` goes to `fail`."""
        raise NotImplementedError

    def finish_body(self, channel: int) -> None:
        """A channel's body has been read back from disk. An empty frame now completes it."""
        self.on_frame(BODY, channel, b"", 0, 0)

    def parse(self, data: bytes, position: int) -> int:
        at: i64 = position
        frames: i64 = 0
        try:
            while not self.suspended:
                if len(data) - at < _FRAME_HEADER_BYTES:
                    self.needed = _FRAME_HEADER_BYTES
                    break
                size: int = read_u32_be(data, at + 3)
                # Like RabbitMQ, accept clients that count only the payload against frame_max.
                if size > self.frame_max:
                    raise ProtocolError(
                        f"a frame of {size + FRAME_OVERHEAD_BYTES} bytes"
                        f" is over the limit of {self.frame_max}"
                    )
                start = at + _FRAME_HEADER_BYTES
                end = start + size
                if end >= len(data):
                    self.needed = size + FRAME_OVERHEAD_BYTES
                    break
                if data[end] != FRAME_END:
                    raise ProtocolError("a frame lacks its end octet")
                self.on_frame(data[at], read_u16_be(data, at + 1), data, start, end)
                at = end + 1
                frames += 1
                if not frames & _FRAMES_PER_CHECK - 1:
                    self.wire.check_time()
        except ParleyError as error:
            # The frames after this one cannot be found, so there will be no close-ok to wait for.
            self.fail(error)
            self.wire.close(str(error))
            return len(data)
        return at

    def send(self, channel: int, name: str, fields: dict[str, Any]) -> None:
        payload = encode(name, fields)
        writer = self.wire.out.writer
        begin_frame(writer, METHOD, channel, len(payload))
        writer.write(payload)
        writer.append(FRAME_END)
        self.wire.wrote()

    def beat(self) -> None:
        writer = self.wire.out.writer
        begin_frame(writer, HEARTBEAT, 0, 0)
        writer.append(FRAME_END)
        self.wire.wrote()

    def send_content(self, channel: int, properties: bytes, body: bytes) -> None:
        wire = self.wire
        out = wire.out
        writer = out.writer
        begin_frame(writer, HEADER, channel, CONTENT_PREFIX_BYTES + len(properties))
        write_u32_be(writer, _BASIC_CLASS << 16)
        write_u64_be(writer, len(body))
        writer.write(properties)
        writer.append(FRAME_END)
        max_part_bytes = self.frame_max - FRAME_OVERHEAD_BYTES
        if len(body) > max_part_bytes:
            for start in range(0, len(body), max_part_bytes):
                end = min(start + max_part_bytes, len(body))
                begin_frame(writer, BODY, channel, end - start)
                out.add_part(body, start, end)
                writer.append(FRAME_END)
        elif body:
            begin_frame(writer, BODY, channel, len(body))
            out.add(body)
            writer.append(FRAME_END)
        wire.wrote()


def begin_frame(writer: BytesWriter, kind: int, channel: int, size: int) -> None:
    writer.append(kind)
    write_u16_be(writer, channel)
    write_u32_be(writer, size)


class Content:
    """Puts together the header and body frames that follow a method on one channel."""

    def __init__(self, memory: InputMemory | None = None) -> None:
        self.expected = METHOD
        self.properties = b""
        self.body_bytes = 0
        self._parts: Final = Parts(InputMemory() if memory is None else memory)

    def read_header(self, data: bytes, start: int, end: int) -> None:
        if end - start < CONTENT_PREFIX_BYTES + 2:
            raise ProtocolError("a content header is too short")
        # The weight, which follows the class, must be zero (section 4.2.6.1).
        if read_u32_be(data, start) != _BASIC_CLASS << 16:
            raise AmqpError(UNEXPECTED_FRAME, "expected content header for class 60, of weight 0")
        self.body_bytes = read_u64_be(data, start + 4)
        self.properties = data[start + CONTENT_PREFIX_BYTES : end]
        self.expected = BODY if self.body_bytes else METHOD

    def read_body(self, data: bytes, start: int, end: int) -> bytes | None:
        """Add a body frame. Return the body once it is complete, and None until then."""
        parts = self._parts
        if end - start == self.body_bytes and not parts.size:
            self.expected = METHOD
            return data[start:end]
        if parts.size + end - start > self.body_bytes:
            raise ProtocolError("a body is longer than its content header says")
        parts.add(data, start, end)
        if parts.size < self.body_bytes or parts.file:
            return None
        self.expected = METHOD
        return b"".join(parts.take())

    def fetch_if_whole(self, endpoint: Amqp091Endpoint, channel: int) -> None:
        """`read_body` does not return a body that is on disk. This reads it back."""
        if self._parts.size == self.body_bytes:
            self._parts.fetch(functools.partial(endpoint.finish_body, channel))

    def drop(self) -> None:
        self._parts.drop()
        self.expected = METHOD

    def check_kind(self, kind: int) -> None:
        if kind != self.expected:
            names = {METHOD: "a method", HEADER: "a content header", BODY: "a content body"}
            raise AmqpError(UNEXPECTED_FRAME, f"expected {names[self.expected]}, got {names[kind]}")
