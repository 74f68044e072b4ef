# parleymq: compiled
"""Blocks of messages: the unit that is checksummed and read back.

A block is its size, its CRC-32, and messages in the order of their ids. A message is its id, the
sizes of its head and body, then both. A head of size 0 repeats the one before.
"""

from __future__ import annotations

from typing import Final

from librt.strings import (
    BytesWriter,
    read_i16_be,
    read_u16_be,
    read_u32_be,
    read_u64_be,
    write_i16_be,
    write_u16_be,
    write_u32_be,
    write_u64_be,
)
from zlib_ng.zlib_ng import crc32

from parleymq.stacks.model.buffers import Outbox
from parleymq.stacks.model.message import AMQP10, NOWHERE, Message, unpack_address

from .layout import BLOCK_HEADER_BYTES, STREAM_BLOCK, STREAM_TAG, CommitIndexReader, Span

BLOCK_BYTES: Final = 16 * 1024
_ENTRY_BYTES: Final = 16
_FIXED_HEAD_BYTES: Final = 34
_DURABLE: Final = 1
_MAY_REPEAT: Final = 2
"""Release 0.1.0 takes this flag for `_DURABLE`.

That does no harm, because it never reads a transient message of an earlier run.
"""


class Block:
    def __init__(self, first: int, end: int, count: int, parts: list[bytes | memoryview]) -> None:
        self.first = first
        self.end = end
        self.count = count
        self.is_copy = False
        """The cleaner copied the block. It replaces the extents within its range of ids."""
        self.moved_runs = 0
        """In format 1, this counts the entries that put a copy's messages back in queues."""
        self.body_id = 0
        """The id of the message that has the body of this block's one message, or 0."""
        self.stream = 0
        """The number of the stream whose block it is. `first` and `end` are then offsets."""
        self.time_ms = 0
        self.begins_span = False
        self.parts = parts
        self.size = BLOCK_HEADER_BYTES + sum([len(part) for part in parts])
        self._header = b""

    def span(self) -> Span:
        return Span(self.first, self.end, self.count, self.size, self.time_ms)

    def header(self) -> bytes:
        """Return the block's size and checksum.

        They are computed late, since a block that is consumed before it is written needs no
        checksum.
        """
        if not self._header:
            checksum = 0
            for part in self.parts:
                checksum = crc32(part, checksum)
            out = BytesWriter()
            write_u32_be(out, self.size - BLOCK_HEADER_BYTES)
            write_u32_be(out, checksum)
            self._header = out.getvalue()
        return self._header


class BlockWriter:
    def __init__(self) -> None:
        self.count = 0
        self._out = Outbox()
        self._first = 0
        self._last = 0
        self._previous: Message | None = None

    def size(self) -> int:
        return self._out.size()

    def add(self, message: Message) -> None:
        writer = self._out.writer
        previous = self._previous
        if (
            previous is not None
            and message.arrived_at_ms == previous.arrived_at_ms
            and message.same_envelope(previous)
            and message.may_repeat == previous.may_repeat
            and message.properties == previous.properties
        ):
            write_u64_be(writer, message.id)
            write_u32_be(writer, 0)
            write_u32_be(writer, len(message.body))
        else:
            start = len(writer)
            try:
                _write_head(writer, message)
            except Exception:
                # Half a head would corrupt the messages around it, and the checksum would pass.
                writer.truncate(start)
                raise
            previous = self._previous = message.copy()
            previous.deliveries = message.deliveries
        self._out.add(message.body)
        if not self.count:
            self._first = message.id
        self._last = message.id
        self.count += 1

    def close(self) -> Block:
        block = Block(self._first, self._last + 1, self.count, self._out.take())
        self.count = 0
        self._previous = None
        return block


def _write_head(writer: BytesWriter, message: Message) -> None:
    address = message.address.packed
    variable_bytes = len(address) + len(message.extra) + len(message.properties)
    write_u64_be(writer, message.id)
    write_u32_be(writer, _FIXED_HEAD_BYTES + variable_bytes)
    write_u32_be(writer, len(message.body))
    writer.append(message.format)
    writer.append((_DURABLE if message.durable else 0) | (_MAY_REPEAT if message.may_repeat else 0))
    write_i16_be(writer, message.priority)
    write_u64_be(writer, message.arrived_at_ms)
    write_u64_be(writer, message.expires_at_ms)
    write_u64_be(writer, message.deliver_at_ms)
    write_u16_be(writer, len(address))
    write_u32_be(writer, len(message.extra))
    writer.write(address)
    writer.write(message.extra)
    writer.write(message.properties)


def block_end(data: bytes, at: int) -> int:
    """Return where the block that begins at `at` ends, or -1 if it is cut short or corrupt."""
    start = at + BLOCK_HEADER_BYTES
    if start > len(data):
        return -1
    size: int = read_u32_be(data, at)
    if not size or start + size > len(data):
        return -1
    sound = crc32(memoryview(data)[start : start + size]) == read_u32_be(data, at + 4)
    return start + size if sound else -1


def is_block_of(entry: CommitIndexReader, data: bytes, at: int) -> bool:
    """Return whether the block at `at` is intact and is the one that the entry describes.

    In a reused file, a crash can leave an intact but old block in its place.
    """
    if entry.size < BLOCK_HEADER_BYTES + _ENTRY_BYTES or block_end(data, at) != at + entry.size:
        return False
    id: int = read_u64_be(data, at + BLOCK_HEADER_BYTES)
    if entry.kind == STREAM_BLOCK:
        first: int = read_u64_be(data, at + BLOCK_HEADER_BYTES + 8)
        return id == STREAM_TAG | entry.stream and first == entry.first
    return entry.first <= id < entry.end


def is_stream_block(data: bytes, at: int) -> bool:
    return data[at + BLOCK_HEADER_BYTES] == STREAM_TAG >> 56


def last_body_at(front: bytes, size: int) -> int:
    """Return the offset of a block's last body, or -1 if `front` does not reach that far.

    `front` is the block's first bytes, whose checksum has not been verified yet.
    """
    position = BLOCK_HEADER_BYTES
    while position + _ENTRY_BYTES <= len(front):
        head_bytes: int = read_u32_be(front, position + 8)
        body_bytes: int = read_u32_be(front, position + 12)
        body_at = position + _ENTRY_BYTES + head_bytes
        position = body_at + body_bytes
        if position == size and body_at <= len(front):
            return body_at
    return -1


def arrival_in(front: bytes, id: int) -> int:
    """Return when a message arrived, from its block's unverified first bytes, or else 0."""
    position, arrived_at_ms = BLOCK_HEADER_BYTES, 0
    while position + _ENTRY_BYTES + _FIXED_HEAD_BYTES <= len(front):
        entry_id: int = read_u64_be(front, position)
        head_bytes: int = read_u32_be(front, position + 8)
        body_bytes: int = read_u32_be(front, position + 12)
        if head_bytes:
            arrived_at_ms = read_u64_be(front, position + _ENTRY_BYTES + 4)
        if entry_id == id:
            return arrived_at_ms
        position += _ENTRY_BYTES + head_bytes + body_bytes
    return 0


def is_valid_block(front: bytes, last_body: bytes) -> bool:
    """Verify the size and checksum of a block that was read in two parts."""
    size = len(front) + len(last_body) - BLOCK_HEADER_BYTES
    checksum = crc32(last_body, crc32(front[BLOCK_HEADER_BYTES:]))
    return size == read_u32_be(front, 0) and checksum == read_u32_be(front, 4)


class BlockReader:
    """Picks the messages with wanted ids out of verified blocks, which it is given in order."""

    def __init__(self, wanted: list[tuple[int, int]], limit: int) -> None:
        self.messages: list[Message] = []
        self._wanted = wanted
        self._limit = limit
        self._run = 0
        self._last_id = -1
        self._address = NOWHERE

    def read(self, data: bytes, at: int, end: int, last_body: bytes = b"") -> None:
        """Read one block. A large last body may be passed separately, which saves a copy.

        Raises IndexError or ValueError if the content is malformed although its checksum is good.
        """
        whole_end = end + len(last_body)
        position = at + BLOCK_HEADER_BYTES
        head_at = head_end = 0
        template: Message | None = None
        while position < end and len(self.messages) < self._limit:
            id: int = read_u64_be(data, position)
            head_bytes: int = read_u32_be(data, position + 8)
            body_bytes: int = read_u32_be(data, position + 12)
            body_at = position + _ENTRY_BYTES + head_bytes
            if head_bytes:
                head_at, head_end = position + _ENTRY_BYTES, body_at
                template = None
            position = body_at + body_bytes
            if position > whole_end or not head_end or id <= self._last_id:
                raise ValueError("a message is out of place")
            self._last_id = id
            while id >= self._wanted[self._run][1]:
                if self._run + 1 == len(self._wanted):
                    return
                self._run += 1
            if id >= self._wanted[self._run][0]:
                message = (
                    self._head(data, head_at, head_end) if template is None else template.copy()
                )
                template = message
                message.id = id
                message.body = last_body if position > end else data[body_at:position]
                message.stored = True
                self.messages.append(message)

    def _head(self, data: bytes, at: int, end: int) -> Message:
        address_bytes: int = read_u16_be(data, at + 28)
        extra_bytes: int = read_u32_be(data, at + 30)
        extra_at = at + _FIXED_HEAD_BYTES + address_bytes
        if extra_at + extra_bytes > end or data[at] > AMQP10:
            raise ValueError("a message's head is wrong")
        packed = data[at + _FIXED_HEAD_BYTES : extra_at]
        if packed != self._address.packed:
            self._address = unpack_address(packed)
        message = Message(data[at], data[extra_at + extra_bytes : end], b"", self._address)
        message.durable = data[at + 1] & _DURABLE != 0
        message.may_repeat = data[at + 1] & _MAY_REPEAT != 0
        message.priority = read_i16_be(data, at + 2)
        message.arrived_at_ms = read_u64_be(data, at + 4)
        message.expires_at_ms = read_u64_be(data, at + 12)
        message.deliver_at_ms = read_u64_be(data, at + 20)
        message.extra = data[extra_at : extra_at + extra_bytes]
        return message
