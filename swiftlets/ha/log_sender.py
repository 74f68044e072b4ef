"""The active's end of the log tunnel: catches a standby up from disk, then passes commits on."""

import bisect
import collections
import functools
import itertools
import operator
from typing import Any, Final, Protocol

from parleymq.stacks.kit.codec import Decoded
from parleymq.stacks.kit.table import TableStack
from parleymq.stacks.model.buffers import Outbox
from parleymq.stacks.model.errors import InternalError, NotFound, ProtocolError
from parleymq.stacks.smqpha.engine.bulk import send_bulk
from parleymq.stacks.smqpha.engine.features import COMMIT_BATCHES
from parleymq.stacks.smqpha.engine.link import TunnelEnd, TunnelWire
from parleymq.stacks.smqpha.engine.state import state_end
from parleymq.swiftlets.store.catalog import Segment
from parleymq.swiftlets.store.disk import Disk
from parleymq.swiftlets.store.errors import Damage
from parleymq.swiftlets.store.layout import SEGMENT_HEADER_BYTES, unpack_commit_header
from parleymq.swiftlets.store.log import DISK_FULL_ERRORS, Parts, position_of
from parleymq.swiftlets.store.segments import verified_commit
from parleymq.swiftlets.store.store import Store

from .common_position import common_position
from .standby_space import StandbySpace

_WINDOW_BYTES: Final = 8 * 1024 * 1024
_SLICE_BYTES: Final = 1024 * 1024
_SLICE_COMMITS: Final = 2048
_LEAST_BYTES_PER_MS: Final = 1024
_SLOW_DISK_BYTES_PER_MS: Final = 10_000


class SenderListener(Protocol):
    """What a `LogSender` reports to. In a router, that is the `InSyncSet`."""

    epoch_began: int

    def attach(self, sender: "LogSender", common: int) -> None: ...
    def detach(self, sender: "LogSender") -> None: ...
    def acknowledged(self, sender: "LogSender") -> None: ...
    def damaged(self, error: Exception) -> None: ...
    def awaits(self, instance: str) -> bool: ...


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
        self.in_flight_bytes = 0
        self._stalled_ms = 0
        self._is_reading = False
        self._space = StandbySpace()

    def lag_bytes(self) -> int:
        number, offset = divmod(self.synced, 1 << 32)
        sizes = (
            s.size - offset * (s.number == number) for s in self._log.segments if s.number >= number
        )
        return sum(sizes)

    def free_bytes(self) -> int | None:
        """Return the standby's free space once it has caught up, or None until it has told it."""
        free_bytes = self._space.free_bytes()
        return None if free_bytes is None else free_bytes - self.lag_bytes()

    def writing_ms(self) -> int:
        """Return how long a slow disk may keep the standby silent, since its writes block it."""
        return self.in_flight_bytes // _SLOW_DISK_BYTES_PER_MS

    def found_disk_full(self) -> bool:
        """Return whether the standby has ended the link for lack of space."""
        return any(f"[Errno {number}]" in str(self.link.error) for number in DISK_FULL_ERRORS)

    def handle(self, frame: Decoded) -> None:
        if frame.name == "have" and not self._started:
            oldest = self._store.committer.oldest
            common = common_position(self._log.segments, oldest, frame.fields["segments"])
            self._sent = common.position
            self._listener.attach(self, self._sent if common.is_whole else 0)
            self._started = True
            self.send(
                "keep", {"position": common.to_keep(), "epoch_began": self._listener.epoch_began}
            )
        elif frame.name == "synced" and self._started and frame.fields["position"] <= self._sent:
            self._note_report()
            self.synced, self._stalled_ms = frame.fields["position"], 0
            while self._in_flight and self._in_flight[0][0] <= self.synced:
                size = self._in_flight.popleft()[1]
                self.in_flight_bytes -= size
                self._space.note_synced(size)
            self._listener.acknowledged(self)
        else:
            raise ProtocolError(f"{frame.name} is out of place")
        self.pump()

    def appended(self, position: int, commit: Parts) -> None:
        if position == self._sent and self.in_flight_bytes < _WINDOW_BYTES:
            self._send_commits([commit])
        else:
            self.pump()

    def pump(self) -> None:
        """Send a slice of what the standby lacks. Its acknowledgement brings the next."""
        try:
            while self._sent < self._log.end() and self.in_flight_bytes < _WINDOW_BYTES:
                if self._is_reading or self._send_from_disk():
                    break
        except (Damage, NotFound, OSError) as error:
            self._give_up(error)

    def tick(self, elapsed_ms: int, timeout_ms: int) -> None:
        self._note_report()
        self._space.tick(elapsed_ms)
        self._stalled_ms = self._stalled_ms + elapsed_ms if self.synced < self._sent else 0
        # A commit is never split, and a large one on a slow network must get through in the end.
        on_its_way = self._in_flight[0][1] if self._in_flight else 0
        if self._stalled_ms > timeout_ms + on_its_way // _LEAST_BYTES_PER_MS:
            self.wire.close(f"the standby synced nothing for {self._stalled_ms} ms")

    def lost(self) -> None:
        self._listener.detach(self)

    def _note_report(self) -> None:
        if (end := state_end(self.link)) is not None:
            self._space.note_report(end.theirs.get("free_bytes"))

    def _send_from_disk(self) -> bool:
        """Send a slice of commits, or send the next segment's header and return False."""
        number, offset = divmod(self._sent, 1 << 32)
        segments = self._log.segments
        at = bisect.bisect_left(segments, number, key=operator.attrgetter("number"))
        segment = segments[at]
        if self._sent and segment.number != number:
            raise NotFound(f"segment {number} was cleaned away before it was copied")
        if not self._sent or offset == segment.size:
            self._send_header(segments[at + 1] if self._sent else segment)
            return False
        data = self._store.disk.read(segment.name, offset, min(_SLICE_BYTES, segment.size - offset))
        header = unpack_commit_header(data, 0, segment.salt)
        if header is not None and header.size() > _SLICE_BYTES:
            self._is_reading = True
            job = functools.partial(_read_commit, self._store.disk, segment, offset, header.size())
            self._store.turn.offload("standby", job, functools.partial(self._was_read, segment))
        else:
            ends, view = _commit_ends(self._store.disk, segment, offset, data), memoryview(data)
            self._send_commits([[view[start:end]] for start, end in itertools.pairwise(ends)])
        return True

    def _send_header(self, segment: Segment) -> None:
        # A member has every segment that is removed, so only a standby that catches up skips one.
        skips = self._sent and segment.number != (self._sent >> 32) + 1
        if skips and self._listener.awaits(self.instance):
            raise NotFound(f"segment {segment.number - 1} was cleaned away before it was copied")
        header = self._store.disk.read(segment.name, 0, SEGMENT_HEADER_BYTES)
        self.send("segment", {"number": segment.number, "header": header})
        self._sent = position_of(segment.number, SEGMENT_HEADER_BYTES)

    def _was_read(self, segment: Segment, data: Any, error: Exception | None) -> None:
        self._is_reading = False
        if not self.link.is_open:
            return
        if error is None:
            self._send_commits([[data]])
        elif segment in self._log.segments:
            self._give_up(error)
        else:
            self.pump()

    def _give_up(self, error: Exception) -> None:
        self.link.fail(InternalError(f"the active cannot send its log: {error}"))
        self._listener.detach(self)
        if isinstance(error, Damage):
            self._listener.damaged(error)

    def _send_commits(self, commits: list[Parts]) -> None:
        name, oldest, size = "commit", self._log.segments[0].number, 0
        if len(commits) > 1 and COMMIT_BATCHES in self.stack.features:
            name, commits = "commits", [[b"".join(itertools.chain.from_iterable(commits))]]
        for parts in commits:
            for part in parts:
                self._data.refer(part, len(part))
            size += self._data.size()
            send_bulk(self, name, {"oldest": oldest}, self._data)
        self._sent += size
        self._in_flight.append((self._sent, size))
        self.in_flight_bytes += size


def _read_commit(disk: Disk, segment: Segment, offset: int, size: int) -> bytes:
    data = disk.read(segment.name, offset, size)
    _commit_ends(disk, segment, offset, data)
    return data


def _commit_ends(disk: Disk, segment: Segment, offset: int, data: bytes) -> list[int]:
    """Return 0 and the end of each intact commit with which the data begins: at least one."""
    ends = [0]
    while len(ends) <= _SLICE_COMMITS and (header := verified_commit(data, ends[-1], segment.salt)):
        ends.append(ends[-1] + header.size())
    if len(ends) == 1:
        raise Damage(disk.path(segment.name), offset, "a commit fails its checksum")
    return ends
