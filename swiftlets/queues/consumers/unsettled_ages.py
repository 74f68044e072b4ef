# parleymq: compiled
"""How long a subscription has held its deliveries, counted by the second and not one by one."""

from __future__ import annotations


class UnsettledAges:
    def __init__(self) -> None:
        self._second = 0
        self._of_second = 0
        """The count of the latest second is kept apart, since nearly every change is to it."""
        self._of_earlier: dict[int, int] = {}

    def add(self, second: int) -> None:
        if second != self._second:
            if self._of_second:
                self._of_earlier[self._second] = self._of_second
            self._second, self._of_second = second, self._of_earlier.pop(second, 0)
        self._of_second += 1

    def remove(self, second: int) -> None:
        if second == self._second:
            self._of_second -= 1
        elif self._of_earlier[second] == 1:
            del self._of_earlier[second]
        else:
            self._of_earlier[second] -= 1

    def oldest_second(self) -> int:
        return next(iter(self._of_earlier)) if self._of_earlier else self._second
