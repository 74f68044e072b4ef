# parleymq: compiled
"""Turns Publish frames into a stream's entries, without looking into the messages.

A frame has a publishing id before each entry, and in version 2 a filter value too. The entries of
all the frames in one read are appended together, and confirmed with one frame.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from librt.strings import BytesWriter, read_u16_be, read_u32_be, read_u64_be, write_u64_be
from mypy_extensions import i64

from parleymq.stacks.model.errors import LimitExceeded, ParleyError, ProtocolError
from parleymq.stacks.model.formats.sub_entries import check_sub_entry
from parleymq.stacks.model.ports.streams import UNFILTERED, StreamListener, StreamWriter

from .codes import Code
from .peer import Peer

PUBLISHER_AT: Final = 8
_COUNT_AT: Final = 9
MESSAGES_AT: Final = 13
_ID_BYTES: Final = 8
_SIZE_BYTES: Final = 4
_BATCH_HEADER_BYTES: Final = 11
_BATCH: Final = 0x80
_NULL: Final = 0x8000
_VIEW_BYTES: Final = 2048
"""An entry of this size is not copied before it is joined with the others."""
_APPEND_BYTES: Final = 256 * 1024
"""An append is never split, so this bounds a chunk of more than one entry."""
_MAX_BATCH_BYTES: Final = 64 * 2**20


class Publisher(StreamListener):
    def __init__(
        self,
        peer: Peer,
        number: int,
        stream: str,
        reference: str,
        max_message_bytes: int,
        unavailable: Callable[[str, ParleyError], None],
    ) -> None:
        self.stream: Final = stream
        self.reference: Final = reference
        self._peer: Final = peer
        self._number: Final = number
        self._max_message_bytes: Final[i64] = max_message_bytes
        self._ids_in_confirm: Final = (peer.frame_max - MESSAGES_AT) // _ID_BYTES
        self._max_ids: i64 = 0
        self._unavailable: Final = unavailable
        self._ids = BytesWriter()
        self._id_count: i64 = 0
        self._entries: list[bytes | memoryview] = []
        self._entry_bytes: i64 = 0
        self._records: i64 = 0
        self._filter_values: dict[bytes, None] = {}
        self._sequence = -1
        self._writer: StreamWriter = peer.client.stream_writer(stream, reference, self)

    def gone(self, error: ParleyError) -> None:
        self._unavailable(self.stream, error)

    def check_rights(self) -> None:
        """Rights are checked when a writer is opened, so this opens another."""
        try:
            writer = self._peer.client.stream_writer(self.stream, self.reference, self)
        except ParleyError as error:
            self.gone(error)
        else:
            self._writer.close()
            self._writer = writer

    def close(self) -> None:
        self._writer.close()

    def gather(self, data: bytes, start: i64, end: i64, is_filtered: bool) -> None:
        """Take the entries of one frame. `append` must follow before anything else is done."""
        is_named = len(self.reference) > 0
        if is_named and not self._id_count:
            self._sequence = self._writer.sequence()
        at: i64 = start + MESSAGES_AT
        left = i64(read_u32_be(data, start + _COUNT_AT))
        while left:
            entry: i64 = _entry_start(data, at, end, is_filtered)
            stop: i64 = _entry_end(data, entry, end)
            records: i64 = 1
            if data[entry] & _BATCH or stop - entry - _SIZE_BYTES > self._max_message_bytes:
                try:
                    records = self._checked_records(data, entry, stop)
                except ParleyError as error:
                    # The rest is refused too, or a named publisher could not send this one again.
                    self._refuse(publishing_ids(data, at, end, left, is_filtered), error)
                    return
            if self._id_count >= self._max_ids or self._entry_bytes + stop - entry > _APPEND_BYTES:
                self.append()
            if not self._id_count:
                self._max_ids = min(self._ids_in_confirm, self._writer.most_entries())
            publishing_id = read_u64_be(data, at)
            write_u64_be(self._ids, publishing_id)
            self._id_count += 1
            # Compiled, a comparison with the unsigned id would refuse a sequence of -1.
            if not is_named or int(publishing_id) > self._sequence:
                if is_named:
                    self._sequence = int(publishing_id)
                if stop - entry < _VIEW_BYTES:
                    self._entries.append(data[entry:stop])
                else:
                    self._entries.append(memoryview(data)[entry:stop])
                self._entry_bytes += stop - entry
                self._records += records
                if is_filtered or self._filter_values:
                    self._note_filter_value(data[at + _ID_BYTES + 2 : entry])
            at = stop
            left -= 1
        if at != end:
            raise ProtocolError("a publish frame has more messages than it counts")

    def append(self) -> None:
        """Append what was gathered, and confirm it once it is on disk."""
        count, entries, records = self._id_count, self._entries, self._records
        if not count:
            return
        ids, values = self._ids.getvalue(), list(self._filter_values)
        self._ids, self._entries, self._filter_values = BytesWriter(), [], {}
        self._id_count = self._entry_bytes = self._records = 0
        peer = self._peer
        try:
            if entries:
                sequence = self._sequence if self.reference else 0
                self._writer.append(b"".join(entries), len(entries), records, sequence, values)
        except ParleyError as error:
            self._sequence = self._writer.sequence()
            self._refuse([ids[at : at + _ID_BYTES] for at in range(0, len(ids), _ID_BYTES)], error)
            return
        if len(entries) < count:
            # The first copy of a repeat may have come on another connection, and not be synced.
            peer.client.sync_all()
        peer.confirm(self._number, ids)

    def _refuse(self, ids: list[bytes], error: ParleyError) -> None:
        self._peer.wire.note(f"{len(ids)} messages for {self.stream!r} were refused: {error}")
        refuse(self._peer, self._number, ids, Code.PRECONDITION_FAILED)

    def _checked_records(self, data: bytes, entry: i64, stop: i64) -> i64:
        limit: int = self._max_message_bytes
        if not data[entry] & _BATCH:
            size = stop - entry - _SIZE_BYTES
            raise LimitExceeded(f"a message of {size} bytes is over the limit of {limit}")
        check_sub_entry(data, entry, min(limit, _MAX_BATCH_BYTES))
        return i64(read_u16_be(data, entry + 1))

    def _note_filter_value(self, value: bytes) -> None:
        if not self._filter_values and len(self._entries) > 1:
            self._filter_values[UNFILTERED] = None
        self._filter_values[value] = None


def publishing_ids(data: bytes, at: i64, end: i64, count: i64, is_filtered: bool) -> list[bytes]:
    """Return the ids of the messages from `at` on, as they were sent."""
    ids = []
    for _ in range(count):
        ids.append(data[at : at + _ID_BYTES])
        at = _entry_end(data, _entry_start(data, at, end, is_filtered), end)
    return ids


def refuse(peer: Peer, publisher: int, ids: list[bytes], code: int) -> None:
    suffix = code.to_bytes(2, "big")
    errors = b"".join([each + suffix for each in ids])
    peer.send("publish_error", {"publisher": publisher, "count": len(ids), "errors": errors})


def _entry_start(data: bytes, at: i64, end: i64, is_filtered: bool) -> i64:
    at += _ID_BYTES
    if is_filtered and at + 2 <= end:
        size = i64(read_u16_be(data, at))
        at += 2 if size & _NULL else 2 + size
    if at + _SIZE_BYTES > end:
        raise ProtocolError("a publish frame is cut short")
    return at


def _entry_end(data: bytes, entry: i64, end: i64) -> i64:
    size_at: i64 = entry + _BATCH_HEADER_BYTES - _SIZE_BYTES if data[entry] & _BATCH else entry
    if size_at + _SIZE_BYTES <= end:
        size = i64(read_u32_be(data, size_at))
        if size_at + _SIZE_BYTES + size <= end:
            return size_at + _SIZE_BYTES + size
    raise ProtocolError("a publish frame is cut short")
