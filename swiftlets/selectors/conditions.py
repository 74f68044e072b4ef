# parleymq: compiled
"""The expressions that are true, false or unknown. Comparing unlike types is false."""

from __future__ import annotations

from typing import Any, Final

from .nodes import FALSE, TRUE, UNKNOWN, Node, is_number
from .subject import Subject

_LESS: Final = 1
_EQUAL: Final = 2
_GREATER: Final = 4
_UNORDERED: Final = 8
"""One side is not a number (NaN)."""
_SAME: Final = 16
_DIFFERENT: Final = 32
_ACCEPTED: Final = {
    "=": _EQUAL | _SAME,
    "<>": _LESS | _GREATER | _UNORDERED | _DIFFERENT,
    "<": _LESS,
    "<=": _LESS | _EQUAL,
    ">": _GREATER,
    ">=": _GREATER | _EQUAL,
}


class Condition(Node):
    def value(self, subject: Subject) -> object:
        truth = self.test(subject)
        return None if truth == UNKNOWN else truth == TRUE

    def test(self, subject: Subject) -> int:
        raise NotImplementedError


class Junction(Condition):
    """OR, where TRUE decides it, or AND, where FALSE does."""

    def __init__(self, parts: list[Node], deciding: int) -> None:
        self._parts = parts
        self._deciding = deciding

    def test(self, subject: Subject) -> int:
        outcome = TRUE - self._deciding
        for part in self._parts:
            truth = part.test(subject)
            if truth == self._deciding:
                return truth
            if truth == UNKNOWN:
                outcome = UNKNOWN
        return outcome


class Not(Condition):
    def __init__(self, operand: Node) -> None:
        self._operand = operand

    def test(self, subject: Subject) -> int:
        truth = self._operand.test(subject)
        return UNKNOWN if truth == UNKNOWN else TRUE - truth


class Comparison(Condition):
    def __init__(self, left: Node, operator: str, right: Node) -> None:
        self._left = left
        self._accepted = _ACCEPTED[operator]
        self._right = right

    def test(self, subject: Subject) -> int:
        left, right = self._left.value(subject), self._right.value(subject)
        if left is None or right is None:
            return UNKNOWN
        return TRUE if _relation(left, right) & self._accepted else FALSE


class Among(Condition):
    def __init__(self, operand: Node, choices: set[object]) -> None:
        self._operand = operand
        self._choices = choices

    def test(self, subject: Subject) -> int:
        value = self._operand.value(subject)
        if value is None:
            return UNKNOWN
        found = (isinstance(value, str) or is_number(value)) and value in self._choices
        return TRUE if found else FALSE


class IsNull(Condition):
    def __init__(self, operand: Node) -> None:
        self._operand = operand

    def test(self, subject: Subject) -> int:
        return TRUE if self._operand.value(subject) is None else FALSE


def _relation(left: object, right: object) -> int:
    if isinstance(left, str):
        if not isinstance(right, str):
            return 0
        return _SAME if left == right else _DIFFERENT
    if isinstance(left, bool) and isinstance(right, bool):
        return _SAME if left == right else _DIFFERENT
    if not is_number(left) or not is_number(right):
        return 0
    if isinstance(left, int) and isinstance(right, int):
        return _LESS if left < right else _GREATER if left > right else _EQUAL
    return _order(left, right)


def _order(left: Any, right: Any) -> int:
    if left < right:
        return _LESS
    return _GREATER if left > right else _EQUAL if left == right else _UNORDERED
