"""Asks the identity provider over HTTP. Only a router that has a provider imports this."""

import json
import time
import urllib.parse
from collections.abc import Mapping
from typing import Any, Final

import aiohttp

from parleymq.stacks.kit.urls import is_loopback_host
from parleymq.stacks.model.errors import AccessRefused, ConnectionLost
from parleymq.swiftlets.kernel.reloader import Watched
from parleymq.swiftlets.net.tls import Tls

from .settings import OAuthSettings, check_url

_DISCOVERY: Final = "/.well-known/openid-configuration"
_MAX_ANSWER_BYTES: Final = 1024 * 1024


class Provider:
    """A refusal by the provider raises AccessRefused, and any other failure ConnectionLost."""

    def __init__(self, settings: OAuthSettings, tls: Watched[Tls]) -> None:
        self._settings = settings
        self._tls = tls
        self._metadata: dict[str, Any] = {}
        """It is kept for a while, since anyone can begin a login to the Explorer."""
        self._metadata_stale_at = 0.0

    async def endpoint(self, name: str) -> str:
        """Return one of the URLs that the issuer publishes (OpenID Connect Discovery, 4)."""
        if time.monotonic() >= self._metadata_stale_at:
            self._metadata = await self._discover()
            self._metadata_stale_at = time.monotonic() + self._settings.keys_refresh_ms / 1000
        url = str(self._metadata.get(name, ""))
        try:
            check_url(url)
        except ValueError as error:
            raise ConnectionLost(f"the provider's {name} cannot be used: {error}") from None
        return url

    async def request(
        self, url: str, form: Mapping[str, str] | None = None, authorization: str = ""
    ) -> dict[str, Any]:
        """Get a JSON object, or post a form for one."""
        try:
            status, body = await self._exchange(url, form, authorization)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise ConnectionLost(f"cannot reach {url}: {_cause(error)}") from None
        try:
            answer = json.loads(body)
        except (ValueError, RecursionError):
            answer = None
        if isinstance(answer, dict) and status == 200:
            return answer
        if isinstance(answer, dict) and status in (400, 401) and "error" in answer:
            raise AccessRefused(f"{url} has refused with {str(answer['error'])[:100]!r}")
        raise ConnectionLost(f"{url} answered with status {status}, and not with what was asked")

    async def _discover(self) -> dict[str, Any]:
        issuer = self._settings.issuer
        metadata = await self.request(issuer.rstrip("/") + _DISCOVERY)
        if metadata.get("issuer") != issuer:
            named = str(metadata.get("issuer"))[:200]
            raise ConnectionLost(f"the provider calls itself {named!r}; make that oauth.issuer")
        return metadata

    async def _exchange(
        self, url: str, form: Mapping[str, str] | None, authorization: str
    ) -> tuple[int, bytearray]:
        # A provider is often on the internet, so HTTPS_PROXY applies.
        is_remote = not is_loopback_host(urllib.parse.urlsplit(url).hostname or "")
        timeout = aiohttp.ClientTimeout(total=self._settings.timeout_ms / 1000)
        async with (
            aiohttp.ClientSession(timeout=timeout, trust_env=is_remote) as session,
            session.request(
                "GET" if form is None else "POST",
                url,
                data=form,
                headers={"Authorization": authorization} if authorization else {},
                ssl=self._tls.value.context,
                allow_redirects=False,
            ) as response,
        ):
            body = bytearray()
            async for piece in response.content.iter_any():
                body += piece
                if len(body) > _MAX_ANSWER_BYTES:
                    raise ValueError(f"its answer is over the limit of {_MAX_ANSWER_BYTES} bytes")
            return response.status, body


def _cause(error: Exception) -> str:
    """Return the cause alone, since aiohttp's own texts add the TLS context or the request."""
    if isinstance(error, aiohttp.ClientConnectorError):
        return str(error.os_error)
    if isinstance(error, aiohttp.ClientResponseError):
        return error.message
    return str(error) or "it took too long"
