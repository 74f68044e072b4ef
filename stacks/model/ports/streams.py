# parleymq: compiled
"""Appending to a stream and reading it, in chunks. The router implements all but the listener.

A chunk's data is a series of entries, as RabbitMQ's stream protocol sends them. A simple entry is
a size of four bytes and an AMQP 1.0 message. A sub-batch has its top bit set, and holds many. Each
message is a record, and has an offset.
"""

from __future__ import annotations

from typing import Final

from mypy_extensions import mypyc_attr

from parleymq.stacks.model.errors import ParleyError

# Where a reader starts.
FIRST: Final = 1
LAST: Final = 2
"""The last chunk."""
NEXT: Final = 3
OFFSET: Final = 4
"""An offset that is gone means the first, and one that is not given out yet means the next."""
TIME: Final = 5
"""The first chunk that was written at or after a time, in milliseconds since 1970."""

NO_OFFSET: Final = -1
MAX_CHUNK_ENTRIES: Final = 65535
MAX_REFERENCE_CHARACTERS: Final = 256
UNFILTERED: Final = b""
"""Among filter values, this stands for the messages that have none."""
_FIRST_CHUNK_ENTRIES: Final = 128


def most_chunk_entries(first: int) -> int:
    """Return how many entries a chunk that begins at this offset should have at most.

    Chunks grow with their stream, so that credit and LAST have an effect on a short one too.
    """
    return min(MAX_CHUNK_ENTRIES, max(_FIRST_CHUNK_ENTRIES, first))


class Chunk:
    """Consecutive entries of a stream. The first may come before the offset that was asked for."""

    def __init__(
        self, first: int, records: int, entries: int, time_ms: int, data: bytes | memoryview
    ) -> None:
        self.first = first
        self.records = records
        self.entries = entries
        self.time_ms = time_ms
        """When its last entry was appended."""
        self.data = data
        self.crc = -1
        """The CRC-32 of the data. `StreamReader.next_chunk` sets it."""
        self.envelopes = b""
        """What the router needs to give messages back in the formats that they came in."""


class StreamStatus:
    """The offsets of what readers can get. All but `end` are NO_OFFSET while that is nothing."""

    def __init__(self, first: int, last_chunk: int, last: int, end: int) -> None:
        self.first = first
        self.last_chunk = last_chunk
        """The first offset of the last chunk."""
        self.last = last
        self.end = end
        """The offset after the last one that is on disk."""


class ReadStream:
    """What a reader asks for."""

    def __init__(self, start: int = NEXT, at: int = 0, name: str = "") -> None:
        self.start = start
        self.at = at
        """The offset or the time, for a start that needs one."""
        self.name = name
        """The name that operators see."""
        self.filter_values: list[bytes] = []
        """If there are any, most chunks without one of them are skipped. See also UNFILTERED."""


@mypyc_attr(allow_interpreted_subclasses=True)
class StreamListener:
    """A stack's end of a writer or a reader."""

    def readable(self) -> None:
        """`next_chunk`, which last returned None, may have something now."""

    def gone(self, error: ParleyError) -> None:
        """The router has closed the writer or reader: its stream was deleted, say."""


@mypyc_attr(allow_interpreted_subclasses=True)
class StreamWriter:
    """Appends to one stream."""

    def append(
        self, data: bytes, entries: int, records: int, sequence: int, filter_values: list[bytes]
    ) -> None:
        """Append from 1 to MAX_CHUNK_ENTRIES whole entries. `Client.when_safe` waits for them.

        A named writer's `sequence` is stored in the same commit, and the caller leaves out repeats.
        `filter_values` has the entries' distinct values, and may be empty if none has one.
        """
        raise NotImplementedError

    def most_entries(self) -> int:
        """How many entries the next append should have at most, since it is never split."""
        raise NotImplementedError

    def sequence(self) -> int:
        """The last sequence that was appended under this writer's name, synced or not, or -1."""
        raise NotImplementedError

    def close(self) -> None:
        """Stop writing. What was appended stays."""
        raise NotImplementedError


@mypyc_attr(allow_interpreted_subclasses=True)
class StreamReader:
    """Reads one stream, a chunk at a time."""

    def next_chunk(self) -> Chunk | None:
        """Take the next chunk that is on disk. Small neighbours come joined into one.

        After None, the listener is told when to try again. So credit is the caller's to count.
        """
        raise NotImplementedError

    def set_active(self, is_active: bool) -> None:
        """Tell operators whether it is reading or stands by, as it does at first."""
        raise NotImplementedError

    def lag(self) -> int:
        """How many offsets are on disk beyond those that were taken or skipped."""
        raise NotImplementedError

    def last_chunk(self) -> int:
        """`StreamStatus.last_chunk` of the stream."""
        raise NotImplementedError

    def close(self) -> None:
        """Stop reading."""
        raise NotImplementedError
