"""Checks a password at an LDAP server, and maps the user's groups to rights."""

import re
from collections.abc import Callable

from ldap3.core.exceptions import LDAPException
from ldap3.operation.search import parse_filter
from ldap3.utils.conv import escape_filter_chars
from ldap3.utils.dn import escape_rdn

from parleymq.stacks.kit.verifier import MAX_PASSWORD_LENGTH
from parleymq.stacks.model.message import MAX_NAME_BYTES
from parleymq.swiftlets.auth.scopes import scoped_user
from parleymq.swiftlets.auth.users import User
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.kernel.reloader import Watched
from parleymq.swiftlets.net.tls import Tls

from .connection import Entry, LdapConnection, LdapError, connect
from .settings import LdapSettings

log = limited_log("auth")


class Lookup:
    """Each login has a connection of its own, so several threads may use this at once."""

    def __init__(
        self, settings: LdapSettings, tls: Watched[Tls], password: Watched[str] | None
    ) -> None:
        for condition in (settings.user_filter, settings.group_filter):
            _check_filter(condition)
        self._settings = settings
        self._tls = tls
        self._password = password
        self._scopes: dict[str, list[str]] = {}
        for dn, scopes in settings.groups.items():
            if "=" not in dn:
                raise ValueError(f"name the group {dn!r} by its DN, as in cn={dn},dc=example")
            self._scopes.setdefault(_comparable(dn), []).extend(scopes)
        self._preferred = settings.urls[0]
        """The server that answered last, so that only one login waits for a server that is down."""

    def check_password(self, name: str, password: str) -> User | None:
        # A server takes a bind without a password for an anonymous one, and accepts it.
        if not 0 < len(password) <= MAX_PASSWORD_LENGTH or not _is_valid_name(name):
            return None
        problems = []
        for url in sorted(self._settings.urls, key=self._preferred.__ne__):
            try:
                with connect(url, self._settings, self._tls.value.context) as connection:
                    user = self._log_in(connection, name, password)
            except LdapError as error:
                problems.append(str(error))
            else:
                self._preferred = url
                return user
        raise LdapError("; ".join(problems))

    def _log_in(self, connection: LdapConnection, name: str, password: str) -> User | None:
        settings = self._settings
        if settings.user_dn:
            if not connection.bind(_filled(settings.user_dn, escape_rdn, username=name), password):
                return None
        elif self._password and not connection.bind(settings.bind_dn, self._password.value):
            raise LdapError("the password of ldap.bind_dn is wrong")
        attribute = settings.name_attribute
        condition = f"(&({attribute}={escape_filter_chars(name)}){settings.user_filter})"
        found = connection.search(settings.user_base, condition, [attribute, "memberOf"])
        if len(found) != 1 or not found[0].texts(attribute):
            return None
        # A server ignores case and spaces, and one person must have one name here.
        own_name = min(found[0].texts(attribute))
        groups = self._groups(connection, found[0], own_name)
        # This also proves that the entry is the one whose password was given.
        if not connection.bind(found[0].dn, password) or not _is_valid_name(own_name):
            return None
        scopes = [scope for dn in groups for scope in self._scopes.get(_comparable(dn), ())]
        if not scopes:
            log.warning(
                "%r has no scope from ldap.groups; its groups are %.1000r", own_name, groups
            )
        return scoped_user(own_name, scopes, {"username": own_name}, settings.user_limits)

    def _groups(self, connection: LdapConnection, user: Entry, name: str) -> list[str]:
        settings = self._settings
        if not settings.group_base:
            return user.texts("memberOf")
        condition = _filled(settings.group_filter, escape_filter_chars, dn=user.dn, username=name)
        return [group.dn for group in connection.search(settings.group_base, condition)]


def _is_valid_name(name: str) -> bool:
    return name.isprintable() and bool(name.strip()) and len(name.encode()) <= MAX_NAME_BYTES


def _filled(template: str, escape: Callable[[str], str], **values: str) -> str:
    return re.sub(rf"\{{({'|'.join(values)})\}}", lambda found: escape(values[found[1]]), template)


def _comparable(dn: str) -> str:
    """Return a DN without the differences of case, spacing and escaping that servers ignore."""
    spelt = re.sub(r"\\([^0-9A-Fa-f])", lambda found: f"\\{ord(found[1]):02x}", dn)
    return re.sub(r" *([,=+]) *", r"\1", spelt.strip()).lower()


def _check_filter(condition: str) -> None:
    try:
        parse_filter(condition, None, True, True, None, False)
    except LDAPException as error:
        raise ValueError(f"{condition!r} is not a filter in parentheses: {error}") from None
