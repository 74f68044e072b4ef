"""Sends requests to the Kubernetes API server, as the pod's service account."""

import json
import os
from pathlib import Path
from typing import Any, Final

import urllib3

from parleymq.stacks.kit.urls import host_and_port
from parleymq.swiftlets.kernel.reloader import Reloader
from parleymq.swiftlets.net.tls import watch_client

from ..group import Unreachable
from ..settings import HaSettings

_CONNECTIONS: Final = 4
_TRIES_PER_LEASE: Final = 3


class Refused(Unreachable):
    """The API server answered with an error."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


class ApiServer:
    """Each request blocks, and may come from any thread."""

    def __init__(self, settings: HaSettings, reloader: Reloader) -> None:
        """Raises ValueError for settings that cannot work."""
        self._url = _url(settings)
        account = Path(settings.kubernetes_account)
        self._token_file = account / "token"
        try:
            self._token()
            self.namespace = (account / "namespace").read_text("utf-8-sig").strip()
            self._tls = watch_client(reloader, str(account / "ca.crt"))
        except (OSError, ValueError) as error:
            raise ValueError(
                f"{account} must hold a service account's token, namespace and ca.crt: {error}"
            ) from error
        self._pool = urllib3.PoolManager(
            maxsize=_CONNECTIONS,
            timeout=urllib3.Timeout(total=max(1, settings.lease_seconds / _TRIES_PER_LEASE)),
            retries=False,
        )

    def close(self) -> None:
        self._pool.clear()

    def request(
        self, method: str, path: str, body: object = None, content_type: str = "application/json"
    ) -> Any:
        """Return the answer's JSON. Raises `Refused`, or `Unreachable` if there is no answer."""
        data = None if body is None else json.dumps(body)
        try:
            headers = {
                "Authorization": f"Bearer {self._token()}",
                "Content-Type": content_type,
                "User-Agent": "parleymq",
            }
            # Each context gets a pool of its own.
            self._pool.connection_pool_kw["ssl_context"] = self._tls.value.context
            answer = self._pool.request(method, self._url + path, body=data, headers=headers)
            if answer.status < 300:
                return answer.json()
        except (urllib3.exceptions.HTTPError, OSError, ValueError) as error:
            # The other idle connections probably lead to the same failed server.
            self._pool.clear()
            raise Unreachable(f"Kubernetes at {self._url} failed: {error}") from error
        problem = f"answered {method} {path} with {answer.status}: {_message(answer)}"
        raise Refused(answer.status, f"Kubernetes at {self._url} {problem}")

    def _token(self) -> str:
        """The file is read for each request, since the kubelet replaces it before it expires."""
        words = self._token_file.read_text("utf-8-sig").split()
        if len(words) != 1:
            raise ValueError(f"{self._token_file} does not hold one token")
        return words[0]


def _url(settings: HaSettings) -> str:
    if url := settings.kubernetes_url.rstrip("/"):
        parts = urllib3.util.parse_url(url)
        if parts.scheme != "https" or not parts.host or parts.auth:
            raise ValueError("--ha-kubernetes-url must be https://HOST:PORT")
        return url
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{name}") for name in ("HOST", "PORT"))
    if not host or not port:
        raise ValueError("outside a pod, --ha-kubernetes needs --ha-kubernetes-url")
    return f"https://{host_and_port((host, int(port)))}"


def _message(answer: urllib3.BaseHTTPResponse) -> str:
    try:
        return str(answer.json()["message"])
    except (ValueError, KeyError, TypeError):
        return repr(answer.data[:300])
