# parleymq: compiled
"""The expressions that are true, false or unknown. Comparing unlike types is false."""

from __future__ import annotations

from typing import Any, Final

from .context import EvaluationContext
from .expressions import FALSE, TRUE, UNKNOWN, Expression, is_number

_LESS: Final = 1
_EQUAL: Final = 2
_GREATER: Final = 4
_UNORDERED: Final = 8
"""One side is NaN."""
_SAME: Final = 16
_DIFFERENT: Final = 32
"""`_SAME` and `_DIFFERENT` are for text and booleans, which have no order."""
_ACCEPTED: Final = {
    "=": _EQUAL | _SAME,
    "<>": _LESS | _GREATER | _UNORDERED | _DIFFERENT,
    "<": _LESS,
    "<=": _LESS | _EQUAL,
    ">": _GREATER,
    ">=": _GREATER | _EQUAL,
}


class Predicate(Expression):
    def value(self, context: EvaluationContext) -> object:
        truth = self.test(context)
        return None if truth == UNKNOWN else truth == TRUE

    def test(self, context: EvaluationContext) -> int:
        raise NotImplementedError


class Junction(Predicate):
    """An OR if `deciding` is TRUE, or an AND if it is FALSE: one such part settles it."""

    def __init__(self, parts: list[Expression], deciding: int) -> None:
        self.parts: Final = parts
        self.deciding: Final = deciding

    def test(self, context: EvaluationContext) -> int:
        outcome = TRUE - self.deciding
        for part in self.parts:
            truth = part.test(context)
            if truth == self.deciding:
                return truth
            if truth == UNKNOWN:
                outcome = UNKNOWN
        return outcome


class Not(Predicate):
    def __init__(self, operand: Expression) -> None:
        self._operand = operand

    def test(self, context: EvaluationContext) -> int:
        truth = self._operand.test(context)
        return UNKNOWN if truth == UNKNOWN else TRUE - truth


class Comparison(Predicate):
    def __init__(self, left: Expression, operator: str, right: Expression) -> None:
        self.left: Final = left
        self.operator: Final = operator
        self._accepted = _ACCEPTED[operator]
        self.right: Final = right

    def test(self, context: EvaluationContext) -> int:
        left, right = self.left.value(context), self.right.value(context)
        if left is None or right is None:
            return UNKNOWN
        return TRUE if _relation(left, right) & self._accepted else FALSE


class In(Predicate):
    def __init__(self, operand: Expression, choices: set[object]) -> None:
        self.operand: Final = operand
        self.choices: Final = choices

    def test(self, context: EvaluationContext) -> int:
        value = self.operand.value(context)
        if value is None:
            return UNKNOWN
        found = (isinstance(value, str) or is_number(value)) and value in self.choices
        return TRUE if found else FALSE


class IsNull(Predicate):
    def __init__(self, operand: Expression) -> None:
        self._operand = operand

    def test(self, context: EvaluationContext) -> int:
        return TRUE if self._operand.value(context) is None else FALSE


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
