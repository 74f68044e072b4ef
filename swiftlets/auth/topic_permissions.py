"""Topic permissions narrow a user's rights on a topic exchange to some routing keys."""

import re
from collections.abc import Iterable, Mapping
from typing import Final

import attrs

from parleymq.stacks.model.message import pack_name
from parleymq.swiftlets.kernel.patterns import check_pattern, is_found

_VARIABLE: Final = re.compile(r"\{(username|vhost)\}")
_EVERY_KEY: Final = frozenset((".*", "^.*", "^.*$"))
_WILDCARDS: Final = frozenset("*#")


@attrs.frozen(kw_only=True)
class TopicPermission:
    """`write` is searched for in a message's key, and `read` in a binding's or a subscription's.

    They may hold `{username}` and `{vhost}`. An empty expression allows nothing.
    """

    exchange: str
    write: str = ""
    read: str = ""

    def applies_to(self, exchange: str) -> bool:
        """A subclass may take `exchange` for a pattern, as a token's scopes do."""
        return exchange == self.exchange

    def check(self) -> None:
        pack_name(self.exchange)
        for pattern in (self.write, self.read):
            check_pattern(_VARIABLE.sub("x", pattern), f"the topic permission {pattern[:255]!r}")


def key_patterns(
    permissions: Iterable[TopicPermission], right: str, exchange: str, variables: Mapping[str, str]
) -> tuple[str, ...] | None:
    """Return the patterns of which a key must match one, or None if every key is allowed."""
    patterns = [getattr(each, right) for each in permissions if each.applies_to(exchange)]
    if not patterns or not _EVERY_KEY.isdisjoint(patterns):
        return None
    # In a binding, a name such as `#` would stand for everybody else's.
    unusable = [
        f"{{{name}}}"
        for name, value in variables.items()
        if right == "read" and has_wildcard(value)
    ]
    return tuple(
        _VARIABLE.sub(lambda found: re.escape(variables[found[1]]), pattern)
        for pattern in patterns
        if pattern and not any(variable in pattern for variable in unusable)
    )


def has_wildcard(key: str) -> bool:
    return not _WILDCARDS.isdisjoint(key.split("."))


def matches_any(patterns: Iterable[str], key: str) -> bool:
    return any(is_found(pattern, key) for pattern in patterns)
