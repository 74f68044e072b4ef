"""The password and the TLS files that the URL of a link or a shovel names."""

import contextlib
import ssl
from collections.abc import Callable, Iterable

from parleymq.stacks.kit.urls import Url, UrlError
from parleymq.swiftlets.kernel.reloader import Reloader

from .tls import watch_client


class UrlFiles:
    """Gives each attempt to connect the newest good contents of the files."""

    def __init__(self, reloader: Reloader, url: Url, private: bool = False) -> None:
        """Raises UrlError if a file cannot be used."""
        self._url = url
        self._password = reloader.secret(url.password_file, private) if url.password_file else None
        files = (url.ca_file or "", url.cert_file or "", url.key_file or "")
        try:
            self._tls = watch_client(reloader, *files) if url.tls else None
        except ValueError as error:
            raise UrlError(str(error)) from error

    def password(self) -> str:
        return self._url.password if self._password is None else self._password.value

    def tls_context(self) -> ssl.SSLContext | None:
        return None if self._tls is None else self._tls.value.context


def watch_early(
    reloader: Reloader,
    urls: Iterable[str],
    parse: Callable[[str], Url],
    private: bool = False,
) -> list[UrlFiles]:
    """Watch configured URLs before their Swiftlet starts, so that a standby has good files too.

    What is wrong with a URL is left for that start to report.
    """
    watched = []
    for text in filter(str.strip, urls):
        with contextlib.suppress(UrlError):
            watched.append(UrlFiles(reloader, parse(text), private))
    return watched
