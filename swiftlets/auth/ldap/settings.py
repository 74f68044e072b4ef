"""The section `[ldap]` of the configuration."""

import re
import urllib.parse

import attrs

from parleymq.swiftlets.auth.scopes import check_scope, variables_in
from parleymq.swiftlets.kernel.settings import setting
from parleymq.swiftlets.kernel.tenant_limits import OF_A_USER, check_limits


@attrs.frozen(kw_only=True)
class LdapSettings:
    urls: tuple[str, ...] = setting(
        (), "An ldap:// or ldaps:// server. They are tried in order.", flag="ldap-url"
    )
    ca_file: str = setting("", "The authorities of the servers' TLS. By default, the system's.")
    allow_plain: bool = setting(False, "Send passwords to ldap:// servers without StartTLS.")
    timeout_ms: int = setting(5000, "How long a server may take for each answer.", least=100)
    bind_dn: str = setting("", "Who searches for users and groups. By default, nobody logs in.")
    bind_password_file: str = setting("", "A file with the password of bind_dn.")
    user_dn: str = setting(
        "", "Users search for themselves, after binding as this, with `{username}` filled in."
    )
    user_base: str = setting("", "The entry under which users are searched for.")
    name_attribute: str = setting(
        "uid", "The attribute with a user's name.", pattern=r"[A-Za-z][A-Za-z0-9-]*"
    )
    user_filter: str = setting("(objectClass=*)", "What else a user's entry must match.")
    group_base: str = setting(
        "", "The entry under which groups are searched for. By default, `memberOf` is read."
    )
    group_filter: str = setting(
        "(|(member={dn})(uniqueMember={dn})(memberUid={username}))", "Finds a user's groups."
    )
    groups: dict[str, tuple[str, ...]] = setting(  # noqa: RUF009
        {}, "The scopes of each group's members, by the group's DN."
    )
    user_limits: dict[str, int] = setting(  # noqa: RUF009
        {}, "The `max-connections` and `max-channels` of each of these users."
    )

    def check(self) -> None:
        """Raise an error for settings that are unsafe, or that would have no effect."""
        if not self.urls or not self.user_base or not self.groups:
            raise ValueError("ldap.urls, ldap.user_base and ldap.groups are all needed")
        for url in self.urls:
            is_bare = re.fullmatch(r"ldaps?://[^/?#@\s]+/?", url)
            if not is_bare or urllib.parse.urlsplit(url).port == 0:
                raise ValueError("each of ldap.urls must be ldap://HOST:PORT or ldaps://HOST:PORT")
        if bool(self.bind_dn) != bool(self.bind_password_file):
            raise ValueError("ldap.bind_dn and ldap.bind_password_file go together")
        if self.user_dn and (self.bind_dn or "{username}" not in self.user_dn):
            raise ValueError("ldap.user_dn must hold {username}, and replaces ldap.bind_dn")
        _check_variables(self.user_dn, "username")
        _check_variables(self.group_filter, "dn", "username")
        if variables_in(self.user_filter):
            raise ValueError("ldap.user_filter has no variables: name_attribute matches the name")
        if not re.search(r"\{(dn|username)\}", self.group_filter):
            raise ValueError("ldap.group_filter must hold {dn} or {username}")
        if self.group_filter != LdapSettings().group_filter and not self.group_base:
            raise ValueError("ldap.group_filter needs ldap.group_base")
        check_limits(self.user_limits, OF_A_USER, "ldap.user_limits")
        for scopes in self.groups.values():
            for scope in scopes:
                check_scope(scope)
                _check_variables(scope, "username", "vhost")


def _check_variables(text: str, *known: str) -> None:
    for name in variables_in(text):
        if name not in known:
            names = " and ".join(f"{{{each}}}" for each in known)
            raise ValueError(f"there is no variable {{{name}}} for {text!r}, only {names}")
        # That is how RabbitMQ's LDAP settings write a variable.
        if f"${{{name}}}" in text:
            raise ValueError(f"in {text!r}, write {{{name}}} without the dollar sign")
