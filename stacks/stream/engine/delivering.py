# parleymq: compiled
"""Sends a stream's chunks as they are stored. One credit pays for one chunk."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from librt.strings import write_u16_be, write_u32_be, write_u64_be

from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.ports.streams import Chunk, ReadStream, StreamListener, StreamReader

from .peer import Peer

_DELIVER: Final = 8
_HEAD_BYTES: Final = 5 + 48
"""The key, the version, the subscription and the chunk's header."""
_USER_CHUNK: Final = 0x5000
"""The magic number, the version of the chunk's format, and its type."""
_EPOCH: Final = 1


class Subscription(StreamListener):
    """Even while it is stopped it has a reader, and so learns when its stream is gone."""

    def __init__(
        self,
        peer: Peer,
        number: int,
        stream: str,
        options: ReadStream,
        unavailable: Callable[[str, ParleyError], None],
    ) -> None:
        self.number: Final = number
        self.stream: Final = stream
        self.options: Final = options
        self.credit = 0
        self.last_delivery = 0
        self._peer: Final = peer
        self._unavailable: Final = unavailable
        self._is_started = False
        self._is_closed = False
        self._reader: StreamReader = peer.client.stream_reader(stream, options, self)

    def start(self) -> None:
        self._is_started = not self._is_closed
        self._reader.set_active(True)
        self.readable()

    def stop(self) -> None:
        self._is_started = False
        self._reader.set_active(False)

    def seek(self, start: int, at: int) -> None:
        options = ReadStream(start, at, self.options.name)
        options.filter_values = self.options.filter_values
        reader = self._peer.client.stream_reader(self.stream, options, self)
        self._reader.close()
        self._reader = reader
        reader.set_active(self._is_started)

    def close(self) -> None:
        self._is_started, self._is_closed = False, True
        self._reader.close()

    def gone(self, error: ParleyError) -> None:
        self._unavailable(self.stream, error)

    def readable(self) -> None:
        wire = self._peer.wire
        while self._is_started and self.credit > 0 and not wire.congested:
            chunk = self._reader.next_chunk()
            if chunk is None:
                return
            self.credit -= 1
            self.last_delivery = wire.count_delivery()
            self._deliver(chunk)

    def _deliver(self, chunk: Chunk) -> None:
        wire, version, data = self._peer.wire, self._peer.deliver_version, chunk.data
        writer, size = wire.out.writer, len(data)
        write_u32_be(writer, _HEAD_BYTES + size + (8 if version > 1 else 0))
        write_u32_be(writer, _DELIVER << 16 | version)
        writer.append(self.number)
        if version > 1:
            write_u64_be(writer, max(chunk.first, self._reader.last_chunk()))
        write_u16_be(writer, _USER_CHUNK)
        write_u16_be(writer, chunk.entries)
        write_u32_be(writer, chunk.records)
        write_u64_be(writer, chunk.time_ms)
        write_u64_be(writer, _EPOCH)
        write_u64_be(writer, chunk.first)
        write_u32_be(writer, chunk.crc)
        write_u32_be(writer, size)
        # There is no trailer and no filter.
        write_u64_be(writer, 0)
        if isinstance(data, bytes):
            wire.out.add(data)
        else:
            wire.out.refer(data, size)
        wire.wrote()
