# parleymq: compiled
"""Checks each routing key that a user with a topic permission publishes with."""

from __future__ import annotations

import re
from typing import Final

from parleymq.stacks.model.errors import AccessRefused
from parleymq.swiftlets.auth.topic_permissions import matches_any
from parleymq.swiftlets.queues.exchanges.exchange import Exchange

_LITERAL_PREFIX: Final = re.compile(r"\^((?:[\w/:-]|\\[^\w])*)(?:\.\*)?", re.ASCII)
_ESCAPE: Final = re.compile(r"\\(.)", re.DOTALL)
_MAX_REMEMBERED: Final = 4096


def routes_by_topic(exchange: Exchange) -> bool:
    declaration = exchange.declaration
    return "topic" in (declaration.type, declaration.arguments.get("x-delayed-type"))


def topic_refusal(right: str, key: str, label: str, user: str) -> AccessRefused:
    return AccessRefused(f"{right} access to topic {key!r} in {label} refused for user {user!r}")


class KeyGuard:
    """Most patterns are only a prefix, and need no search. The others' answers are remembered."""

    def __init__(self, patterns: tuple[str, ...], label: str, user: str) -> None:
        self._patterns: Final = patterns
        self._label: Final = label
        self._user: Final = user
        literals = [_LITERAL_PREFIX.fullmatch(pattern) for pattern in patterns]
        self._prefixes: Final[list[str]] = [
            _ESCAPE.sub(r"\1", found[1]) for found in literals if found is not None
        ]
        self._allowed: Final[set[str]] = set()

    def check(self, key: str) -> None:
        for prefix in self._prefixes:
            if key.startswith(prefix):
                return
        if key in self._allowed:
            return
        if not matches_any(self._patterns, key):
            raise topic_refusal("write", key, self._label, self._user)
        if len(self._allowed) >= _MAX_REMEMBERED:
            self._allowed.clear()
        self._allowed.add(key)
