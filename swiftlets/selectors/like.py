# parleymq: compiled
"""Matches LIKE patterns without backtracking.

A pattern is pieces of fixed width with `%` between them. The first and last are anchored to the
ends of the text. Each other piece takes its earliest match, which is never a wrong choice.
"""

from __future__ import annotations

from typing import Final

from .context import EvaluationContext
from .expressions import FALSE, TRUE, UNKNOWN, Expression
from .predicates import Predicate

_CHARACTERS_PER_STEP: Final = 64


class _Piece:
    def __init__(self) -> None:
        self.width = 0
        self.runs: list[tuple[int, str]] = []
        """The literal stretches between the piece's `_` wildcards, each with its offset."""

    def add(self, character: str) -> None:
        if self.runs and self.runs[-1][0] + len(self.runs[-1][1]) == self.width:
            self.runs[-1] = (self.runs[-1][0], self.runs[-1][1] + character)
        else:
            self.runs.append((self.width, character))
        self.width += 1

    def matches_at(self, text: str, start: int) -> bool:
        return all(text.startswith(run, start + offset) for offset, run in self.runs)

    def find(self, text: str, start: int, end: int, context: EvaluationContext) -> int:
        """Return the offset of the piece's earliest match, or -1.

        Each run in turn moves the offset forward, until all runs match there.
        """
        agreed = index = 0
        while start + self.width <= end and context.steps_left > 0:
            if agreed == len(self.runs):
                return start
            offset, run = self.runs[index]
            found = text.find(run, start + offset, end)
            searched = end - start if found < 0 else found - offset - start + len(run)
            context.steps_left -= 1 + searched // _CHARACTERS_PER_STEP
            if found < 0:
                break
            agreed = agreed + 1 if found == start + offset else 1
            start = found - offset
            index = (index + 1) % len(self.runs)
        return -1


class Like(Predicate):
    def __init__(self, operand: Expression, pattern: str, escape: str) -> None:
        """Raises ValueError if the pattern ends in its escape character."""
        self._operand = operand
        pieces = [_Piece()]
        escaped = False
        for character in pattern:
            if escaped or character not in ("%", "_", escape):
                pieces[-1].add(character)
                escaped = False
            elif character == escape:
                escaped = True
            elif character == "%":
                pieces.append(_Piece())
            else:
                pieces[-1].width += 1
        if escaped:
            raise ValueError("the pattern ends in its escape character")
        self._exact = len(pieces) == 1
        self._first = pieces[0]
        self._inner = [piece for piece in pieces[1:-1] if piece.width]
        self._last = pieces[-1]
        self._width = sum([piece.width for piece in pieces])

    def test(self, context: EvaluationContext) -> int:
        text = self._operand.value(context)
        if text is None:
            return UNKNOWN
        return TRUE if isinstance(text, str) and self._matches(text, context) else FALSE

    def _matches(self, text: str, context: EvaluationContext) -> bool:
        if len(text) < self._width or not self._first.matches_at(text, 0):
            return False
        if self._exact:
            return len(text) == self._width
        start, end = self._first.width, len(text) - self._last.width
        if not self._last.matches_at(text, end):
            return False
        for piece in self._inner:
            start = piece.find(text, start, end, context)
            if start < 0:
                return False
            start += piece.width
        return True
