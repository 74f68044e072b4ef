"""This router's notices in one version, and what each other router has yet to be told of them."""

import collections
from typing import Any, Final

from parleymq.negotiation import Converter, Stack
from parleymq.stacks.model.notice import Notice

_CONVERTED_A_TURN: Final = 600
_NOTICE_OVERHEAD_BYTES: Final = 64


class Edition:
    """Notices that collapse into one are counted."""

    def __init__(self, stack: Stack, converter: Converter[Notice], own: dict[Notice, int]) -> None:
        self.stack = stack
        self.converter = converter
        self.counts: dict[Notice, int] = {}
        self.tellings: list[Telling] = []
        self.unconverted = dict(own)
        """Those from before the edition began, which it takes in a few at a time."""

    def count(self, notice: Notice, change: int) -> None:
        change += self.unconverted.pop(notice, 0)
        converted = self.converter.decode(self.converter.encode(notice))
        count = self.counts[converted] = self.counts.get(converted, 0) + change
        if not count:
            del self.counts[converted]
        for telling in self.tellings:
            telling.note(converted, count > 0)

    def convert_some(self) -> None:
        for _ in range(min(_CONVERTED_A_TURN, len(self.unconverted))):
            self.count(*self.unconverted.popitem())


class Telling:
    def __init__(self, token: int, edition: Edition) -> None:
        self.token = token
        self.edition = edition
        self.number = 0
        self.unanswered: dict[str, Any] | None = None
        self._told: set[Notice] = set()
        self._to_add = collections.OrderedDict.fromkeys(edition.counts)
        self._to_remove: collections.OrderedDict[Notice, None] = collections.OrderedDict()
        edition.tellings.append(self)

    def note(self, notice: Notice, holds: bool) -> None:
        changes = self._to_remove if notice in self._told else self._to_add
        if holds == (notice in self._told):
            changes.pop(notice, None)
        else:
            changes[notice] = None

    def is_complete(self) -> bool:
        return not (self._to_add or self._to_remove or self.edition.unconverted)

    def take(self, room_bytes: int) -> tuple[list[Any], list[Any]]:
        """The next additions and removals, encoded."""
        self.edition.convert_some()
        added: list[Any] = []
        removed: list[Any] = []
        # Additions go first, so that a notice which replaces another leaves no gap.
        while room_bytes >= 0 and not self.is_complete():
            if not self._to_add and self.edition.unconverted:
                break
            changes, taken = (self._to_add, added) if self._to_add else (self._to_remove, removed)
            notice = changes.popitem(last=False)[0]
            self._told ^= {notice}
            taken.append(self.edition.converter.encode(notice))
            room_bytes -= _NOTICE_OVERHEAD_BYTES + len(notice.pattern) + len(notice.selector)
        return added, removed
