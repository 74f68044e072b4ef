# parleymq: compiled
"""Gathers what a stream is given into blocks, and puts those in the commit."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Final

from parleymq.stacks.model.buffers import Outbox
from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.streams import MAX_CHUNK_ENTRIES, UNFILTERED, most_chunk_entries
from parleymq.swiftlets.store.blocks import Block
from parleymq.swiftlets.store.committer import Gatherer
from parleymq.swiftlets.store.store import Store

from .blocks import OVERHEAD_BYTES, ChunkHead
from .bloom import bloom_filter
from .entries import EntryWriter, filter_value_of
from .named_numbers import NamedNumbers
from .retention import Retention
from .spans import StreamSpans

CHUNK_BYTES: Final = 256 * 1024
"""A chunk takes nothing that would make it larger than this, unless it is empty."""
_MOST_SMALL_CHUNKS: Final = 256
"""A short stream has small chunks, to keep near its limit. Only so many of them wait for a sync."""
_MOST_RECORDS: Final = 65535
_FILTER_VALUES_PER_BYTE: Final = 2
"""With more values than this in a chunk, its Bloom filter would rule out too few."""
_COPY_GRAIN_MS: Final = 1000
_ANY_VALUE: Final = b"\xff"
"""This Bloom filter has every bit set."""


class Appended:
    """A chunk on its way to the disk, which readers at the stream's end get from memory."""

    def __init__(
        self, head: ChunkHead, data: list[bytes | memoryview], bloom: bytes, envelopes: bytes
    ) -> None:
        self.head = head
        self.data = data
        self.bloom = bloom
        self.envelopes = envelopes


class Appender(Gatherer):
    def __init__(
        self,
        store: Store,
        stream: int,
        spans: StreamSpans,
        retention: Retention,
        sequences: NamedNumbers,
    ) -> None:
        self.end = spans.end()
        """The offset that the next message gets."""
        self.filter_bytes = 16
        self.keeps_data = False
        """Whether anyone wants the data of the chunks that are reported as synced."""
        self.on_synced: Callable[[list[Appended]], None] | None = None
        self._store: Final = store
        self._committer: Final = store.committer
        self._stream: Final = stream
        self._retention: Final = retention
        self._sequences: Final = sequences
        self._time_ms = spans.placed[-1].span.time_ms if spans.placed else 0
        self._head = ChunkHead(self.end)
        self._data: Final = Outbox()
        self._entries: EntryWriter | None = None
        self._counted_bytes = 0
        self._filter_values: set[bytes] = set()
        self._has_unfiltered = False
        self._has_unknown_values = False
        self._changed_sequences: dict[str, None] = {}
        self._closed: list[Appended] = []
        self._unsynced_chunks = 0
        self._dirty = False

    def append(self, data: bytes, entries: int, records: int, filter_values: list[bytes]) -> None:
        if not (0 < entries <= MAX_CHUNK_ENTRIES and entries <= records <= _MOST_RECORDS * entries):
            # A start would refuse such a block, and with it the whole store.
            raise PreconditionFailed(f"a stream cannot take {records} records in {entries} entries")
        self._make_room(len(data), entries)
        self._data.add(data)
        if filter_values:
            self._filter_values.update(filter_values)
        else:
            self._has_unfiltered = True
        self._note_added(entries, records, len(data), self._store.turn.now_ms())

    def append_copy(self, data: bytes, entries: int, records: int, time_ms: int) -> None:
        """Append checked entries that were written at this time, with unknown filter values."""
        if time_ms // _COPY_GRAIN_MS > self._time_ms // _COPY_GRAIN_MS:
            self._close_chunk()
        self._make_room(len(data), entries)
        self._data.add(data)
        self._has_unknown_values = True
        self._note_added(entries, records, len(data), time_ms)

    def begin_at(self, offset: int) -> None:
        self.end, self._head = offset, ChunkHead(offset)

    def skip_to(self, offset: int, time_ms: int) -> None:
        """Leave the offsets before this one without messages. An append must follow."""
        if offset > self.end:
            self._close_chunk()
            self._note_added(0, offset - self.end, 0, time_ms)
            self._close_chunk()

    def append_message(self, message: Message) -> None:
        if self._entries is None:
            self._entries = EntryWriter()
        value = filter_value_of(message)
        size = self._entries.prepare(message)
        self._make_room(size, 1)
        size += self._entries.write(self._data, message, self.end)
        if value:
            self._filter_values.add(value)
        else:
            self._has_unfiltered = True
        self._note_added(1, 1, size, self._store.turn.now_ms())

    def set_sequence(self, name: str, sequence: int) -> None:
        """Call this after an append, with which the sequence is then stored."""
        self._sequences.note(name, sequence)
        self._changed_sequences[name] = None

    def forget_sequence(self, name: str) -> None:
        self._changed_sequences.pop(name, None)
        self._sequences.remove(name)

    def flush(self) -> None:
        self._dirty = False
        self._close_chunk()
        for name in self._changed_sequences:
            self._sequences.save(name)
        self._changed_sequences.clear()
        closed, self._closed = self._closed, []
        if closed:
            self._committer.commit.waiters.append(functools.partial(self._synced, closed))

    def _synced(self, chunks: list[Appended]) -> None:
        self._unsynced_chunks -= len(chunks)
        if self.on_synced is not None:
            self.on_synced(chunks)

    def _make_room(self, size: int, entries: int) -> None:
        most_bytes = CHUNK_BYTES
        if self._unsynced_chunks < _MOST_SMALL_CHUNKS:
            most_bytes = min(most_bytes, self._retention.span_bytes)
        if (
            self._counted_bytes + size > most_bytes
            or self._head.entries + entries > most_chunk_entries(self._head.first)
            or len(self._filter_values) > _FILTER_VALUES_PER_BYTE * self.filter_bytes
        ):
            self._close_chunk()

    def _note_added(self, entries: int, records: int, size: int, time_ms: int) -> None:
        head = self._head
        head.entries += entries
        head.records += records
        self.end += records
        # Times never fall along a stream, so that one can be searched for.
        head.time_ms = self._time_ms = max(self._time_ms, time_ms)
        self._counted_bytes += size
        self._committer.commit.gathered_bytes += size
        if self._dirty:
            self._committer.schedule()
        else:
            self._dirty = True
            self._committer.mark_dirty(self)

    def _close_chunk(self) -> None:
        head = self._head
        if not head.records:
            return
        bloom = b""
        if self._filter_values:
            if self._has_unfiltered:
                self._filter_values.add(UNFILTERED)
            bloom = bloom_filter(self._filter_values, self.filter_bytes)
            self._filter_values = set()
        if self._has_unknown_values:
            bloom, self._has_unknown_values = _ANY_VALUE, False
        envelopes = b"" if self._entries is None else self._entries.take_envelopes()
        data_bytes = self._data.size()
        data = self._data.take()
        size = OVERHEAD_BYTES + data_bytes + len(bloom) + len(envelopes)
        head.begins_span = self._retention.begins_span(size, head.time_ms)
        self._add_block(head, data, data_bytes, bloom, envelopes)
        self._closed.append(Appended(head, data if self.keeps_data else [], bloom, envelopes))
        self._unsynced_chunks += 1
        self._head, self._has_unfiltered = ChunkHead(self.end), False

    def _add_block(
        self,
        head: ChunkHead,
        data: list[bytes | memoryview],
        data_bytes: int,
        bloom: bytes,
        envelopes: bytes,
    ) -> None:
        parts: list[bytes | memoryview] = [head.pack(self._stream, data_bytes, len(bloom)), *data]
        if bloom or envelopes:
            parts.append(bloom + envelopes)
        block: Block = head.block(self._stream, parts)
        commit = self._committer.commit
        commit.gathered_bytes -= self._counted_bytes
        self._counted_bytes = 0
        commit.add_stream_block(block)
