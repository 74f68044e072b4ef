# parleymq: compiled
"""Writes frames (2.3). Transfer, disposition and flow are written without building a value."""

from __future__ import annotations

from typing import Final

from librt.strings import BytesWriter, write_u16_be, write_u32_be

from parleymq.stacks.model.buffers import Outbox
from parleymq.stacks.model.formats.amqp10.writer import write_uint

AMQP_HEADER: Final = b"AMQP\x00\x01\x00\x00"
SASL_HEADER: Final = b"AMQP\x03\x01\x00\x00"
HEADER_BYTES: Final = 8
MIN_FRAME_BYTES: Final = 512
MAX_FRAME_BYTES: Final = 1024 * 1024
TRANSFER_OVERHEAD_BYTES: Final = 72
"""The most bytes that `write_transfer` puts before a payload."""

AMQP_FRAME: Final = 0
SASL_FRAME: Final = 1

FLOW: Final = 0x13
TRANSFER: Final = 0x14
DISPOSITION: Final = 0x15

ABSENT: Final = -1
"""This stands for a numeric field that is null."""
SERIAL: Final = 0xFFFFFFFF
"""Counts and ids wrap on the wire, and are masked with this."""
WINDOW: Final = 1 << 30
"""The session window is so large that only link credit ever holds a peer back."""

# A transfer's flags.
SETTLED: Final = 1
MORE: Final = 2
RESUME: Final = 4


def write_frame(out: Outbox, kind: int, channel: int, body: bytes) -> None:
    _write_header(out.writer, len(body), kind, channel)
    out.add(body)


def write_transfer(
    writer: BytesWriter,
    channel: int,
    handle: int,
    delivery_id: int,
    tag: bytes,
    flags: int,
    size: int,
) -> None:
    """Write a transfer up to its payload of `size` bytes. An empty tag becomes the id."""
    last_fields = 5 if flags & RESUME else 2 if flags & MORE else 1
    numbers = (5 if handle > 255 else 2 if handle else 1) + (
        5 if delivery_id > 255 else 2 if delivery_id else 1
    )
    length = numbers + 3 + (len(tag) or 4) + last_fields
    write_u32_be(writer, HEADER_BYTES + 6 + length + size)
    write_u32_be(writer, 0x02000000 | channel)
    write_u32_be(writer, 0x005300C0 | TRANSFER << 8)
    write_u16_be(writer, (length + 1) << 8 | 4 + last_fields)
    write_uint(writer, handle)
    write_uint(writer, delivery_id)
    if tag:
        write_u16_be(writer, 0xA000 | len(tag))
        writer.write(tag)
    else:
        write_u16_be(writer, 0xA004)
        write_u32_be(writer, delivery_id)
    write_u16_be(writer, 0x4341 if flags & SETTLED else 0x4342)
    if last_fields > 1:
        writer.append(0x41 if flags & MORE else 0x42)
    if flags & RESUME:
        writer.write(b"\x40\x40\x41")


def write_disposition(
    out: Outbox, channel: int, receiver: bool, first: int, last: int, settled: bool, state: bytes
) -> None:
    fields = BytesWriter()
    fields.append(0x41 if receiver else 0x42)
    write_uint(fields, first & SERIAL)
    _write_optional(fields, ABSENT if last == first else last & SERIAL)
    fields.append(0x41 if settled else 0x42)
    fields.write(state)
    _write_performative(out, channel, DISPOSITION, 5 if state else 4, fields)


def write_flow(out: Outbox, channel: int, numbers: list[int], drain: bool) -> None:
    """Write a flow. The numbers are the session's four and then a link's, in field order."""
    fields = BytesWriter()
    for number in numbers:
        _write_optional(fields, number)
    if drain:
        fields.append(0x41)
    _write_performative(out, channel, FLOW, len(numbers) + drain, fields)


def _write_performative(
    out: Outbox, channel: int, code: int, count: int, fields: BytesWriter
) -> None:
    writer = out.writer
    length: int = len(fields)
    _write_header(writer, length + (6 if length < 255 else 12), AMQP_FRAME, channel)
    _write_list_head(writer, code, length, count)
    writer.write(fields.getvalue())


def _write_header(writer: BytesWriter, size: int, kind: int, channel: int) -> None:
    write_u32_be(writer, HEADER_BYTES + size)
    write_u32_be(writer, 0x02000000 | kind << 16 | channel)


def _write_list_head(writer: BytesWriter, code: int, length: int, count: int) -> None:
    if length < 255:
        write_u32_be(writer, 0x005300C0 | code << 8)
        write_u16_be(writer, (length + 1) << 8 | count)
    else:
        write_u32_be(writer, 0x005300D0 | code << 8)
        write_u32_be(writer, length + 4)
        write_u32_be(writer, count)


def _write_optional(writer: BytesWriter, number: int) -> None:
    if number == ABSENT:
        writer.append(0x40)
    else:
        write_uint(writer, number)
