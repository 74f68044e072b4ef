# parleymq: compiled
"""Turns messages into a chunk's entries, and a chunk back into messages.

An entry is always AMQP 1.0. Beside it the chunk has an envelope: the message as it came, in the
layout of a queue's block, but without a body that the entry has unchanged.
"""

from __future__ import annotations

from typing import Final

from librt.strings import read_u16_be, read_u32_be, write_u32_be

from parleymq.stacks.model.buffers import Outbox
from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.formats.amqp10.payload import PayloadReader, PayloadWriter
from parleymq.stacks.model.formats.conversion import NO_LIMIT, describe
from parleymq.stacks.model.formats.sub_entries import unpack_sub_entry
from parleymq.stacks.model.message import AMQP091, NOWHERE, Message
from parleymq.stacks.model.ports.streams import UNFILTERED, Chunk
from parleymq.swiftlets.store.blocks import BlockReader, BlockWriter
from parleymq.swiftlets.store.layout import BLOCK_HEADER_BYTES

from .entry_fields import EntryFields

FILTER_VALUE: Final = "x-stream-filter-value"
_FILTER_VALUE_BYTES: Final = b"x-stream-filter-value"
_SUB_BATCH: Final = 0x80
_SUB_BATCH_HEAD_BYTES: Final = 11
_ENVELOPE_BYTES: Final = 320
_BATCH_ITEM_BYTES: Final = 48
_PERSISTENT: Final = b"\x10\0\x02"
"""The AMQP 0-9-1 properties that hold only delivery mode 2, which a shovel then passes on."""

# The first byte of an envelope's body says where the message's own is.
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
        self._fields: Final = EntryFields()
        self._payload: Final = PayloadWriter()
        self._envelopes: Final = BlockWriter()

    def prepare(self, message: Message) -> int:
        """Return the size of the message's entry. `write` must follow."""
        return 4 + self._payload.prepare(self._fields.entry_of(message), 0, message.arrived_at_ms)

    def write(self, out: Outbox, message: Message, offset: int) -> int:
        """Return the size of the message's envelope."""
        payload, envelope, before = self._payload, message.copy(), self._envelopes.size()
        envelope.id = offset
        if payload.body is message.body or payload.body == message.body:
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


class ChunkMessages:
    """Gives a stored chunk's messages in order, each in the format that it came in.

    A message's id is its offset. What is no AMQP 1.0, or a batch that cannot be unpacked, is an
    opaque body.
    """

    def __init__(self, chunk: Chunk, large_bytes: int = NO_LIMIT) -> None:
        """It stops before a batch of more than `large_bytes`, which the caller has to `unpack`."""
        self.is_at_large_batch = False
        self._large_bytes: Final = large_bytes
        self.offset = chunk.first
        """The next offset that can be taken."""
        self.end: Final = chunk.first + chunk.records
        self._chunk: Final = chunk
        self._data: Final[bytes] = bytes(chunk.data)
        self._envelopes: Final = _envelopes_of(chunk)
        self._reader: Final = PayloadReader()
        self._at = 0
        self._bad_batch_at = -1
        self._batch: list[bytes] = []
        """What is left of the current sub-batch, last first."""
        self._own_bytes: Final = 2 * len(self._data) + _ENVELOPE_BYTES * len(self._envelopes)
        self.memory_bytes = self._own_bytes
        """This grows when a sub-batch is unpacked."""

    def take_from(self, wanted: int) -> Message | None:
        """Return the first message at or after this offset, if there is one."""
        while self.offset < self.end and not self.is_at_large_batch:
            message = self._next_in_batch(wanted) if self._batch else self._next_entry(wanted)
            if message is not None:
                return message
        return None

    def unpack(self) -> list[bytes]:
        """Return the next batch's messages, last first, or none if it is bad. A thread may call."""
        try:
            # Its size was checked against the limits when it was published.
            return unpack_sub_entry(self._data, self._at, NO_LIMIT)[::-1]
        except ParleyError:
            return []

    def enter_batch(self, batch: list[bytes]) -> None:
        """Go on with what `unpack` has returned."""
        self.is_at_large_batch, self._batch = False, batch
        if not batch:
            self._bad_batch_at = self._at
            return
        size: int = read_u32_be(self._data, self._at + 7)
        self._at += _SUB_BATCH_HEAD_BYTES + size
        self.memory_bytes = self._own_bytes + sum(map(len, batch)) + _BATCH_ITEM_BYTES * len(batch)

    def _next_in_batch(self, wanted: int) -> Message | None:
        offset, data = self.offset, self._batch.pop()
        self.offset += 1
        if offset < wanted:
            return None
        return _parsed(self._reader, data, 0, len(data), self._chunk, offset)

    def _next_entry(self, wanted: int) -> Message | None:
        data, at, offset = self._data, self._at, self.offset
        if data[at] & _SUB_BATCH:
            return self._open_batch(wanted)
        size: int = read_u32_be(data, at)
        end = self._at = at + 4 + size
        self.offset += 1
        if offset < wanted:
            return None
        envelope = self._envelopes.pop(offset, None)
        if envelope is None:
            return _parsed(self._reader, data, at + 4, end, self._chunk, offset)
        _fill(envelope, data, end)
        return envelope

    def _open_batch(self, wanted: int) -> Message | None:
        data, at, offset = self._data, self._at, self.offset
        records: int = read_u16_be(data, at + 1)
        plain_bytes: int = read_u32_be(data, at + 3)
        size: int = read_u32_be(data, at + 7)
        if offset + records > wanted and at != self._bad_batch_at:
            if max(plain_bytes, size) > self._large_bytes:
                self.is_at_large_batch = True
            else:
                self.enter_batch(self.unpack())
            return None
        self._at = at + _SUB_BATCH_HEAD_BYTES + size
        self.offset += records
        if offset < wanted:
            return None
        return _parsed(self._reader, data, at, self._at, self._chunk, offset)


def messages_of(chunk: Chunk) -> list[Message]:
    reader, messages = ChunkMessages(chunk), []
    while (message := reader.take_from(0)) is not None:
        messages.append(message)
    return messages


def _envelopes_of(chunk: Chunk) -> dict[int, Message]:
    if not chunk.envelopes:
        return {}
    reader = BlockReader([(chunk.first, chunk.first + chunk.records)], chunk.records)
    block = bytes(BLOCK_HEADER_BYTES) + chunk.envelopes
    reader.read(block, 0, len(block))
    return {envelope.id: envelope for envelope in reader.messages}


def _fill(envelope: Message, data: bytes, end: int) -> None:
    note, envelope.stored = envelope.body, False
    if note.startswith(_ENDS_ENTRY):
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
        message = Message(AMQP091, _PERSISTENT, data[start:end], NOWHERE)
    message.id, message.arrived_at_ms, message.durable = offset, chunk.time_ms, True
    return message
