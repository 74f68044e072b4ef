# parleymq: compiled
"""Turns a table into a codec.

A frame is a 32-bit big-endian length and that many bytes. In the inline payload encoding they are
one msgpack value. In the opaque one they are a 32-bit length, the msgpack, and the messages.
"""

from __future__ import annotations

import functools
from typing import Any, Final

from librt.strings import read_u32_be, write_u32_be

from parleymq.stacks.model.buffers import Outbox
from parleymq.stacks.model.errors import ProtocolError
from parleymq.stacks.model.message import Message

from .fields import RecordCodec, new_packer, pack_in_place, unpack
from .message_codec import Batch, MessageCodec, find_last_body
from .table import FRAME_KEY, Direction, FieldType, Frame, Layout, Table

LENGTH_BYTES: Final = 4
_LARGE_BYTES: Final = 128 * 1024
_KEPT_BUFFER_BYTES: Final = 256 * 1024


class FrameCodec:
    """The layout of one kind of frame."""

    def __init__(self, frame: Frame, named: bool) -> None:
        self.code = frame.code
        self.name = frame.name
        self.goes_up = frame.direction is not Direction.DOWN
        self.goes_down = frame.direction is not Direction.UP
        self.record = RecordCodec(frame.name, frame.fields, named)
        kinds = list(frame.fields.values())
        self.many = FieldType.MESSAGES in kinds
        carried = FieldType.MESSAGES if self.many else FieldType.MESSAGE
        self.messages_at = kinds.index(carried) if carried in kinds else -1


class Decoded:
    """A decoded frame. Its messages are in `messages`, and not among its `fields`."""

    def __init__(self, frame: FrameCodec, fields: dict[str, Any], messages: list[Message]) -> None:
        self.name = frame.name
        self.frame = frame
        self.fields = fields
        self.messages = messages


class _TableCodecs:
    """The frame and message codecs of one table, which all its connections share."""

    def __init__(self, table: Table) -> None:
        self.named = table.layout is Layout.NAMED
        self.messages = MessageCodec(table)
        frames = [FrameCodec(frame, self.named) for frame in table.frames]
        self.by_name = {frame.name: frame for frame in frames}
        self.by_code = {frame.code: frame for frame in frames}


_codecs_of: Final = functools.cache(_TableCodecs)


class Codec:
    """Encodes and decodes the frames of one connection.

    A field that the table lacks is silently left out, so a caller must check the stack's features
    first.
    """

    def __init__(self, table: Table) -> None:
        self._codecs: _TableCodecs = _codecs_of(table)
        self._pack = new_packer()
        self._pack_envelope = new_packer()

    def has(self, name: str) -> bool:
        return name in self._codecs.by_name

    def batch(self, name: str) -> Batch:
        """Return a batch that gathers messages for frames of this name."""
        return Batch(self._codecs.messages, self._pack_envelope, self._codecs.by_name[name].many)

    def encode(
        self, out: Outbox, name: str, fields: dict[str, Any], batch: Batch | None = None
    ) -> None:
        """Write one frame. It takes the messages out of the batch."""
        codecs = self._codecs
        frame = codecs.by_name[name]
        opaque = codecs.messages.opaque
        values = [fields.get(field.name, field.empty) for field in frame.record.fields]
        inline_bytes = 0
        if batch is not None:
            inline = None if opaque else batch.laid_out if frame.many else batch.laid_out[0]
            values[frame.messages_at] = batch.count if opaque else inline
            inline_bytes = 0 if opaque else batch.size
            batch.clear()
        laid_out = frame.record.lay_out(values)
        value = {FRAME_KEY: name, **laid_out} if codecs.named else [frame.code, *laid_out]
        if inline_bytes > _LARGE_BYTES:
            packed = pack_in_place(value, inline_bytes)
            write_u32_be(out.writer, len(packed))
            out.refer(packed, len(packed))
            return
        head: bytes = self._pack(value)
        if len(head) > _KEPT_BUFFER_BYTES:
            # A packer never gives back what its buffer has grown to.
            self._pack = new_packer()
        if opaque:
            tail_bytes = 0 if batch is None else batch.tail.size()
            write_u32_be(out.writer, LENGTH_BYTES + len(head) + tail_bytes)
        write_u32_be(out.writer, len(head))
        out.add(head)
        if opaque and batch is not None:
            out.absorb(batch.tail)

    def last_body_at(self, data: bytes, start: int, end: int) -> int:
        """For a frame that runs past `data`, return where its last body begins, or else 0."""
        if not self._codecs.messages.opaque or start + LENGTH_BYTES > len(data):
            return 0
        head_bytes: int = read_u32_be(data, start)
        return find_last_body(data, start + LENGTH_BYTES + head_bytes, end)

    def decode(
        self, data: bytes, start: int, end: int, now_ms: int, last_body: bytes = b""
    ) -> Decoded:
        """Decode a frame without its length. If `last_body` is given, `end` is where it began."""
        codec = self._codecs.messages
        head_end = end
        if codec.opaque:
            head_bytes: int = read_u32_be(data, start) if end - start >= LENGTH_BYTES else end
            start += LENGTH_BYTES
            head_end = start + head_bytes
            if head_end > end:
                raise ProtocolError("a frame's fields run past its end")
        is_large = head_end - start > _LARGE_BYTES
        head = unpack(memoryview(data)[start:head_end] if is_large else data[start:head_end])
        frame = self._take_frame(head)
        values = frame.record.values_in(head)
        fields: dict[str, Any] = {}
        for index, field in enumerate(frame.record.fields):
            if index != frame.messages_at:
                fields[field.name] = values[index]
        carried: Any = values[frame.messages_at] if frame.messages_at >= 0 else 0
        if codec.opaque:
            messages = codec.read_opaque(data, head_end, end, now_ms, last_body)
            if carried != len(messages) or (len(messages) > 1 and not frame.many):
                raise ProtocolError(f"{frame.name} has the wrong number of messages")
        elif frame.messages_at < 0:
            messages = []
        elif not frame.many:
            messages = [codec.read(carried, now_ms)]
        elif isinstance(carried, list):
            messages = [codec.read(item, now_ms) for item in carried]
        else:
            raise ProtocolError(f"the messages of {frame.name} must be a list")
        return Decoded(frame, fields, messages)

    def _take_frame(self, head: Any) -> FrameCodec:
        """Remove the name or code from a frame's msgpack, and return that frame's codec."""
        codecs = self._codecs
        frame = None
        if codecs.named and type(head) is dict:
            name = head.pop(FRAME_KEY, None)
            frame = codecs.by_name.get(name) if type(name) is str else None
        elif not codecs.named and type(head) is list and head:
            code = head.pop(0)
            frame = codecs.by_code.get(code) if type(code) is int else None
        if frame is None:
            raise ProtocolError("a frame is not one of this version's")
        return frame
