"""Lets `requests` use one of the router's TLS contexts, and so follow its files."""

from typing import Any

import requests
import requests.adapters

from parleymq.swiftlets.kernel.reloader import Watched

from .tls import Tls


def session_with(tls: Watched[Tls]) -> requests.Session:
    session = requests.Session()
    # A proxy that the environment names is for the internet, and not for the router's peers.
    session.trust_env = False
    session.mount("https://", _Adapter(tls))
    return session


class _Adapter(requests.adapters.HTTPAdapter):
    def __init__(self, tls: Watched[Tls]) -> None:
        super().__init__()
        self._tls = tls

    def build_connection_pool_key_attributes(
        self, request: requests.PreparedRequest, verify: Any, cert: Any = None
    ) -> Any:
        """Each context has a pool of its own, so requests under way finish on the old one."""
        host, _ = super().build_connection_pool_key_attributes(request, True)
        return host, {"ssl_context": self._tls.value.context, "cert_reqs": "CERT_REQUIRED"}

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """The base class would add certifi's authorities to the context."""
