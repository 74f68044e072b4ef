"""RabbitMQ's OAuth 2 scopes, in which tokens and LDAP groups give their rights.

A scope is `tag:NAME`, or `RIGHT:VHOST/NAME` with an optional `/ROUTING-KEY`. Its patterns become
regular expressions, so that the rest of the router checks them as it checks any user's.
"""

import functools
import re
import urllib.parse
from collections.abc import Iterable, Mapping
from typing import Any, Final, NamedTuple

import attrs

from parleymq.swiftlets.kernel.patterns import is_found

from .topic_permissions import TopicPermission, has_wildcard
from .users import Permission, User

_TAG: Final = "tag:"
_VHOST: Final = "{vhost}"
_VARIABLE: Final = re.compile(r"\{([^{}.*]+)\}")
_PATTERN: Final = r"((?:[^/%{]|%[0-9A-Fa-f]{2}|\{vhost\})*)"
_GRANT: Final = re.compile(rf"(configure|write|read):{_PATTERN}/{_PATTERN}(?:/{_PATTERN})?")
_ANYTHING: Final = ".*"


class Grant(NamedTuple):
    """One right. In each pattern `*` is a wildcard, and the rest is percent-encoded."""

    right: str
    vhost: str
    name: str
    key: str | None


@attrs.frozen(kw_only=True)
class ScopedUser(User):
    """A user that has what its scopes grant, and no more, whatever its tags."""

    grants: frozenset[Grant]

    def permission(self, vhost: str) -> Permission | None:
        return self.permissions.get(vhost) or _permission(self.grants, vhost)

    def topics(self, vhost: str) -> tuple[TopicPermission, ...]:
        return _topics(self.grants, vhost)

    def narrowed_exchanges(self, vhost: str, right: str) -> list[str]:
        """A name keeps its wildcards, so that only a scope as wide can lift its limit."""
        return sorted(
            urllib.parse.unquote_plus(grant.name.replace(_VHOST, _literal(vhost)))
            for grant in _grants_in(self.grants, vhost)
            if grant.right == right and grant.key != "*"
        )


@attrs.frozen(kw_only=True)
class _ScopedTopics(TopicPermission):
    def applies_to(self, exchange: str) -> bool:
        """The default exchange is never a topic exchange."""
        return exchange not in ("", "amq.default") and is_found(self.exchange, exchange)


def scoped_user(
    name: str, scopes: Iterable[str], variables: Mapping[str, Any], limits: Mapping[str, int]
) -> ScopedUser:
    """Return the user that these scopes describe. Those that mean nothing here are ignored."""
    distinct = set(scopes)
    tags = sorted(scope.removeprefix(_TAG) for scope in distinct if scope.startswith(_TAG))
    grants = frozenset(filter(None, (_grant(scope, variables) for scope in distinct)))
    return ScopedUser(
        name=name,
        verifier=None,
        tags=tuple(tags),
        grants=grants,
        limits=limits,
        from_directory=True,
    )


def is_scope(scope: str) -> bool:
    return bool(re.fullmatch(rf"{_TAG}\S+", scope) or _grant(scope, {}))


def variables_in(text: str) -> list[str]:
    return _VARIABLE.findall(text)


def check_scope(scope: str) -> None:
    """Raise ValueError for a scope of the configuration that would grant nothing."""
    if not is_scope(scope):
        raise ValueError(
            f"{scope!r} is not a scope; write tag:NAME, or configure, write or read and then"
            " :VHOST/NAME or :VHOST/NAME/KEY, with %2F for a slash"
        )


def matches(pattern: str, name: str, vhost: str = "") -> bool:
    return is_found(_any_of([pattern], vhost), name)


def _grant(scope: str, variables: Mapping[str, Any]) -> Grant | None:
    def value(found: re.Match[str]) -> str:
        given = variables.get(found[1])
        # As in RabbitMQ, a variable without a value stands for its own name.
        text = given if given and isinstance(given, str) else found[1]
        return _VHOST if found[0] == _VHOST else _literal(text)

    parts = _GRANT.fullmatch(_VARIABLE.sub(value, scope))
    if parts is None:
        return None
    grant = Grant(*parts.groups())
    # In a binding, a value such as `#` would stand for everybody else's keys.
    in_key = (variables.get(name) for name in variables_in(scope.rpartition("/")[2]))
    is_too_wide = grant.right == "read" and any(has_wildcard(str(each)) for each in in_key)
    return grant._replace(key=None) if is_too_wide else grant


def _literal(text: str) -> str:
    """Encode a variable's value, so that a `*` or a `/` in it widens no right."""
    return urllib.parse.quote(text, safe="", errors="surrogatepass")


@functools.lru_cache(1024)
def _permission(grants: frozenset[Grant], vhost: str) -> Permission | None:
    here = _grants_in(grants, vhost)
    patterns = {
        right: _any_of((grant.name for grant in here if grant.right == right), vhost)
        for right in attrs.fields_dict(Permission)
    }
    return Permission(**patterns) if here else None


@functools.lru_cache(1024)
def _topics(grants: frozenset[Grant], vhost: str) -> tuple[TopicPermission, ...]:
    """As in RabbitMQ, a topic exchange takes only the keys that a scope names."""
    named = {
        _ScopedTopics(
            exchange=_any_of([grant.name], vhost), **{grant.right: _any_of([grant.key], vhost)}
        )
        for grant in _grants_in(grants, vhost)
        if grant.key is not None and grant.right != "configure"
    }
    return (_ScopedTopics(exchange=_ANYTHING), *sorted(named, key=attrs.astuple))


def _grants_in(grants: Iterable[Grant], vhost: str) -> list[Grant]:
    return [grant for grant in grants if matches(grant.vhost, vhost, vhost)]


def _any_of(patterns: Iterable[str], vhost: str) -> str:
    """Return a regular expression for the names that match one of the patterns."""
    distinct = sorted({pattern.replace(_VHOST, _literal(vhost)) for pattern in patterns})
    return _ANYTHING if "*" in distinct else "|".join(map(_expression, distinct))


def _expression(pattern: str) -> str:
    """As in RabbitMQ, the text after a wildcard is matched only where it first occurs."""
    first, *rest = map(_escaped, pattern.split("*"))
    end = "" if pattern.endswith("*") else r"\z"
    return "^" + first + "".join(f"(?>(?s:.*?){part})" for part in rest if part) + end


def _escaped(part: str) -> str:
    data = urllib.parse.unquote_to_bytes(part.replace("+", " ").encode(errors="surrogatepass"))
    return "".join(re.escape(chr(byte)) if 32 < byte < 127 else rf"\x{byte:02x}" for byte in data)
