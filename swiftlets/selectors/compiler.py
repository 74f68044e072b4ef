"""Where a router's selectors come from."""

import functools
from typing import Final

from parleymq.stacks.model.errors import LimitExceeded
from parleymq.stacks.model.ports.broker import Selector

from .selector import ParsedSelector
from .subject import Subject

MAX_CHARACTERS: Final = 16_384
_KEPT_SELECTORS: Final = 64


class SelectorCompiler:
    """Its selectors share what they decode, so use them on one thread."""

    def __init__(self) -> None:
        self._subject = Subject()
        self._build_once = functools.lru_cache(_KEPT_SELECTORS)(self._build)

    def compile(self, text: str) -> Selector:
        """A blank selector matches everything."""
        if len(text) > MAX_CHARACTERS:
            raise LimitExceeded(
                f"a selector of {len(text)} characters is over the limit of {MAX_CHARACTERS}"
            )
        return self._build_once(text if text.strip() else "TRUE")

    def _build(self, text: str) -> Selector:
        # Importing lark and building the grammar would slow the start of every router.
        from .parser import parse

        root = parse(text)
        return ParsedSelector(text, root.node, root.reads_headers, self._subject)
