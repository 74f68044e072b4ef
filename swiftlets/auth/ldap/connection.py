"""One connection to an LDAP server, with verified TLS. Every call blocks."""

import contextlib
import math
import urllib.parse
from collections.abc import Iterator, Mapping, Sequence
from ssl import SSLContext
from typing import Any, Final, NamedTuple

import ldap3
from ldap3.core import results
from ldap3.core.exceptions import LDAPException

from parleymq.stacks.kit.urls import is_loopback_host

from .settings import LdapSettings

_WRONG_LOGIN: Final = (
    results.RESULT_INVALID_CREDENTIALS,
    results.RESULT_INVALID_DN_SYNTAX,
    results.RESULT_NO_SUCH_OBJECT,
)


class LdapError(Exception):
    """A server cannot be reached, or has failed."""


class Entry(NamedTuple):
    dn: str
    attributes: Mapping[str, Sequence[bytes]]

    def texts(self, attribute: str) -> list[str]:
        return [value.decode() for value in self.attributes.get(attribute) or ()]


class LdapConnection:
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def bind(self, dn: str, password: str) -> bool:
        """Log in, and return whether the password was right."""
        connection = self._connection
        # The library would normalise a password that is given as text.
        connection.user, connection.password = dn, password.encode()
        connection.authentication = ldap3.SIMPLE
        connection.bind(read_server_info=False)
        return self._succeeded("a bind", _WRONG_LOGIN)

    def search(self, base: str, condition: str, attributes: Sequence[str] = ()) -> list[Entry]:
        self._connection.search(base, condition, attributes=attributes or ldap3.NO_ATTRIBUTES)
        self._succeeded(f"a search in {base!r}", ())
        found = (each for each in self._connection.response if each["type"] == "searchResEntry")
        return [Entry(each["dn"], each["raw_attributes"]) for each in found]

    def _succeeded(self, what: str, refusals: Sequence[int]) -> bool:
        result = self._connection.result
        if result["result"] not in (results.RESULT_SUCCESS, *refusals):
            raise LdapError(f"{what} failed with {result['description']}")
        return bool(result["result"] == results.RESULT_SUCCESS)


class _VerifiedTls(ldap3.Tls):  # type: ignore[misc]
    """The library's own TLS verifies nothing by default, and cannot be given a context."""

    def __init__(self, context: SSLContext) -> None:
        super().__init__()
        self._context = context

    def wrap_socket(self, connection: Any, do_handshake: bool = False) -> None:
        host = connection.server.host
        connection.socket = self._context.wrap_socket(connection.socket, server_hostname=host)


@contextlib.contextmanager
def connect(url: str, settings: LdapSettings, context: SSLContext) -> Iterator[LdapConnection]:
    """Open a connection. Whatever goes wrong with it is raised as LdapError."""
    parts, seconds = urllib.parse.urlsplit(url), settings.timeout_ms / 1000
    host, is_ldaps = parts.hostname or "", parts.scheme == "ldaps"
    may_be_plain = settings.allow_plain or (is_loopback_host(host) and not settings.ca_file)
    try:
        server = ldap3.Server(
            url.rstrip("/"), tls=_VerifiedTls(context), get_info=ldap3.NONE, connect_timeout=seconds
        )
        # Following a referral would send the password to a server that nobody has configured.
        connection = ldap3.Connection(
            server, receive_timeout=math.ceil(seconds), auto_referrals=False, check_names=False
        )
        try:
            connection.open(read_server_info=False)
            if not (is_ldaps or may_be_plain or connection.start_tls(read_server_info=False)):
                raise LdapError("StartTLS has failed")
            yield LdapConnection(connection)
            connection.unbind()
        finally:
            if connection.socket is not None:
                connection.socket.close()
    except (LDAPException, LdapError, OSError) as error:
        raise LdapError(f"{url}: {error}") from None
