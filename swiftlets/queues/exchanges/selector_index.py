# parleymq: compiled
"""Finds, among the holders of many selectors, the few whose selector may match a message."""

from __future__ import annotations

from typing import Final, Generic, TypeVar

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.consuming import Equalities, Selector

from .equality_index import EqualityIndex

T = TypeVar("T")


class SelectorIndex(Generic[T]):
    def __init__(self) -> None:
        self.indexed = 0
        """How many of the selectors demand an equality, so that the index can rule them out."""
        self._index: Final[EqualityIndex[T]] = EqualityIndex()
        self._demanding: Final[set[T]] = set()
        self._reader: Selector | None = None

    def add(self, item: T, selector: Selector | None) -> None:
        alternatives: list[Equalities] = [()] if selector is None else selector.equalities()
        self._index.add(item, alternatives)
        if () not in alternatives:
            self._demanding.add(item)
            self.indexed += 1
            # All of a router's selectors read a message alike, so any one can do it for the rest.
            self._reader = selector

    def remove(self, item: T) -> None:
        self._index.remove(item)
        self._demanding.discard(item)
        self.indexed = len(self._demanding)

    def candidates(self, message: Message) -> dict[T, None]:
        reader, index = self._reader, self._index
        return index.candidates({} if reader is None else reader.values(message, index.names))
