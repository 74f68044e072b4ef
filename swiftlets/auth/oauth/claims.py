"""Finds the user's name and scopes in the claims of a verified token, by RabbitMQ's rules."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final

from parleymq.stacks.model.errors import AccessRefused
from parleymq.stacks.model.message import MAX_NAME_BYTES
from parleymq.swiftlets.auth.scopes import ScopedUser, is_scope, matches, scoped_user
from parleymq.swiftlets.kernel.logs import limited_log

from .settings import OAuthSettings

log = limited_log("auth")

_NAME_CLAIMS: Final = ("sub", "client_id")
_SCOPE_CLAIMS: Final = ("scope", "authorization.permissions.scopes")
"""The second is that of UMA's requesting party tokens, which Keycloak issues."""
_RIGHTS: Final = ("configure", "write", "read")
_TAGS: Final = ("administrator", "monitoring", "management", "policymaker")


def user_of(claims: Mapping[str, Any], settings: OAuthSettings) -> ScopedUser:
    scopes = [
        scope
        for path in (*_SCOPE_CLAIMS, *settings.scope_claims)
        # Some providers name their claims by URLs, whose dots are no path.
        for value in _values_at(claims, [path] if path in claims else path.split("."))
        for scope in _scopes_in(value, settings.audience)
    ]
    scopes += [meant for scope in scopes for meant in settings.scope_aliases.get(scope, ())]
    prefix = settings.prefix
    ours = [scope.removeprefix(prefix) for scope in scopes if scope.startswith(prefix)]
    ours += _scopes_of_details(claims.get("authorization_details"), settings)
    name = _name(claims, settings)
    _report_slips(name, scopes, ours, settings)
    return scoped_user(name, ours, claims, settings.user_limits)


def _report_slips(name: str, scopes: list[str], ours: list[str], settings: OAuthSettings) -> None:
    """The refusal that follows a mistyped scope names only the right that is missing."""
    prefix, aliases = settings.prefix, settings.scope_aliases
    if not ours:
        text = "the token of %r has no scope that begins with %r or is an alias; it has %.500r"
        log.warning(text, name, prefix, scopes)
    # Without a prefix, the scopes of other services cannot be told from slips.
    slips = [prefix + each for each in ours if prefix and ":" in each and not is_scope(each)]
    if slips := [each for each in slips if each not in aliases]:
        log.warning("the token of %r has scopes that mean nothing: %.500r", name, slips)


def _name(claims: Mapping[str, Any], settings: OAuthSettings) -> str:
    tried = (*settings.username_claims, *_NAME_CLAIMS)
    name = next((each for each in map(claims.get, tried) if each and isinstance(each, str)), None)
    if name is None:
        raise AccessRefused(f"the token names no user, in {' or '.join(tried)}")
    if not name.isprintable() or len(name.encode()) > MAX_NAME_BYTES:
        raise AccessRefused(f"the token's user is not {MAX_NAME_BYTES} printable bytes or fewer")
    return name


def _values_at(value: Any, path: Sequence[str]) -> Iterator[Any]:
    """Follow a path of keys. A list on the way is followed through each of its items."""
    if not path:
        yield value
        return
    for item in _listed(value):
        if isinstance(item, dict) and path[0] in item:
            yield from _values_at(item[path[0]], path[1:])


def _scopes_in(value: Any, audience: str) -> list[str]:
    if isinstance(value, dict):
        own = value.get(audience)
        return [] if isinstance(own, dict) else [f"{audience}.{s}" for s in _scopes_in(own, "")]
    return value.split(" ") if isinstance(value, str) else _texts(value)


def _scopes_of_details(details: Any, settings: OAuthSettings) -> Iterator[str]:
    """Translate a rich authorization request (RFC 9396) into scopes."""
    for entry in _listed(details) if settings.resource_type else ():
        if not isinstance(entry, dict) or entry.get("type") != settings.resource_type:
            continue
        actions = _texts(entry.get("actions"))
        for location in _texts(entry.get("locations")):
            if path := _path_of(location, settings.audience):
                yield from (f"{action}:{path}" for action in actions if action in _RIGHTS)
                yield from (f"tag:{action}" for action in actions if action in _TAGS)


def _path_of(location: str, audience: str) -> str:
    """Return a location's `VHOST/NAME/KEY`, or nothing if it is not about this router."""
    given = dict(part.split(":")[:2] for part in location.split("/") if ":" in part)
    names = {given[kind] for kind in ("queue", "exchange") if kind in given} or {"*"}
    if len(names) > 1 or not matches(given.get("cluster", ""), audience):
        return ""
    return f"{given.get('vhost', '*')}/{names.pop()}/{given.get('routing-key', '*')}"


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _texts(value: Any) -> list[str]:
    return [item for item in _listed(value) if isinstance(item, str)]
