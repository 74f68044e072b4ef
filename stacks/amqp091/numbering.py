# parleymq: compiled
"""Keeps track of delivery tags or publish numbers, which are mostly settled in order."""

from __future__ import annotations


class Numbering:
    def __init__(self) -> None:
        self.highest = 0
        self.skipped: set[int] = set()
        """Those below the highest settled one that are still open."""

    def settle(self, number: int) -> bool:
        """False if it was settled before."""
        if number > self.highest:
            if number > self.highest + 1:
                self.skipped.update(range(self.highest + 1, number))
            self.highest = number
            return True
        was_open = number in self.skipped
        self.skipped.discard(number)
        return was_open

    def settle_through(self, last: int) -> list[tuple[int, int]]:
        """Returns the runs, both ends included, that were open."""
        runs = [(number, number) for number in sorted(self.skipped) if number <= last]
        for number, _ in runs:
            self.skipped.remove(number)
        if last > self.highest:
            runs.append((self.highest + 1, last))
            self.highest = last
        return runs
