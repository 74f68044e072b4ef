# parleymq: compiled
"""A parsed selector, which tests messages and reports what each test cost."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.consuming import Selector

from .context import EvaluationContext, log
from .expressions import TRUE, Expression

_MIN_STEPS: Final = 10_000
_STEPS_PER_BYTE: Final = 4
_MAX_STEPS: Final = 250_000
_STEPS_PER_COST_UNIT: Final = 16
_BYTES_PER_COST_UNIT: Final = 256


class ParsedSelector(Selector):
    def __init__(
        self, text: str, root: Expression, reads_headers: bool, context: EvaluationContext
    ) -> None:
        super().__init__()
        self._text = text
        self._root = root
        self._reads_headers = reads_headers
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
        steps = context.steps_left = min(_MIN_STEPS + _STEPS_PER_BYTE * size, _MAX_STEPS)
        if self._reads_headers:
            # The context keeps the message only during the test, so as not to hold its body.
            placeholder, context.message = context.message, message
            self._result = self._root.test(context) == TRUE
            context.message = placeholder
        else:
            self._result = self._root.test(context) == TRUE
            self._tested_generation = context.generation
        search_cost = (steps - context.steps_left) // _STEPS_PER_COST_UNIT
        self.cost = 1 + search_cost + (size + len(self._text)) // _BYTES_PER_COST_UNIT
        if context.steps_left <= 0:
            log.warning("LIKE gave up on a message after %d steps, in %.200r", steps, self._text)
            self._result = False
        return self._result
