"""Compiles a router's selectors, and caches the most recent ones."""

import functools
from typing import Final

from parleymq.stacks.model.errors import LimitExceeded
from parleymq.stacks.model.ports.consuming import Selector

from .context import EvaluationContext
from .selector import ParsedSelector

MAX_CHARACTERS: Final = 16_384
_CACHED_SELECTORS: Final = 64


class SelectorCompiler:
    """The selectors of one compiler share decoded properties, so use them on one thread."""

    def __init__(self) -> None:
        self._context = EvaluationContext()
        self._build_once = functools.lru_cache(_CACHED_SELECTORS)(self._build)

    def compile(self, text: str) -> Selector:
        """A blank selector matches everything."""
        if len(text) > MAX_CHARACTERS:
            raise LimitExceeded(
                f"a selector of {len(text)} characters is over the limit of {MAX_CHARACTERS}"
            )
        return self._build_once(text if text.strip() else "TRUE")

    def _build(self, text: str) -> Selector:
        # Importing lark and building the grammar would slow the start of every router.
        from .equalities import demanded_by
        from .parser import parse

        root = parse(text)
        equalities = demanded_by(root.expression)
        return ParsedSelector(text, root.expression, root.reads_headers, equalities, self._context)
