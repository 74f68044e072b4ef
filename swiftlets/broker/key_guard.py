# parleymq: compiled
"""Checks each routing key that a user with a topic permission publishes with."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from typing import Final

from parleymq.stacks.model.errors import AccessRefused
from parleymq.stacks.model.message import MAX_NAME_BYTES
from parleymq.swiftlets.auth.topic_permissions import matches_any
from parleymq.swiftlets.kernel.quick_patterns import quick_pattern
from parleymq.swiftlets.queues.exchanges.exchange import Exchange

_ANY_ENDING: Final = re.compile(r"((?:[^\\]|\\.)*?)\.\*\$", re.DOTALL)
_NEVER_LOOKS_AHEAD: Final = re.compile(
    r"(?:[^\\$(*+?}]|[*+?}](?!\+)|\((?:\?:|(?![?*]))|\\[dDsSwW]|\\[^A-Za-z0-9])*", re.DOTALL
)
"""What such a pattern has found in a key, it finds in every longer key that begins the same."""
_MAX_PREFIXES: Final = 8


def routes_by_topic(exchange: Exchange) -> bool:
    declaration = exchange.declaration
    return "topic" in (declaration.type, declaration.arguments.get("x-delayed-type"))


def topic_refusal(right: str, key: str, label: str, user: str) -> AccessRefused:
    return AccessRefused(f"{right} access to topic {key!r} in {label} refused for user {user!r}")


class KeyGuard:
    """A search costs as much as the rest of publishing, so what it has shown is remembered.

    Most patterns decide by the beginning of a key, and then one search serves for any number. Most
    others have a quick translation, which leaves only refusals and odd keys to a search.
    """

    def __init__(self, patterns: tuple[str, ...], label: str, user: str) -> None:
        self.name: Final = sys.intern(repr((label, patterns)))
        """Guards of one name allow the same keys at the same exchange."""
        self._patterns: Final = patterns
        self._label: Final = label
        self._user: Final = user
        shortened = [_without_ending(pattern) for pattern in patterns]
        self._by_beginning: Final = [p for p in shortened if _NEVER_LOOKS_AHEAD.fullmatch(p)]
        self._minds_line_ends: Final = tuple(shortened) != patterns
        self._prefixes: Final[list[str]] = []
        others = [p for p in patterns if _without_ending(p) not in self._by_beginning]
        self._quick: Final[list[Callable[[str], object]]] = [
            quick.match for quick in map(quick_pattern, others) if quick is not None
        ]

    def check(self, key: str) -> None:
        if not self._minds_line_ends or "\n" not in key:
            for prefix in self._prefixes:
                if key.startswith(prefix):
                    return
        if len(key) <= MAX_NAME_BYTES and key.isascii():
            for match in self._quick:
                if match(key) is not None:
                    return
        if not matches_any(self._patterns, key):
            raise topic_refusal("write", key, self._label, self._user)
        self._learn_prefix(key)

    def _learn_prefix(self, key: str) -> None:
        if len(self._prefixes) < _MAX_PREFIXES and matches_any(self._by_beginning, key):
            too_short, enough = -1, len(key)
            while enough - too_short > 1:
                middle = (too_short + enough) // 2
                if matches_any(self._by_beginning, key[:middle]):
                    enough = middle
                else:
                    too_short = middle
            self._prefixes.append(key[:enough])


def _without_ending(pattern: str) -> str:
    """A final `.*$` matches the rest of any key that has no line end in it."""
    found = _ANY_ENDING.fullmatch(pattern)
    return pattern if found is None else found[1]
