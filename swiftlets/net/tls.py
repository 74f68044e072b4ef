"""The router's TLS contexts, which follow their files, and when their certificates expire."""

import functools
import logging
import ssl
import time
from collections.abc import Callable
from pathlib import Path
from typing import Final

import attrs

from parleymq.stacks.kit.tls import client_context
from parleymq.swiftlets.kernel.passphrase import Passphrase
from parleymq.swiftlets.kernel.reloader import Reloader, Watched

log = logging.getLogger("parleymq.net")

_DAY_SECONDS: Final = 86_400
_WARNING_SECONDS: Final = 14 * _DAY_SECONDS
_WARNING_SHARE: Final = 5
_NOT_PEM: Final = "the certificate or its key is missing, cut short or not in PEM"


@attrs.frozen(kw_only=True)
class Certificate:
    """The certificate that decides when a file stops working. Times are Unix seconds."""

    file: str
    subject: str
    begins: float
    ends: float
    is_authority: bool

    def expires_soon(self, now: float) -> bool:
        """Whether it has under 14 days left, and under a fifth of its life, or has expired."""
        return self.ends - now < min(_WARNING_SECONDS, (self.ends - self.begins) / _WARNING_SHARE)

    def describe(self, now: float) -> str:
        verb = "has expired" if self.ends < now else "expires"
        return f"the certificate {self.subject!r} in {self.file} {verb} at {_utc(self.ends)}"


@attrs.frozen
class Tls:
    context: ssl.SSLContext
    certificates: tuple[Certificate, ...]

    @property
    def is_server(self) -> bool:
        return self.context.protocol == ssl.PROTOCOL_TLS_SERVER


def watch_server(reloader: Reloader, certificate: str, key: str, authorities: str) -> Watched[Tls]:
    """Raises ValueError, with the files' names, if they cannot be used."""
    make = functools.partial(_server_context, reloader.passphrase)
    watched = _watch(reloader, "the listeners' TLS", make, authorities, certificate, key)
    reloader.passphrase.stop_asking()
    return watched


def watch_client(
    reloader: Reloader, authorities: str, certificate: str = "", key: str = ""
) -> Watched[Tls]:
    """The same for outgoing connections. Without authorities, the system's are trusted."""
    make = functools.partial(client_context, prompt=False)
    return _watch(reloader, "the outgoing TLS", make, authorities, certificate, key)


def certificates(reloader: Reloader) -> list[Certificate]:
    """The certificates in use, one for each file, and the first to expire first."""
    values = (each.value for each in reloader.all())
    found = [each for value in values if isinstance(value, Tls) for each in value.certificates]
    by_file: dict[str, Certificate] = {}
    for each in sorted(found, key=lambda each: each.ends):
        by_file.setdefault(each.file, each)
    return list(by_file.values())


class ExpiryWarnings:
    """Warns once a day of each certificate that expires soon, and again when it has expired."""

    def __init__(self, reloader: Reloader) -> None:
        self._reloader = reloader
        self._warned_at: dict[str, float] = {}

    def check(self) -> None:
        now = time.time()
        due = [c.describe(now) for c in certificates(self._reloader) if c.expires_soon(now)]
        self._warned_at = {text: self._warned_at.get(text, 0) for text in due}
        for text, warned_at in self._warned_at.items():
            if now - warned_at >= _DAY_SECONDS:
                self._warned_at[text] = now
                log.warning("%s; renew it", text)


def _watch(
    reloader: Reloader,
    what: str,
    make: Callable[[str, str, str], ssl.SSLContext],
    authorities: str,
    certificate: str,
    key: str,
) -> Watched[Tls]:
    files = (certificate, key, authorities)

    def load() -> Tls:
        try:
            context = make(authorities, certificate, key)
            found = (_decisive(certificate, False), _decisive(authorities, True))
        except (OSError, ValueError) as error:
            named = ", ".join(filter(None, files))
            cause = _NOT_PEM if _is_not_pem(error) else error
            raise ValueError(f"cannot use the TLS files {named}: {cause}") from error
        return Tls(context, tuple(filter(None, found)))

    watched = reloader.watch(what, files, load)
    watched.objection = _objection
    return watched


def _server_context(
    passphrase: Passphrase, authorities: str, certificate: str, key: str
) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key or None, passphrase)
    except ssl.SSLError as error:
        # OpenSSL reports a wrong passphrase as it does a damaged file.
        if passphrase.typed and _is_not_pem(error):
            raise ValueError(f"the passphrase is wrong, or {_NOT_PEM}") from error
        raise
    if authorities:
        context.load_verify_locations(authorities)
        context.verify_mode = ssl.CERT_OPTIONAL
    return context


def _is_not_pem(error: Exception) -> bool:
    return "PEM lib" in str(error)


def _decisive(file: str, is_authority: bool) -> Certificate | None:
    """A chain ends with the first of its certificates, and a list of authorities with its last."""
    if not file:
        return None
    from cryptography import x509

    try:
        found = [
            Certificate(
                file=file,
                subject=each.subject.rfc4514_string(),
                begins=each.not_valid_before_utc.timestamp(),
                ends=each.not_valid_after_utc.timestamp(),
                is_authority=is_authority,
            )
            for each in x509.load_pem_x509_certificates(Path(file).read_bytes())
        ]
    except (ValueError, x509.InvalidVersion) as error:
        # OpenSSL has accepted the file, and it takes encodings that this parser does not.
        log.warning("cannot tell when %s expires: %s", file, error)
        return None
    return (max if is_authority else min)(found, key=lambda each: each.ends)


def _objection(new: Tls, old: Tls) -> str:
    """Refuse a certificate that every peer would refuse, unless it is the one in use."""
    now = time.time()
    for each in set(new.certificates) - set(old.certificates):
        if each.ends < now:
            return each.describe(now)
        if each.begins > now and not each.is_authority:
            return f"the certificate in {each.file} is not valid before {_utc(each.begins)}"
    return ""


def _utc(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds))
