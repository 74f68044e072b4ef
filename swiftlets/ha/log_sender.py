"""The active's end of the log tunnel: catches a standby up from disk, then passes commits on."""

import collections
import itertools
from typing import Any, Final, Protocol

from parleymq.stacks.kit.codec import Decoded
from parleymq.stacks.kit.table import TableStack
from parleymq.stacks.model.buffers import Outbox
from parleymq.stacks.model.errors import InternalError, NotFound, ProtocolError
from parleymq.stacks.smqpha.engine.bulk import send_bulk
from parleymq.stacks.smqpha.engine.features import COMMIT_BATCHES
from parleymq.stacks.smqpha.engine.link import TunnelEnd, TunnelWire
from parleymq.swiftlets.store.catalog import Segment
from parleymq.swiftlets.store.errors import Damage
from parleymq.swiftlets.store.layout import SEGMENT_HEADER_BYTES
from parleymq.swiftlets.store.log import position_of
from parleymq.swiftlets.store.segments import CommitReader
from parleymq.swiftlets.store.store import Store

_WINDOW_BYTES: Final = 8 * 1024 * 1024
_SLICE_BYTES: Final = 1024 * 1024
_SLICE_COMMITS: Final = 2048
_LEAST_BYTES_PER_MS: Final = 1024


class SenderListener(Protocol):
    """What a `LogSender` reports to. In a router, that is the `InSyncSet`."""

    epoch_began: int

    def attach(self, sender: "LogSender", common: int) -> None: ...
    def detach(self, sender: "LogSender") -> None: ...
    def acknowledged(self, sender: "LogSender") -> None: ...
    def damaged(self, error: Exception) -> None: ...


class LogSender(TunnelEnd):
    def __init__(
        self, wire: TunnelWire, stack: TableStack, store: Store, listener: SenderListener
    ) -> None:
        super().__init__(wire, stack)
        self.instance = wire.link.instance
        self.synced = 0
        """The position up to which the standby has the log on disk."""
        self._store = store
        self._log = store.log
        self._listener = listener
        self._data = Outbox()
        self._sent = 0
        self._started = False
        self._in_flight: collections.deque[tuple[int, int]] = collections.deque()
        self._in_flight_bytes = 0
        self._stalled_ms = 0

    def lag_bytes(self) -> int:
        number, offset = divmod(self.synced, 1 << 32)
        sizes = (
            s.size - offset * (s.number == number) for s in self._log.segments if s.number >= number
        )
        return sum(sizes)

    def handle(self, frame: Decoded) -> None:
        if frame.name == "have" and not self._started:
            self._sent = self._common_position(frame.fields["segments"])
            self._listener.attach(self, self._sent)
            self._started = True
            self.send("keep", {"position": self._sent, "epoch_began": self._listener.epoch_began})
        elif frame.name == "synced" and self._started and frame.fields["position"] <= self._sent:
            self.synced, self._stalled_ms = frame.fields["position"], 0
            while self._in_flight and self._in_flight[0][0] <= self.synced:
                self._in_flight_bytes -= self._in_flight.popleft()[1]
            self._listener.acknowledged(self)
        else:
            raise ProtocolError(f"{frame.name} is out of place")
        self.pump()

    def appended(self, position: int, commit: bytes) -> None:
        if position == self._sent and self._in_flight_bytes < _WINDOW_BYTES:
            self._send_commits([commit])
        else:
            self.pump()

    def pump(self) -> None:
        """Send a slice of what the standby lacks. Its acknowledgement brings the next."""
        try:
            while self._sent < self._log.end() and self._in_flight_bytes < _WINDOW_BYTES:
                if self._send_from_disk():
                    break
        except (Damage, NotFound, OSError) as error:
            self.link.fail(InternalError(f"the active cannot send its log: {error}"))
            self._listener.detach(self)
            if isinstance(error, Damage):
                self._listener.damaged(error)

    def tick(self, elapsed_ms: int, timeout_ms: int) -> None:
        self._stalled_ms = self._stalled_ms + elapsed_ms if self.synced < self._sent else 0
        # A commit is never split, and a large one on a slow network must get through in the end.
        on_its_way = self._in_flight[0][1] if self._in_flight else 0
        if self._stalled_ms > timeout_ms + on_its_way // _LEAST_BYTES_PER_MS:
            self.wire.close(f"the standby synced nothing for {self._stalled_ms} ms")

    def lost(self) -> None:
        self._listener.detach(self)

    def _common_position(self, described: list[Any]) -> int:
        """Return the position at which the standby's log diverges, or 0 if none of it is usable."""
        mine = {segment.number: segment for segment in self._log.segments}
        common = 0
        for entry in described:
            match entry:
                case [int(number), bytes(salt), int(size)] if size >= SEGMENT_HEADER_BYTES:
                    segment = mine.get(number)
                case _:
                    raise ProtocolError("have.segments is not valid")
            if segment is not None and segment.salt == salt:
                common = position_of(number, min(size, segment.size))
            elif number >= self._log.segments[0].number:
                break
        return common if common and described[0][0] <= self._store.committer.oldest else 0

    def _send_from_disk(self) -> bool:
        """Send a slice of commits, or send the next segment's header and return False."""
        number, offset = divmod(self._sent, 1 << 32)
        segment = self._segment(number) if self._sent else None
        if segment is None or offset == segment.size:
            segment = self._log.segments[0] if segment is None else self._segment(number + 1)
            header = self._store.disk.read(segment.name, 0, SEGMENT_HEADER_BYTES)
            self.send("segment", {"number": segment.number, "header": header})
            self._sent = position_of(segment.number, SEGMENT_HEADER_BYTES)
            return False
        reader = CommitReader(self._store.disk, segment, True)
        reader.offset = offset
        ends = [0]
        while ends[-1] < _SLICE_BYTES and len(ends) <= _SLICE_COMMITS and reader.next():
            ends.append(reader.offset - offset)
        data = self._store.disk.read(segment.name, offset, ends[-1])
        self._send_commits([data[start:end] for start, end in itertools.pairwise(ends)])
        return True

    def _segment(self, number: int) -> Segment:
        index = number - self._log.segments[0].number
        if index < 0:
            raise NotFound(f"segment {number} was cleaned away before it was copied")
        return self._log.segments[index]

    def _send_commits(self, commits: list[bytes]) -> None:
        name, oldest = "commit", self._log.segments[0].number
        if len(commits) > 1 and COMMIT_BATCHES in self.stack.features:
            name, commits = "commits", [b"".join(commits)]
        for commit in commits:
            self._data.add(commit)
            send_bulk(self, name, {"oldest": oldest}, self._data)
        size = sum(map(len, commits))
        self._sent += size
        self._in_flight.append((self._sent, size))
        self._in_flight_bytes += size
