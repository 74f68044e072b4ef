# parleymq: compiled
"""The keys of the messages that a queue has taken within its window of time.

Keys gather in pages, each of which is one value in the store. A page is written in the commit of
its messages, so a crash leaves both or neither. When memory is short, old pages go to disk.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from typing import Final

from parleymq.swiftlets.kernel.deadline_timer import DeadlineTimer
from parleymq.swiftlets.kernel.turn import CallbackTask
from parleymq.swiftlets.store.committer import Gatherer

from .fingerprints import FINGERPRINT_BYTES, FingerprintSet
from .key_memory import KeyMemory
from .key_run import RunBuilder
from .spilled_keys import SpilledKeys

KEYS_KIND: Final = "duplicate keys"
_KEY_BYTES: Final = 28
"""The memory of one key, in the set and in its page."""
_PAGE_OVERHEAD_BYTES: Final = 500
_FULL_PAGE_KEYS: Final = 1024
_SMALL_PAGE_KEYS: Final = 64
"""A page with fewer keys takes those of later commits too, and is then written again."""
_OPEN_FRACTION: Final = 16
_MOST_OPEN_MS: Final = 1000


class _Page:
    def __init__(self, number: int, opened_ms: int) -> None:
        self.key: Final = str(number)
        self.is_closed = False
        """It is on its way to disk, and takes no more keys."""
        self.is_forgotten = False
        self.opened_ms: Final = opened_ms
        self.latest_ms = opened_ms
        self.count = 0
        self.unsaved = b""
        """The fingerprints, unless the store has them."""


class DuplicateKeys(Gatherer):
    def __init__(self, memory: KeyMemory, vhost: str, kind: str) -> None:
        """The pages are saved under `kind`. An empty kind saves none."""
        self.fingerprints = FingerprintSet()
        self.page_bytes = 0
        self.spilled: SpilledKeys | None = None
        self._memory: Final = memory
        self._store: Final = memory.store
        self._vhost: Final = vhost
        self._kind: Final = kind
        self._window_ms = 0
        self._pages: deque[_Page] = deque()
        self._deferred: dict[_Page, None] = {}
        """The pages of a large transaction, which must not be saved before its last commit."""
        self._new: list[bytes] = []
        self._flush_task = CallbackTask(self.flush)
        self._timer: Final = DeadlineTimer(memory.store.turn, self._postpone)
        memory.holders[self] = None

    def set_window(self, window_ms: int) -> None:
        self._window_ms = window_ms
        self._set_timer()

    def recover(self) -> None:
        store, now_ms = self._store, self._memory.clock_steps.steady_ms()
        for number in sorted([int(key) for key in store.keys(self._kind)]):
            latest_ms, data = store.get(self._kind, str(number))
            if latest_ms + self._window_ms <= now_ms:
                store.delete(self._kind, str(number))
                continue
            for at in range(0, len(data), FINGERPRINT_BYTES):
                self.fingerprints.add(data[at : at + FINGERPRINT_BYTES])
            self._grow(self._add_page(number, latest_ms), len(data) // FINGERPRINT_BYTES)
        if self._kind in self._memory.saved_runs:
            number, saved = self._memory.saved_runs.pop(self._kind)
            self._open_spilled(number).recover(saved)
        self._set_timer()

    def has(self, fingerprint: bytes) -> bool:
        if not len(fingerprint):
            return False
        if self.fingerprints.has(fingerprint):
            return True
        return self.spilled is not None and self.spilled.has(fingerprint, self._window_start_ms())

    def add(self, fingerprint: bytes) -> None:
        """Add the key of a message that joins the queue in this turn."""
        self.fingerprints.add(fingerprint)
        self._new.append(fingerprint)
        if len(self._new) == _FULL_PAGE_KEYS:
            self.flush()
        elif len(self._new) == 1:
            if self._kind:
                self._store.committer.mark_dirty(self)
            else:
                self._store.turn.schedule(self._flush_task)

    def flush(self) -> None:
        new, self._new = self._new, []
        if not new:
            return
        deferring = self._store.committer.deferring if self._kind else None
        now_ms, data = self._memory.clock_steps.steady_ms(), b"".join(new)
        if deferring is None and self._is_last_page_open(now_ms):
            page = self._pages[-1]
            data = self._data_of(page) + data
        else:
            page = self._add_page(self._store.next_id(), now_ms)
        page.latest_ms, page.unsaved = now_ms, data
        if deferring is not None:
            deferring[self] = self._deferred[page] = None
        elif self._kind:
            self._save(page)
        self._grow(page, len(new))
        self._memory.note_growth(len(new) * _KEY_BYTES + _PAGE_OVERHEAD_BYTES)
        self._set_timer()

    def apply_deferred(self) -> None:
        deferred, self._deferred = self._deferred, {}
        for page in deferred:
            self._save(page)

    def may_spill(self, least_bytes: int) -> bool:
        return self.page_bytes >= least_bytes and self._pages[0] not in self._deferred

    def spill_steps(self, most_bytes: int) -> Iterator[int]:
        """Send the oldest pages to disk as one run. Each step yields the bytes that it visited."""
        pages = self._close_oldest(most_bytes)
        count = sum([page.count for page in pages])
        builder = RunBuilder(count)
        for page in pages:
            if self._has_not_forgotten(page):
                builder.add(self._data_of(page), page.latest_ms)
            yield _size_of(page)
        if not pages or not self._has_not_forgotten(pages[-1]):
            return
        spilled = self.spilled or self._open_spilled(self._store.new_id())
        spilled.add(builder, count, pages[-1].latest_ms)
        for page in pages:
            if self._has_not_forgotten(page):
                self._forget_oldest()
            yield _size_of(page)

    def close(self) -> None:
        self._timer.close()
        del self._memory.holders[self]
        pages, self._pages = self._pages, deque()
        self.fingerprints, self._new, self._deferred = FingerprintSet(), [], {}
        # The task leads back to this object, which would be a reference cycle.
        self._flush_task = CallbackTask(_do_nothing)
        self._count_bytes(-self.page_bytes)
        self._close_spilled()
        self._memory.scheduler.start(self._deletion_steps(pages))

    def _deletion_steps(self, pages: deque[_Page]) -> Iterator[int]:
        while pages:
            self._store.delete(self._kind, pages.pop().key)
            yield 2

    def _has_not_forgotten(self, page: _Page) -> bool:
        """Between two steps, a page may expire and the queue may be deleted."""
        return not page.is_forgotten and self in self._memory.holders

    def _close_oldest(self, most_bytes: int) -> list[_Page]:
        pages, size = [], 0
        for page in self._pages:
            if size >= most_bytes or page in self._deferred:
                break
            page.is_closed = True
            pages.append(page)
            size += _size_of(page)
        return pages

    def _open_spilled(self, number: int) -> SpilledKeys:
        filters = self._memory.filters
        self.spilled = SpilledKeys(self._store, filters, number, self._vhost, self._kind)
        return self.spilled

    def _close_spilled(self) -> None:
        if self.spilled is not None:
            self.spilled.close()
            self.spilled = None

    def _is_last_page_open(self, now_ms: int) -> bool:
        """A page expires with its latest key, so it stays open for only a little of the window."""
        if not self._pages or self._pages[-1].is_closed:
            return False
        page = self._pages[-1]
        open_ms = min(self._window_ms // _OPEN_FRACTION, _MOST_OPEN_MS)
        is_recent = now_ms - page.opened_ms <= open_ms
        return is_recent and page.count < _SMALL_PAGE_KEYS and page not in self._deferred

    def _add_page(self, number: int, now_ms: int) -> _Page:
        page = _Page(number, now_ms)
        self._pages.append(page)
        self._count_bytes(_PAGE_OVERHEAD_BYTES)
        return page

    def _grow(self, page: _Page, count: int) -> None:
        page.count += count
        self._count_bytes(count * _KEY_BYTES)

    def _count_bytes(self, change: int) -> None:
        self.page_bytes += change
        self._memory.account.add(change)

    def _save(self, page: _Page) -> None:
        self._store.put(self._kind, page.key, [page.latest_ms, page.unsaved])
        page.unsaved = b""

    def _data_of(self, page: _Page) -> bytes:
        data: bytes = page.unsaved or self._store.get(self._kind, page.key)[1]
        return data

    def _forget_oldest(self) -> None:
        page = self._pages.popleft()
        page.is_forgotten = True
        data = self._data_of(page)
        for at in range(0, len(data), FINGERPRINT_BYTES):
            self.fingerprints.remove(data[at : at + FINGERPRINT_BYTES])
        self._deferred.pop(page, None)
        self._store.delete(self._kind, page.key)
        self._count_bytes(-_size_of(page))

    def _window_start_ms(self) -> int:
        return self._memory.clock_steps.steady_ms() - self._window_ms

    def _set_timer(self) -> None:
        if self._pages:
            self._timer.fire_within(max(0, self._pages[0].latest_ms - self._window_start_ms()))
        if self.spilled is not None:
            self._timer.fire_within(max(0, self.spilled.first_run_ms() - self._window_start_ms()))

    def _postpone(self) -> None:
        self._memory.scheduler.later(self._expire)

    def _expire(self) -> None:
        scheduler, start_ms = self._memory.scheduler, self._window_start_ms()
        if self.spilled is not None and not self.spilled.expire(start_ms):
            self._close_spilled()
        while self._pages and self._pages[0].latest_ms <= start_ms and scheduler.has_time():
            scheduler.spend(2 + self._pages[0].count // 4)
            self._forget_oldest()
        self._set_timer()


def _size_of(page: _Page) -> int:
    return _PAGE_OVERHEAD_BYTES + page.count * _KEY_BYTES


def _do_nothing() -> None:
    pass
