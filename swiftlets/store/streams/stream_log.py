# parleymq: compiled
"""One stream in the store: what is appended, what readers may see, and what is dropped."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Final

from parleymq.stacks.model.ports.streams import NO_OFFSET, Chunk, StreamStatus
from parleymq.swiftlets.store.store import Store

from .appender import Appended, Appender
from .named_numbers import OFFSETS, SEQUENCES, NamedNumbers
from .retention import Retention
from .spans import STARTS


class Follower:
    """A reader, as its stream sees it."""

    def offer(self, chunk: Chunk, bloom: bytes) -> None:
        """Take a chunk that has just been synced, if that saves reading it."""
        raise NotImplementedError

    def advanced(self) -> None:
        """The stream has more that may be read."""
        raise NotImplementedError


class StreamLog:
    def __init__(self, store: Store, number: int) -> None:
        """Open a stream, and make it if it is new."""
        self.number: Final = number
        self.spans: Final = store.committer.streams.open(number)
        self.retention: Final = Retention(self.spans)
        self.offsets: Final = NamedNumbers(store, OFFSETS, number)
        self.sequences: Final = NamedNumbers(store, SEQUENCES, number)
        self.appender: Final = Appender(store, number, self.spans, self.retention, self.sequences)
        self.appender.on_synced = self._synced
        self.synced_end = self.spans.start
        """Readers get only what comes before this offset, which no crash or failover takes back."""
        self.last_chunk = self.spans.placed[-1].span.last if self.spans.placed else NO_OFFSET
        self._store: Final = store
        self._followers: Final[dict[Follower, None]] = {}
        self._recovered_end = self.spans.end()
        if store.get(STARTS, str(number)) is None:
            store.put(STARTS, str(number), 0)
        elif store.log.mirror is None:
            self._reveal_recovered()
        else:
            # The last active may have sent its last commits to this instance alone.
            store.after_sync(self._reveal_recovered)

    def status(self) -> StreamStatus:
        start, end = self.spans.start, self.synced_end
        if start >= end:
            return StreamStatus(NO_OFFSET, NO_OFFSET, NO_OFFSET, end)
        return StreamStatus(start, self.last_chunk, end - 1, end)

    def follow(self, follower: Follower) -> None:
        self._followers[follower] = None
        self.appender.keeps_data = True

    def unfollow(self, follower: Follower) -> None:
        self._followers.pop(follower, None)
        self.appender.keeps_data = bool(self._followers)

    def begin_at(self, offset: int) -> None:
        """Give a stream that has never had a message its first offset."""
        self._drop_before(offset)
        self.appender.begin_at(offset)

    def apply_retention(self) -> None:
        start = self.retention.new_start(self.synced_end, self._store.turn.now_ms())
        if start > self.spans.start:
            self._drop_before(start)

    def close(self) -> None:
        """Drop all messages. Until `delete`, a restart would go on from the same offset."""
        self.appender.flush()
        self.appender.on_synced = None
        self._drop_before(self.appender.end)

    def delete(self) -> Iterator[int]:
        """Forget a closed stream, and return the steps that delete its offsets and sequences."""
        self._store.delete(STARTS, str(self.number))
        self._store.committer.streams.delete(self.number)
        return itertools.chain(self.offsets.clear(), self.sequences.clear())

    def _drop_before(self, start: int) -> None:
        self._store.put(STARTS, str(self.number), start)
        self.spans.drop_before(start)

    def _reveal_recovered(self) -> None:
        if self._recovered_end > self.synced_end:
            self.synced_end = self._recovered_end
            self._tell_followers()

    def _synced(self, chunks: list[Appended]) -> None:
        last = chunks[-1].head
        self.synced_end, self.last_chunk = last.first + last.records, last.first
        if self._followers:
            for appended in chunks:
                if appended.data:
                    self._offer(appended)
            self._tell_followers()
        self.apply_retention()

    def _offer(self, appended: Appended) -> None:
        head = appended.head
        chunk = Chunk(head.first, head.records, head.entries, head.time_ms, b"".join(appended.data))
        chunk.envelopes = appended.envelopes
        for follower in self._followers:
            follower.offer(chunk, appended.bloom)

    def _tell_followers(self) -> None:
        for follower in list(self._followers):
            follower.advanced()
