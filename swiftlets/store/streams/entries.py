# parleymq: compiled
"""Turns messages into a chunk's entries, and a chunk back into messages.

An entry is always AMQP 1.0. Beside it the chunk has an envelope: the message as it came, in the
layout of a queue's block, but without what the entry has unchanged.
"""

from __future__ import annotations

from typing import Final

from librt.strings import read_u16_be, read_u32_be, write_u32_be

from parleymq.stacks.model.buffers import Outbox
from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.formats.amqp10.payload import PayloadReader, PayloadWriter
from parleymq.stacks.model.formats.conversion import describe
from parleymq.stacks.model.message import AMQP091, AMQP10, NOWHERE, Message
from parleymq.stacks.model.ports.streams import UNFILTERED, Chunk
from parleymq.swiftlets.store.blocks import BlockReader, BlockWriter
from parleymq.swiftlets.store.layout import BLOCK_HEADER_BYTES

FILTER_VALUE: Final = "x-stream-filter-value"
_FILTER_VALUE_BYTES: Final = b"x-stream-filter-value"
_SUB_BATCH: Final = 0x80
_SUB_BATCH_HEAD_BYTES: Final = 11
_NO_PROPERTIES: Final = b"\0\0"

# The first byte of an envelope's body says where the message's own is.
_IN_ENTRY: Final = b"\0"
"""The entry is the message."""
_ENDS_ENTRY: Final = b"\1"
"""The entry ends with the body, whose size follows."""
_FOLLOWS: Final = b"\2"


def filter_value_of(message: Message) -> bytes:
    if _FILTER_VALUE_BYTES not in message.properties:
        return UNFILTERED
    value = (describe(message).properties or {}).get(FILTER_VALUE)
    if isinstance(value, str):
        return value.encode(errors="replace")
    return value if isinstance(value, bytes) else UNFILTERED


class EntryWriter:
    def __init__(self) -> None:
        self._payload: Final = PayloadWriter()
        self._envelopes: Final = BlockWriter()

    def prepare(self, message: Message) -> int:
        """Return the size of the message's entry. `write` must follow."""
        return 4 + self._payload.prepare(message, 0, message.arrived_at_ms)

    def write(self, out: Outbox, message: Message, offset: int) -> int:
        """Return the size of the message's envelope."""
        payload, envelope, before = self._payload, message.copy(), self._envelopes.size()
        envelope.id = offset
        if message.format == AMQP10 and not message.deliveries:
            envelope.properties, envelope.body = b"", _IN_ENTRY
        elif payload.body is message.body or payload.body == message.body:
            envelope.body = _ENDS_ENTRY + len(message.body).to_bytes(4, "big")
        else:
            envelope.body = _FOLLOWS + message.body
        self._envelopes.add(envelope)
        write_u32_be(out.writer, len(payload.head) + len(payload.body))
        out.add(payload.head)
        out.add(payload.body)
        payload.body = b""
        return self._envelopes.size() - before

    def take_envelopes(self) -> bytes:
        return b"".join(self._envelopes.close().parts) if self._envelopes.count else b""


def messages_of(chunk: Chunk) -> list[Message]:
    """Return a stored chunk's messages, each in the format that it came in.

    A message's id is its offset. What is no AMQP 1.0, such as a sub-batch, is an opaque body.
    """
    data = chunk.data if isinstance(chunk.data, bytes) else bytes(chunk.data)
    envelopes, reader = _envelopes_of(chunk), PayloadReader()
    messages: list[Message] = []
    at, offset = 0, chunk.first
    while at < len(data):
        if data[at] & _SUB_BATCH:
            records: int = read_u16_be(data, at + 1)
            size: int = read_u32_be(data, at + 7)
            end = at + _SUB_BATCH_HEAD_BYTES + size
            messages.append(_parsed(reader, data, at, end, chunk, offset))
            offset += records
        else:
            size = read_u32_be(data, at)
            end = at + 4 + size
            envelope = envelopes.get(offset)
            if envelope is None:
                messages.append(_parsed(reader, data, at + 4, end, chunk, offset))
            else:
                _fill(envelope, reader, data, at + 4, end, chunk)
                messages.append(envelope)
            offset += 1
        at = end
    return messages


def _envelopes_of(chunk: Chunk) -> dict[int, Message]:
    if not chunk.envelopes:
        return {}
    reader = BlockReader([(chunk.first, chunk.first + chunk.records)], chunk.records)
    block = bytes(BLOCK_HEADER_BYTES) + chunk.envelopes
    reader.read(block, 0, len(block))
    return {envelope.id: envelope for envelope in reader.messages}


def _fill(
    envelope: Message, reader: PayloadReader, data: bytes, start: int, end: int, chunk: Chunk
) -> None:
    note, envelope.stored = envelope.body, False
    if note == _IN_ENTRY:
        parsed = _parsed(reader, data, start, end, chunk, envelope.id)
        envelope.format, envelope.properties = parsed.format, parsed.properties
        envelope.body = parsed.body
    elif note.startswith(_ENDS_ENTRY):
        size: int = read_u32_be(note, 1)
        envelope.body = data[end - size : end]
    else:
        envelope.body = note[1:]


def _parsed(
    reader: PayloadReader, data: bytes, start: int, end: int, chunk: Chunk, offset: int
) -> Message:
    try:
        message = reader.read(data, start, end, NOWHERE, chunk.time_ms)
    except ParleyError:
        message = Message(AMQP091, _NO_PROPERTIES, data[start:end], NOWHERE)
    message.id, message.arrived_at_ms, message.durable = offset, chunk.time_ms, True
    return message
