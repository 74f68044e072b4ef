# parleymq: compiled
"""The expressions that give a value. SQL's NULL is None."""

from __future__ import annotations

import datetime
import decimal
import math
import uuid
from typing import Final

from .context import EvaluationContext

# The three truth values.
FALSE: Final = 0
TRUE: Final = 1
UNKNOWN: Final = 2

_EXACT_BELOW: Final = 1 << 64
_EPOCH: Final = datetime.datetime.fromtimestamp(0, datetime.UTC)
_MILLISECOND: Final = datetime.timedelta(milliseconds=1)


class Expression:
    def value(self, context: EvaluationContext) -> object:
        raise NotImplementedError

    def test(self, context: EvaluationContext) -> int:
        value = self.value(context)
        return TRUE if value is True else FALSE if value is False else UNKNOWN


class Literal(Expression):
    def __init__(self, constant: object) -> None:
        self.constant = constant

    def value(self, context: EvaluationContext) -> object:
        return self.constant


class PropertyValue(Expression):
    def __init__(self, name: str) -> None:
        self.name: Final = name

    def value(self, context: EvaluationContext) -> object:
        properties = context.view.properties
        return None if properties is None else comparable(properties.get(self.name))


class Arithmetic(Expression):
    """As in Java, whole numbers divide towards zero. Unlike there, they do not wrap round."""

    def __init__(self, left: Expression, operator: str, right: Expression) -> None:
        self._left = left
        self._operator = operator
        self._right = right

    def value(self, context: EvaluationContext) -> object:
        left, right = self._left.value(context), self._right.value(context)
        if not is_number(left) or not is_number(right):
            return None
        if isinstance(left, int) and isinstance(right, int):
            return self._exact(left, right)
        return self._approximate(_as_float(left), _as_float(right))

    def _exact(self, left: int, right: int) -> object:
        operator = self._operator
        if operator == "+":
            return _bounded(left + right)
        if operator == "-":
            return _bounded(left - right)
        if operator == "*":
            return _bounded(left * right)
        if right == 0:
            return None
        quotient = abs(left) // abs(right)
        return quotient if (left < 0) == (right < 0) else -quotient

    def _approximate(self, left: float, right: float) -> float:
        operator = self._operator
        if operator == "+":
            return left + right
        if operator == "-":
            return left - right
        if operator == "*":
            return left * right
        return left / right if right != 0.0 else left * math.copysign(math.inf, right)


def is_number(value: object) -> bool:
    return isinstance(value, float) or (isinstance(value, int) and not isinstance(value, bool))


def comparable(value: object) -> object:
    """Convert a property's value to a type that selectors compare.

    A value of any other type, such as a list, is returned unchanged and equals nothing.
    """
    if value is None or isinstance(value, str) or isinstance(value, bool):  # noqa: SIM101
        return value
    if isinstance(value, int):
        return _bounded(value)
    if isinstance(value, float):
        return value
    if isinstance(value, decimal.Decimal):
        return math.nan if value.is_nan() else float(value)
    if isinstance(value, uuid.UUID):
        return str(value)
    if isinstance(value, datetime.datetime):
        return (value - _EPOCH) // _MILLISECOND
    return value


def _bounded(number: int) -> object:
    """Turn a number of over 64 bits into a float, so that no product can grow without end."""
    if -_EXACT_BELOW < number < _EXACT_BELOW:
        return number
    if number.bit_length() < 1024:
        return float(number)
    return math.inf if number > 0 else -math.inf


def _as_float(number: object) -> float:
    if isinstance(number, int):
        return float(number)
    assert isinstance(number, float)
    return number
