# parleymq: compiled
"""Keeps track of delivery tags or publish numbers, which are mostly settled in order."""

from __future__ import annotations


class SettledNumbers:
    def __init__(self) -> None:
        self.highest = 0
        self.skipped: set[int] = set()
        """The numbers below `highest` that are still unsettled."""

    def settle(self, number: int) -> bool:
        """Settle one number. Return False if it was already settled."""
        if number > self.highest:
            if number > self.highest + 1:
                self.skipped.update(range(self.highest + 1, number))
            self.highest = number
            return True
        was_unsettled = number in self.skipped
        self.skipped.discard(number)
        return was_unsettled

    def settle_through(self, last: int) -> list[tuple[int, int]]:
        """Settle all numbers up to `last`, and return the inclusive ranges that were unsettled."""
        runs = [(number, number) for number in sorted(self.skipped) if number <= last]
        for number, _ in runs:
            self.skipped.remove(number)
        if last > self.highest:
            runs.append((self.highest + 1, last))
            self.highest = last
        return runs
