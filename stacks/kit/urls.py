"""A router's URL: `smqp[s]://user:password@host:port,host:port/vhost?version=610`."""

import functools
import ipaddress
import os
import re
import urllib.parse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, Self

import attrs

from .plain import PlainCaller, bare_token, is_token

if TYPE_CHECKING:
    import ssl

DEFAULT_URL: Final = "smqp://guest:guest@127.0.0.1:5672"
URL_VARIABLE: Final = "PARLEYMQ_URL"
DEFAULT_PORT: Final = 5672
_TLS_OPTIONS: Final = ("ca_file", "cert_file", "key_file")
_LOGIN_OPTIONS: Final = ("token_file", "mechanism")
_OPTIONS: Final = ("version", "heartbeat", "password_file", *_LOGIN_OPTIONS, *_TLS_OPTIONS)


Token = str | Callable[[], Any]
"""An access token, or a function that returns a fresh one for each login."""


class UrlError(ValueError):
    """A URL is not valid. The text never repeats the URL, which may hold a password."""


@attrs.frozen(kw_only=True)
class Url:
    hosts: tuple[tuple[str, int], ...]
    tls: bool = False
    user: str = "guest"
    password: str = attrs.field(default="guest", repr=False)
    password_file: str = ""
    token: Token | None = attrs.field(default=None, repr=False)
    plain: bool = False
    """Whether a native client sends the password itself, as an LDAP server needs it."""
    has_user: bool = False
    vhost: str = "/"
    has_vhost: bool = False
    version: int | None = None
    heartbeat_ms: int = 0
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None

    @classmethod
    def parse(cls, text: str | None = None, scheme: str = "smqp", read: bool = True) -> Self:
        """Parse a URL. Unless `read` is set, its `password_file` is left for the caller to read."""
        text = (text or os.environ.get(URL_VARIABLE) or DEFAULT_URL).strip()
        given_scheme, _, rest = text.partition("://")
        if given_scheme.lower() not in (scheme, f"{scheme}s") or not rest:
            raise UrlError(f"the URL must begin with {scheme}:// or {scheme}s://")
        rest, _, query = rest.partition("?")
        authority, _, path = rest.partition("/")
        credentials, _, hosts = authority.rpartition("@")
        user, colon, password = map(urllib.parse.unquote, credentials.partition(":"))
        if "#" in hosts:
            raise UrlError("the URL has a # after its host, but its options begin with ?")
        addresses = tuple(map(_parse_address, hosts.split(",")))
        tls = given_scheme.lower() != scheme
        options = _options(query)
        if not tls and (unused := [name for name in _TLS_OPTIONS if options.get(name)]):
            raise UrlError(f"the URL's {unused[0]} is for TLS, so it must begin with {scheme}s://")
        if "version" in options and scheme != "smqp":
            raise UrlError(f"the URL's version pins a native stack, and {scheme}:// has none")
        _check_login_options(options, scheme, bool(password))
        if options.get("password_file") == "":
            raise UrlError("the URL's password_file names no file")
        if "password_file" in options:
            password, colon = read_secret(options["password_file"]) if read else "", ":"
        return cls(
            hosts=addresses,
            tls=tls,
            user=user or "guest",
            password=password if colon else "guest",
            password_file=options.get("password_file", ""),
            token=token_file(options["token_file"]) if "token_file" in options else None,
            plain=options.get("mechanism") == "plain",
            has_user=bool(user),
            vhost=urllib.parse.unquote(path) or "/",
            has_vhost=bool(path),
            version=_number(options, "version"),
            heartbeat_ms=1000 * (_number(options, "heartbeat") or 0),
            ca_file=options.get("ca_file"),
            cert_file=options.get("cert_file"),
            key_file=options.get("key_file"),
        )

    def for_login(self, token: Token | None = None) -> Self:
        """Return the URL with the token, if any, that a native client is to log in with.

        It is refused if a token or the password would cross a network in the clear.
        """
        if token is None:
            token = self.password if self.token is None and is_token(self.password) else self.token
        exposed = [host for host, _ in self.hosts if not self.tls and not is_loopback_host(host)]
        if exposed and (token is not None or self.plain):
            secret = "the password itself" if token is None else "a token"
            raise UrlError(f"{secret} is sent to {exposed[0]} only over TLS; use smqps://")
        return attrs.evolve(self, token=token)

    def fresh_token(self) -> Any:
        """Return the token for the next login, if there is one. This may block."""
        return self.token() if callable(self.token) else self.token

    def plain_caller(self, token: object) -> PlainCaller | None:
        """Return the login with what `fresh_token` gave, or None if the login is by SCRAM."""
        if self.token is None:
            return PlainCaller(self.user, self.password) if self.plain else None
        if not isinstance(token, str) or not is_token(token.strip()):
            raise UrlError("the token is not a JSON Web Token, with three parts and dots between")
        return PlainCaller("", bare_token(token))

    def tls_context(self) -> "ssl.SSLContext | None":
        """Return a context that always verifies the router's certificate and name, if TLS is on."""
        if not self.tls:
            return None
        from .tls import client_context

        try:
            return client_context(self.ca_file, self.cert_file, self.key_file)
        except (OSError, ValueError) as error:
            given = filter(None, (self.ca_file, self.cert_file, self.key_file))
            files = ", ".join(map(repr, given))
            raise UrlError(f"cannot use the URL's TLS files ({files}): {error}") from error


def host_and_port(address: tuple[Any, ...]) -> str:
    """Format a socket's address as a URL has it, with an IPv6 host in brackets."""
    host, port = address[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback_host(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def token_file(path: str) -> Token:
    """The file is read anew for each login, so another program can keep its token fresh."""
    return functools.partial(read_secret, path)


def read_secret(path: str) -> str:
    """Read a password from a file, without the line end that editors add."""
    try:
        secret = re.sub(r"\n\s*\Z", "", Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UrlError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError:
        raise UrlError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        raise UrlError(f"cannot read {path!r}: {error}") from error
    if not secret.strip():
        raise UrlError(f"{path} holds no password or token")
    return secret


def read_private_secret(path: str) -> str:
    """Read a password from a file, and refuse one that anyone but its owner and group can use."""
    secret = read_secret(path)
    if os.stat(path).st_mode & 0o007:
        raise UrlError(f"others can read {path}; run chmod 600 on it, or 640 to let its group")
    return secret


def _options(query: str) -> dict[str, str]:
    options: dict[str, str] = {}
    for name, value in urllib.parse.parse_qsl(query, keep_blank_values=True):
        if name not in _OPTIONS:
            raise UrlError(f"unknown URL option {name!r}; there are {', '.join(_OPTIONS)}")
        if options.setdefault(name, value) != value:
            raise UrlError(f"the URL gives {name} twice")
    if options.get("key_file") and not options.get("cert_file"):
        raise UrlError("the URL's key_file needs a cert_file")
    return options


def _check_login_options(options: dict[str, str], scheme: str, has_password: bool) -> None:
    if scheme != "smqp" and (given := [name for name in _LOGIN_OPTIONS if name in options]):
        raise UrlError(f"the URL's {given[0]} is for smqp://; {scheme}:// sends the password as is")
    if options.get("mechanism", "plain") != "plain":
        raise UrlError("the URL's mechanism can only be plain; without it, the login is by SCRAM")
    if "token_file" in options and (has_password or "password_file" in options):
        raise UrlError("the URL has both a password and a token_file; give one")


def _parse_address(text: str) -> tuple[str, int]:
    try:
        parts = urllib.parse.urlsplit(f"//{text.strip()}")
        return parts.hostname or "127.0.0.1", DEFAULT_PORT if parts.port is None else parts.port
    except ValueError:
        problem = "the URL's host or port is not valid; in a password, write / as %2F and ? as %3F"
        raise UrlError(problem) from None


def _number(options: dict[str, str], name: str) -> int | None:
    if name in options and not re.fullmatch(r"\d{1,9}", options[name]):
        problem = f"must be a whole number of up to 9 digits, not {options[name]!r:.40}"
        raise UrlError(f"the URL's {name} {problem}")
    return int(options[name]) if name in options else None
