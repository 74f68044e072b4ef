# parleymq: compiled
"""Where AMQP 1.0's filter expressions differ from JMS selectors. They follow RabbitMQ's.

They read an AMQP 1.0 message's own sections. Text, symbols, binary values and UUIDs are all
compared as their bytes.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable
from typing import Any, Final

from parleymq.stacks.model.formats.amqp10 import sections
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.consuming import Selector

from .context import EvaluationContext
from .expressions import FALSE, TRUE, UNKNOWN, Expression, comparable, is_number
from .predicates import Predicate
from .selector import cost_of, steps_for

_DEFAULT_PRIORITY: Final = 4
_NO_SECTIONS: Final[dict[int, Any]] = {}


def value_of(value: object) -> object:
    """Turn bytes into the text that has them as its UTF-8, so that the two compare."""
    if isinstance(value, uuid.UUID):
        value = value.bytes
    if isinstance(value, bytes):
        return value.decode("utf-8", "surrogateescape")
    return comparable(value)


class Sections:
    """The message that a filter is testing. Properties that repeat are decoded once."""

    def __init__(self) -> None:
        self.by_code = _NO_SECTIONS
        self._properties = b""

    def read(self, message: Message) -> None:
        if message.properties != self._properties:
            self.by_code = sections.sections_before_body(message.properties)
            self._properties = message.properties


class AmqpFilter(Selector):
    """It takes only messages in the format of AMQP 1.0."""

    def __init__(self, root: Expression, read: Sections, size: int) -> None:
        super().__init__()
        self._root: Final = root
        self._sections: Final = read
        self._size: Final = size
        self._context: Final = EvaluationContext()

    def matches(self, message: Message) -> bool:
        context, size = self._context, len(message.properties)
        self._sections.read(message)
        steps = context.steps_left = steps_for(size)
        truth = self._root.test(context)
        self.cost = cost_of(steps - context.steps_left, size + self._size)
        return truth == TRUE and context.steps_left > 0


class Priority(Expression):
    def __init__(self, read: Sections) -> None:
        self._sections: Final = read

    def value(self, context: EvaluationContext) -> object:
        header = self._sections.by_code.get(sections.HEADER)
        priority = None if header is None else header[sections.PRIORITY]
        return _DEFAULT_PRIORITY if priority is None else priority


class Field(Expression):
    """A field of the properties section."""

    def __init__(self, read: Sections, position: int) -> None:
        self._sections: Final = read
        self._position: Final = position

    def value(self, context: EvaluationContext) -> object:
        fields = self._sections.by_code.get(sections.PROPERTIES)
        return None if fields is None else value_of(fields[self._position])


class ApplicationProperty(Expression):
    def __init__(self, read: Sections, name: str) -> None:
        self._sections: Final = read
        self._name: Final = name

    def value(self, context: EvaluationContext) -> object:
        entries = self._sections.by_code.get(sections.APPLICATION_PROPERTIES)
        return None if entries is None else value_of(entries.get(self._name))


class HasApplicationProperty(Predicate):
    """Unlike IS NOT NULL, this is true of a property whose value is null."""

    def __init__(self, read: Sections, name: str) -> None:
        self._sections: Final = read
        self._name: Final = name

    def test(self, context: EvaluationContext) -> int:
        entries = self._sections.by_code.get(sections.APPLICATION_PROPERTIES)
        return TRUE if entries and self._name in entries else FALSE


class Now(Expression):
    def __init__(self, now_ms: Callable[[], int]) -> None:
        self._now_ms: Final = now_ms

    def value(self, context: EvaluationContext) -> object:
        return self._now_ms()


class Division(Expression):
    """A quotient is a fraction, and only whole numbers have a remainder. By 0 both are NULL."""

    def __init__(self, left: Expression, is_remainder: bool, right: Expression) -> None:
        self._left: Final = left
        self._is_remainder: Final = is_remainder
        self._right: Final = right

    def value(self, context: EvaluationContext) -> object:
        left: Any = self._left.value(context)
        right: Any = self._right.value(context)
        if not is_number(left) or not is_number(right) or not right:
            return None
        if not self._is_remainder:
            return left / right
        if not isinstance(left, int) or not isinstance(right, int):
            return None
        return -(-left % abs(right)) if left < 0 else left % abs(right)


class Relation(Predicate):
    """Values of unlike types differ. Text has an order, as numbers do."""

    def __init__(self, left: Expression, operator: str, right: Expression) -> None:
        self._left: Final = left
        self._operator: Final = operator
        self._right: Final = right

    def test(self, context: EvaluationContext) -> int:
        left, right = self._left.value(context), self._right.value(context)
        if left is None or right is None:
            return UNKNOWN
        return TRUE if _holds(left, self._operator, right) else FALSE


class Among(Predicate):
    def __init__(self, operand: Expression, choices: list[Expression]) -> None:
        self._operand: Final = operand
        self._choices: Final = choices

    def test(self, context: EvaluationContext) -> int:
        value = self._operand.value(context)
        if value is None:
            return UNKNOWN
        for choice in self._choices:
            if _holds(value, "=", choice.value(context)):
                return TRUE
        return FALSE


class OnlyText(Expression):
    """This makes LIKE unknown for a value that is no text."""

    def __init__(self, operand: Expression) -> None:
        self._operand: Final = operand

    def value(self, context: EvaluationContext) -> object:
        value = self._operand.value(context)
        return value if isinstance(value, str) else None


def _holds(left: Any, operator: str, right: Any) -> bool:
    is_text = isinstance(left, str) and isinstance(right, str)
    has_order = is_text or (is_number(left) and is_number(right))
    if operator in ("=", "<>", "!="):
        is_equal = (has_order or type(left) is type(right)) and bool(left == right)
        return is_equal == (operator == "=")
    if not has_order:
        return False
    if left == right:
        return operator.endswith("=")
    return bool(left < right if operator[0] == "<" else left > right)
