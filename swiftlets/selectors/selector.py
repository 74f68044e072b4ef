# parleymq: compiled
"""A parsed selector, which judges messages and says what that cost."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.broker import Selector

from .nodes import TRUE, Node
from .subject import Subject, log

LEAST_STEPS: Final = 10_000
STEPS_A_BYTE: Final = 4
MOST_STEPS: Final = 250_000
_STEPS_A_LOOK: Final = 16
_BYTES_A_LOOK: Final = 256


class ParsedSelector(Selector):
    def __init__(self, text: str, root: Node, reads_headers: bool, subject: Subject) -> None:
        super().__init__()
        self._text = text
        self._root = root
        self._reads_headers = reads_headers
        self._subject = subject
        self._judged_generation = -1
        self._verdict = False

    def matches(self, message: Message) -> bool:
        subject = self._subject
        subject.describe(message)
        if subject.generation == self._judged_generation:
            self.cost = 1
            return self._verdict
        size = len(message.properties)
        steps = subject.steps_left = min(LEAST_STEPS + STEPS_A_BYTE * size, MOST_STEPS)
        if self._reads_headers:
            # Only for as long as it is judged, since it holds a body.
            idle, subject.message = subject.message, message
            self._verdict = self._root.test(subject) == TRUE
            subject.message = idle
        else:
            self._verdict = self._root.test(subject) == TRUE
            self._judged_generation = subject.generation
        searching = (steps - subject.steps_left) // _STEPS_A_LOOK
        self.cost = 1 + searching + (size + len(self._text)) // _BYTES_A_LOOK
        if subject.steps_left <= 0:
            log.warning("LIKE gave up on a message after %d steps, in %.200r", steps, self._text)
            self._verdict = False
        return self._verdict
