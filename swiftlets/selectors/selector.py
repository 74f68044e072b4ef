# parleymq: compiled
"""A parsed selector, which tests messages and reports what each test cost."""

from __future__ import annotations

from typing import Any, Final

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.consuming import Equalities, Selector

from .context import EvaluationContext, log
from .expressions import TRUE, Expression, comparable
from .headers import FROM_PROPERTIES
from .jms_ids import JMS_IDS

_INDEXED_HEADERS: Final[list[Expression]] = [*FROM_PROPERTIES, *JMS_IDS.values()]
_MIN_STEPS: Final = 10_000
_STEPS_PER_BYTE: Final = 4
_MAX_STEPS: Final = 250_000
_STEPS_PER_COST_UNIT: Final = 16
_BYTES_PER_COST_UNIT: Final = 256


class ParsedSelector(Selector):
    def __init__(
        self,
        text: str,
        root: Expression,
        reads_headers: bool,
        equalities: list[Equalities],
        context: EvaluationContext,
    ) -> None:
        super().__init__()
        self._text = text
        self._root = root
        self._reads_headers = reads_headers
        self._equalities = equalities
        self._context = context
        self._tested_generation = -1
        self._result = False

    def matches(self, message: Message) -> bool:
        context = self._context
        context.describe(message)
        if context.generation == self._tested_generation:
            self.cost = 1
            return self._result
        size = len(message.properties)
        steps = context.steps_left = steps_for(size)
        if self._reads_headers:
            # The context keeps the message only during the test, so as not to hold its body.
            placeholder, context.message = context.message, message
            self._result = self._root.test(context) == TRUE
            context.message = placeholder
        else:
            self._result = self._root.test(context) == TRUE
            self._tested_generation = context.generation
        self.cost = cost_of(steps - context.steps_left, size + len(self._text))
        if context.steps_left <= 0:
            log.warning("LIKE gave up on a message after %d steps, in %.200r", steps, self._text)
            self._result = False
        return self._result

    def equalities(self) -> list[Equalities]:
        return self._equalities

    def values(self, message: Message, names: dict[object, int]) -> dict[object, object]:
        context = self._context
        context.describe(message)
        properties: dict[Any, Any] = context.view.properties or {}
        found: dict[object, object] = {}
        for name in names if len(names) < len(properties) else properties:
            if name in names:
                _keep(found, name, comparable(properties.get(name)))
        placeholder, context.message = context.message, message
        for header in _INDEXED_HEADERS:
            if header in names:
                _keep(found, header, header.value(context))
        context.message = placeholder
        return found


def steps_for(size: int) -> int:
    """Return how much searching LIKE may do in properties of this size."""
    return min(_MIN_STEPS + _STEPS_PER_BYTE * size, _MAX_STEPS)


def cost_of(steps: int, size: int) -> int:
    return 1 + steps // _STEPS_PER_COST_UNIT + size // _BYTES_PER_COST_UNIT


def _keep(found: dict[object, object], name: object, value: object) -> None:
    """A value of any other type equals no literal."""
    if isinstance(value, str | int | float):
        found[name] = value
