# parleymq: compiled
"""The router's side of one open transaction: its sends, in memory and in scratch files."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Final

from mypy_extensions import i64

from parleymq.stacks.model.errors import InternalError, LimitExceeded
from parleymq.stacks.model.ports.publishing import BYTES, Target
from parleymq.stacks.model.ports.sends import Committed, Send, Sends

from .send_pages import Page, unpack_sends

if TYPE_CHECKING:
    from .transactions import ClientTransactions

_PAGE_BYTES: Final = 2**20
_REVIEW_BYTES: Final = 16 * 1024
_FILE_BYTES: Final = 8 * 2**20
"""A commit frees the disk a file at a time, as it fills the log."""


class OpenSends(Sends):
    def __init__(self, owner: ClientTransactions) -> None:
        super().__init__()
        self.owner: Final = owner
        self.memory_bytes: i64 = 0
        self.is_committing = False
        self._account: Final = owner.shared.account
        self._scratch: Final = owner.shared.scratch
        self._latest_bytes: i64 = 0
        self._review_at: i64 = _REVIEW_BYTES
        self._pages: list[Page] = []
        self._pages_on_disk = 0
        self._reading_bytes = 0
        self._targets: dict[Target, int] = {}
        self._problem = ""
        """Why the sends were given up, which fails the commit."""

    def add(self, send: Send, size: int) -> None:
        if self._problem:
            raise LimitExceeded(self._problem)
        if not self.latest and not self._pages:
            self.owner.open[self] = None
        self.latest.append(send)
        self._latest_bytes += size
        self._count(size)
        if self._latest_bytes >= self._review_at:
            self._review_at = self._latest_bytes + _REVIEW_BYTES
            if self._latest_bytes >= _PAGE_BYTES:
                self._close_page()
            self.owner.shared.grew(self)

    def is_paged(self) -> bool:
        return len(self._pages) > 0 or len(self._problem) > 0

    def read(self) -> Iterator[Send | None]:
        return self._read(False)

    def read_once(self) -> Iterator[Send | None]:
        return self._read(True)

    def new_tally(self) -> dict[object, int]:
        """A commit may take half of the free disk, and scratch files do not count against that."""
        return {BYTES: -(self._scratch.used_bytes // 2)} if self._pages else {}

    def commit(self, checks: Iterator[int], steps: Iterator[int], done: Committed) -> None:
        self.owner.commit(self, checks, steps, done)

    def clear(self) -> None:
        self.latest = []
        self._count(-self.memory_bytes)
        self._count_reading(0)
        self._latest_bytes, self._review_at, self._problem = 0, _REVIEW_BYTES, ""
        if self._pages:
            for file in {page.file for page in self._pages if page.file}:
                self._scratch.remove(file)
            self._pages, self._pages_on_disk, self._targets = [], 0, {}
        self.owner.forget(self)

    def give_up(self, problem: str) -> None:
        self.clear()
        self._problem = problem

    def move_to_disk(self, done: Callable[[bool], None]) -> bool:
        """Begin to write some pages. Return False if the disk has no room for them."""
        if not self._scratch.has_room(min(self.memory_bytes, _FILE_BYTES)):
            return False
        if self._pages_on_disk == len(self._pages):
            self._close_page()
        pages: list[Page] = []
        size = 0
        for page in self._pages[self._pages_on_disk :]:
            if size < _FILE_BYTES:
                page.offset = size
                pages.append(page)
                size += page.size()
        if not self._scratch.has_room(size):
            return False
        file = self._scratch.create()
        chunks = [chunk for page in pages for chunk in page.chunks]
        written = functools.partial(self._written, self._pages, pages, file, done)
        self._account.movable_bytes += size
        self._scratch.append(file, chunks, written)
        return True

    def _written(
        self,
        all_pages: list[Page],
        pages: list[Page],
        file: int,
        done: Callable[[bool], None],
        worked: bool,
    ) -> None:
        self._account.movable_bytes -= sum([page.size() for page in pages])
        if worked and all_pages is self._pages and not self.is_committing:
            self._pages_on_disk += len(pages)
            for page in pages:
                page.file, page.chunks = file, []
                self._count(-page.size())
        else:
            self._scratch.remove(file)
        done(worked)

    def _close_page(self) -> None:
        page = Page(self.latest, self._targets)
        self._pages.append(page)
        self._count(page.size() - self._latest_bytes)
        self.latest, self._latest_bytes, self._review_at = [], 0, _REVIEW_BYTES

    def _read(self, is_last_time: bool) -> Iterator[Send | None]:
        if self._problem:
            raise LimitExceeded(self._problem)
        targets, pages = list(self._targets), self._pages
        for number, page in enumerate(pages):
            chunks: list[Any] = page.chunks
            self._count_reading(page.size())
            if page.file:
                chunks = self._fetch(page)
                while len(chunks) < 2:
                    yield None
            if not isinstance(chunks[0], bytes) or not isinstance(chunks[1], bytes):
                raise InternalError(f"a transaction cannot be read back: {_error_in(chunks)}")
            sends = unpack_sends(chunks[0], chunks[1], targets)
            chunks = []
            if is_last_time:
                self._free(page, pages[number + 1].file if number + 1 < len(pages) else 0)
            sends.reverse()
            while sends:
                yield sends.pop()
        self._count_reading(0)
        yield from self.latest

    def _fetch(self, page: Page) -> list[Any]:
        """Return a list that will get the page's two chunks, or the errors of reading them."""
        chunks: list[Any] = []
        got = functools.partial(_append_result, chunks)
        self._scratch.read(page.file, page.offset, page.packed_bytes, got)
        self._scratch.read(page.file, page.offset + page.packed_bytes, page.body_bytes, got)
        return chunks

    def _free(self, page: Page, next_file: int) -> None:
        if not page.file:
            self._count(-page.size())
        elif page.file != next_file:
            self._scratch.remove(page.file)
        page.file, page.chunks = 0, []

    def _count_reading(self, size: int) -> None:
        """While a commit has a large page in hand, other large messages wait."""
        self._account.movable_bytes += size - self._reading_bytes
        self._reading_bytes = size

    def _count(self, size: i64) -> None:
        self.memory_bytes += size
        self._account.add(size)


def _append_result(results: list[Any], data: Any, error: Exception | None) -> None:
    results.append(data if error is None else str(error))


def _error_in(chunks: list[Any]) -> Any:
    return chunks[1] if isinstance(chunks[0], bytes) else chunks[0]
