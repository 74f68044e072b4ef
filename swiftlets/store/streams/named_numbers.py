# parleymq: compiled
"""A number for each of a stream's named consumers, or for each of its named publishers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Final

from parleymq.stacks.model.errors import LimitExceeded, PreconditionFailed
from parleymq.stacks.model.ports.streams import MAX_REFERENCE_CHARACTERS
from parleymq.swiftlets.store.store import Store

OFFSETS: Final = "stream-offset"
SEQUENCES: Final = "stream-sequence"
MAX_NAMES: Final = 10_000


class NamedNumbers:
    """They are saved values, so each change is part of the commit of its turn."""

    def __init__(self, store: Store, kind: str, stream: int) -> None:
        self._store: Final = store
        self._kind: Final = f"{kind} {stream}"
        self._numbers: Final[dict[str, int]] = store.all(self._kind)

    def all(self) -> dict[str, int]:
        return dict(self._numbers)

    def get(self, name: str) -> int | None:
        return self._numbers.get(name)

    def check(self, name: str) -> None:
        """Raise unless the name can be given a number."""
        if name not in self._numbers:
            self.check_all([name])

    def check_all(self, names: Iterable[str]) -> None:
        new = {name for name in names if name not in self._numbers}
        if not all(0 < len(name) <= MAX_REFERENCE_CHARACTERS for name in new):
            raise PreconditionFailed(
                f"a name in a stream has from 1 to {MAX_REFERENCE_CHARACTERS} characters"
            )
        if len(self._numbers) + len(new) > MAX_NAMES:
            raise LimitExceeded(f"a stream keeps at most {MAX_NAMES} names of one kind")

    def note(self, name: str, number: int) -> None:
        """Change a number in memory. The caller must `save` it before the commit is written."""
        self._numbers[name] = number

    def save(self, name: str) -> None:
        self._store.put(self._kind, name, self._numbers[name])

    def put(self, name: str, number: int) -> None:
        self.check(name)
        self._store.put(self._kind, name, number)
        self._numbers[name] = number

    def remove(self, name: str) -> None:
        if self._numbers.pop(name, None) is not None:
            self._store.delete(self._kind, name)

    def clear(self) -> Iterator[int]:
        """Delete them all, and yield the cost of each step."""
        while self._numbers:
            self._store.delete(self._kind, self._numbers.popitem()[0])
            yield 2
