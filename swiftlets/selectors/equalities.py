"""Finds the equalities that a selector demands, so that an index can rule it out untested."""

import itertools
from typing import Final

from parleymq.stacks.model.ports.consuming import Equalities

from .expressions import TRUE, Expression, Literal, PropertyValue
from .headers import FROM_PROPERTIES
from .jms_ids import JMS_IDS
from .predicates import Comparison, In, Junction

_MOST_ALTERNATIVES: Final = 64
_UNKNOWN: Final[list[Equalities]] = [()]


def demanded_by(condition: Expression) -> list[Equalities]:
    """Return alternatives, of which one holds for any message that meets the condition."""
    if isinstance(condition, Junction):
        parts = [demanded_by(part) for part in condition.parts]
        return _either(parts) if condition.deciding == TRUE else _all(parts)
    if isinstance(condition, In):
        return _one_of(condition.operand, condition.choices)
    if isinstance(condition, Comparison) and condition.operator == "=":
        for one, other in itertools.permutations((condition.left, condition.right)):
            if isinstance(other, Literal):
                return _one_of(one, {other.constant})
    return _UNKNOWN


def _one_of(operand: Expression, choices: set[object]) -> list[Equalities]:
    """A property is named by its text, and a header by its expression."""
    is_header = operand in FROM_PROPERTIES or operand in JMS_IDS.values()
    name = operand.name if isinstance(operand, PropertyValue) else operand if is_header else None
    if name is None or len(choices) > _MOST_ALTERNATIVES:
        return _UNKNOWN
    return [((name, choice),) for choice in choices]


def _either(parts: list[list[Equalities]]) -> list[Equalities]:
    found = [equalities for part in parts for equalities in part]
    return _UNKNOWN if () in found or len(found) > _MOST_ALTERNATIVES else found


def _all(parts: list[list[Equalities]]) -> list[Equalities]:
    """A part that would make too many alternatives is left out, which only offers more."""
    found = _UNKNOWN
    for part in sorted(parts, key=len):
        if len(found) * len(part) <= _MOST_ALTERNATIVES:
            found = [before + equalities for before in found for equalities in part]
    return found
