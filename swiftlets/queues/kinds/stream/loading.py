"""Fills a stream with a copy of another broker's, in which messages keep their offsets and times.

Once somebody else has published to the copy, what follows gets new offsets.
"""

import zlib
from collections.abc import Mapping, Sequence
from typing import Final, NamedTuple

from parleymq.stacks.model.errors import LimitExceeded, PreconditionFailed
from parleymq.stacks.model.formats.entry_runs import EntryRun
from parleymq.swiftlets.store.streams.named_numbers import NamedNumbers

from .queue import StreamQueue

OWN_PREFIX: Final = "parleymq.copy."
"""The state of a copy is kept among the publishers' sequences, so it is in the same commit."""
_SOURCE: Final = OWN_PREFIX + "source"
_NEXT: Final = OWN_PREFIX + "next"
_SAME_BELOW: Final = OWN_PREFIX + "same-below"
_LARGEST_GAP: Final = 2**32 - 1


class SourceChunk(NamedTuple):
    first: int
    time_ms: int
    run: EntryRun


class Loader:
    def __init__(self, stream: StreamQueue, source: str) -> None:
        """`source` names the other broker's stream, so that two are never mixed."""
        self._stream = stream
        self._log = stream.log
        self._source = zlib.crc32(source.encode())

    def obstacle(self) -> str:
        source = self._log.sequences.get(_SOURCE)
        if source is None and self._log.appender.end:
            return "it has been published to here, and only an unused stream can take a copy"
        return "" if source in (None, self._source) else "it is the copy of another stream here"

    def next_offset(self) -> int:
        """Return the source's offset at which the copy goes on."""
        return self._log.sequences.get(_NEXT) or 0

    def same_below(self) -> int:
        """Return the offset below which the copy's offsets are the source's."""
        return self._log.sequences.get(_SAME_BELOW) or 0

    def load(
        self,
        chunks: Sequence[SourceChunk],
        offsets: Mapping[str, int],
        sequences: Mapping[str, int],
    ) -> None:
        """Append the chunks, and move offsets and sequences forward. It is all or nothing."""
        log = self._log
        if obstacle := self.obstacle():
            raise PreconditionFailed(f"stream {self._stream.name!r} cannot be loaded: {obstacle}")
        self._check_order(chunks)
        log.offsets.check_all(offsets)
        log.sequences.check_all([*sequences, _SOURCE, _NEXT, _SAME_BELOW])
        if chunks:
            self._append(chunks)
        # Beyond this, the source's offset would pass over messages that were published here.
        last = self.same_below() - 1
        _move_forward(log.offsets, {name: min(at, last) for name, at in offsets.items()})
        _move_forward(log.sequences, sequences)

    def _check_order(self, chunks: Sequence[SourceChunk]) -> None:
        end = self.next_offset()
        for chunk in chunks:
            if chunk.first < end:
                raise PreconditionFailed(f"offset {chunk.first} was loaded already; {end} is next")
            if end and chunk.first - end > _LARGEST_GAP:
                raise LimitExceeded(f"a copy cannot skip more than {_LARGEST_GAP} offsets at once")
            end = chunk.first + chunk.run.records

    def _append(self, chunks: Sequence[SourceChunk]) -> None:
        log, appender = self._log, self._log.appender
        keeps_offsets = appender.end == self.same_below()
        if not appender.end:
            log.begin_at(chunks[0].first)
        for first, time_ms, (data, entries, records) in chunks:
            if keeps_offsets:
                appender.skip_to(first, time_ms)
            appender.append_copy(data, entries, records, time_ms)
            self._stream.counters.published += records
        log.sequences.put(_SOURCE, self._source)
        log.sequences.put(_NEXT, chunks[-1].first + chunks[-1].run.records)
        if keeps_offsets:
            log.sequences.put(_SAME_BELOW, appender.end)


def _move_forward(numbers: NamedNumbers, wanted: Mapping[str, int]) -> None:
    for name, number in wanted.items():
        current = numbers.get(name)
        if current is None or number > current:
            numbers.put(name, number)
