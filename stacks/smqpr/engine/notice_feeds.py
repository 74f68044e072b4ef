"""This router's subscription notices in each version, and the feed of them to each router."""

import collections
from typing import Any, Final

from parleymq.negotiation import Converter, Stack
from parleymq.stacks.model.notice import Notice

_CONVERTED_PER_TURN: Final = 600
_NOTICE_OVERHEAD_BYTES: Final = 64


class VersionedNotices:
    """This router's notices, as one version of the notice family can express them.

    An old version may turn several notices into the same one, so each result has a count.
    """

    def __init__(self, stack: Stack, converter: Converter[Notice], own: dict[Notice, int]) -> None:
        self.stack = stack
        self.converter = converter
        self.counts: dict[Notice, int] = {}
        self.feeds: list[NoticeFeed] = []
        self.unconverted = dict(own)
        """The notices that existed before this object did. They are converted a few at a time."""

    def count(self, notice: Notice, change: int) -> None:
        change += self.unconverted.pop(notice, 0)
        converted = self.converter.decode(self.converter.encode(notice))
        count = self.counts[converted] = self.counts.get(converted, 0) + change
        if not count:
            del self.counts[converted]
        for feed in self.feeds:
            feed.note(converted, count > 0)

    def convert_some(self) -> None:
        for _ in range(min(_CONVERTED_PER_TURN, len(self.unconverted))):
            self.count(*self.unconverted.popitem())


class NoticeFeed:
    """The changes in this router's notices that one other router has not been sent yet."""

    def __init__(self, token: int, versioned: VersionedNotices) -> None:
        self.token = token
        self.versioned = versioned
        self.number = 0
        """The number of the last update that was sent."""
        self.unanswered: dict[str, Any] | None = None
        self._sent: set[Notice] = set()
        self._to_add = collections.OrderedDict.fromkeys(versioned.counts)
        self._to_remove: collections.OrderedDict[Notice, None] = collections.OrderedDict()
        versioned.feeds.append(self)

    def note(self, notice: Notice, holds: bool) -> None:
        """Record that a notice now exists or, if `holds` is False, has ended."""
        changes = self._to_remove if notice in self._sent else self._to_add
        if holds == (notice in self._sent):
            changes.pop(notice, None)
        else:
            changes[notice] = None

    def is_complete(self) -> bool:
        return not (self._to_add or self._to_remove or self.versioned.unconverted)

    def take(self, room_bytes: int) -> tuple[list[Any], list[Any]]:
        """Remove and return the next additions and removals, encoded."""
        self.versioned.convert_some()
        added: list[Any] = []
        removed: list[Any] = []
        # Additions go first, so that a notice which replaces another leaves no gap.
        while room_bytes >= 0 and not self.is_complete():
            if not self._to_add and self.versioned.unconverted:
                break
            changes, taken = (self._to_add, added) if self._to_add else (self._to_remove, removed)
            notice = changes.popitem(last=False)[0]
            self._sent ^= {notice}
            taken.append(self.versioned.converter.encode(notice))
            room_bytes -= _NOTICE_OVERHEAD_BYTES + len(notice.pattern) + len(notice.selector)
        return added, removed
