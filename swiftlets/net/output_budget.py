# parleymq: compiled
"""Keeps the output that peers have not read within the memory budget.

The transport is given only so much, and less once half of the output's share is used. The rest
waits in a backlog. If backlogs overdraw the share, large deliveries wait, and the backlogs of slow
readers go to scratch files. Only if the disk has no room either is a peer that stalls disconnected.
"""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable
from typing import Any, Final

from mypy_extensions import i64

from parleymq.stacks.model.ports.memory import MemoryAccount
from parleymq.stacks.model.ports.wire import HeldOutput

from .input_budget import LEAST_PROGRESS_BYTES, STALL_MS
from .scratch import ScratchFiles

TIGHT_BYTES: Final = 32 * 1024
"""While memory is short, a connection is congested once this much output waits."""
_SHARED_FROM_BYTES: Final = 32 * 1024
_READ_BYTES: Final = 64 * 1024
_PATIENCE_MS: Final = 1000


class OutputBudget:
    """A body that is in several backlogs counts once. A router has one of these."""

    def __init__(self, account: MemoryAccount, scratch: ScratchFiles) -> None:
        self.account: Final = account
        self.scratch: Final = scratch
        self._holders: Final[dict[int, int]] = {}

    def is_tight(self) -> bool:
        account = self.account
        return 2 * account.used_bytes > account.limit_bytes or not account.has_room()

    def must_move(self) -> bool:
        """One large message on its way to a slow reader may stay, while it holds nobody up."""
        account = self.account
        return account.is_overdrawn() and (account.has_waiters() or not self._is_one_body())

    def count(self, size: i64) -> None:
        self.account.add(size)
        self.account.movable_bytes += size

    def count_chunk(self, chunk: bytes | memoryview, change: int) -> None:
        """Count one more or one fewer holder. A view keeps all of its object in memory."""
        whole: Any = chunk.obj if isinstance(chunk, memoryview) else chunk
        # A packer lends its buffer, and has no length of its own.
        size = len(whole) if isinstance(whole, bytes) else memoryview(whole).nbytes
        if size >= _SHARED_FROM_BYTES:
            before = self._holders.pop(id(whole), 0)
            if before + change:
                self._holders[id(whole)] = before + change
            if before and before + change:
                return
        self.count(change * size)

    def _is_one_body(self) -> bool:
        return len(self._holders) == 1 and self.account.movable_bytes < 2 * self.account.limit_bytes


class Backlog(HeldOutput):
    """One connection's output that its transport has not been given yet.

    In order, it is what was read back, the rest of the file, and the chunks.
    """

    def __init__(self, budget: OutputBudget, proceed: Callable[[str], None]) -> None:
        """`proceed` is called when more can be taken, or with the reason why it never can."""
        self.size = 0
        self._budget: Final = budget
        self._proceed: Callable[[str], None] | None = proceed
        self._read_back = b""
        self._file = 0
        self._file_offset = 0
        self._chunks: deque[bytes | memoryview] = deque()
        self._is_busy = False
        """The file is being read or written."""
        self._has_failed = False
        self._age_ms = 0
        self._stalled_ms = 0
        self._taken_bytes = 0

    def add(self, chunks: list[bytes | memoryview], size: int) -> None:
        self.size += size
        self._chunks.extend(chunks)
        for chunk in chunks:
            self._budget.count_chunk(chunk, 1)

    def take(self, most_bytes: int) -> bytes:
        if self._read_back:
            data, self._read_back = self._read_back[:most_bytes], self._read_back[most_bytes:]
        elif self._is_busy:
            return b""
        elif self._file:
            self._read(max(most_bytes, _READ_BYTES))
            return b""
        else:
            data = self._take_chunks(most_bytes)
        self.size -= len(data)
        self._taken_bytes += len(data)
        return data

    def tick(self, passed_ms: int) -> str:
        """Return why the connection must end, if it must."""
        self._age_ms += passed_ms
        self._stalled_ms += passed_ms
        if self._taken_bytes >= LEAST_PROGRESS_BYTES:
            self._taken_bytes = self._stalled_ms = 0
        is_slow = self._stalled_ms > passed_ms or self._age_ms >= _PATIENCE_MS
        if not is_slow or self._is_busy or not self._chunks or not self._budget.must_move():
            return ""
        size = sum([len(chunk) for chunk in self._chunks])
        if not self._has_failed and self._budget.scratch.has_spare_room(size):
            self._write()
        elif self._stalled_ms >= STALL_MS and size > TIGHT_BYTES:
            return "the peer does not read, and memory and disk are short"
        return ""

    def is_closed(self) -> bool:
        return self._proceed is None

    def close(self) -> None:
        self._proceed = None
        self._uncount(list(self._chunks))
        self._chunks.clear()
        self._remove_file()

    def _take_chunks(self, most_bytes: int) -> bytes:
        chunks = self._chunks
        pieces: list[bytes | memoryview] = []
        while chunks and most_bytes:
            chunk = chunks.popleft()
            if len(chunk) > most_bytes:
                view = memoryview(chunk)
                chunks.appendleft(view[most_bytes:])
                chunk = view[:most_bytes]
            else:
                self._budget.count_chunk(chunk, -1)
            pieces.append(chunk)
            most_bytes -= len(chunk)
        return b"".join(pieces)

    def _write(self) -> None:
        scratch = self._budget.scratch
        self._file = self._file or scratch.create()
        chunks = list(self._chunks)
        self._chunks.clear()
        self._is_busy = True
        scratch.append(self._file, chunks, functools.partial(self._written, chunks))

    def _written(self, chunks: list[bytes | memoryview], worked: bool) -> None:
        self._is_busy = False
        if worked or self._proceed is None:
            self._uncount(chunks)
        else:
            self._has_failed = True
            self._chunks.extendleft(reversed(chunks))
            self._remove_file_if_read()
        self._budget.account.wake_waiters()
        if self._proceed is not None:
            self._proceed("")

    def _read(self, most_bytes: int) -> None:
        scratch = self._budget.scratch
        size = min(most_bytes, scratch.size(self._file) - self._file_offset)
        self._is_busy = True
        scratch.read(self._file, self._file_offset, size, self._was_read)

    def _was_read(self, data: Any, error: Exception | None) -> None:
        self._is_busy = False
        if self._proceed is None:
            return
        if error is None:
            self._read_back = data
            self._file_offset += len(data)
            self._remove_file_if_read()
        self._proceed("" if error is None else f"its output cannot be read back: {error}")

    def _remove_file_if_read(self) -> None:
        if self._file_offset == self._budget.scratch.size(self._file):
            self._remove_file()

    def _remove_file(self) -> None:
        if self._file:
            self._budget.scratch.remove(self._file)
            self._file = self._file_offset = 0

    def _uncount(self, chunks: list[bytes | memoryview]) -> None:
        for chunk in chunks:
            self._budget.count_chunk(chunk, -1)
