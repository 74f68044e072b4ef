"""Keeps the provider's signing keys, and follows their rotation in the background."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import Any, Final

import jwt

from parleymq.stacks.model.errors import ConnectionLost, ParleyError
from parleymq.swiftlets.kernel.turn import Turn

from .provider import Provider
from .settings import OAuthSettings

log = logging.getLogger("parleymq.auth")

_LEAST_PAUSE_SECONDS: Final = 1
"""Anyone can send a token with an unknown key, so such tokens share one fetch a second."""


class SigningKeys:
    def __init__(self, turn: Turn, settings: OAuthSettings, provider: Provider) -> None:
        self.published: list[dict[str, Any]] = []
        """The JWKs of the latest fetch that succeeded. They stay while the provider is down."""
        self.problem = ""
        """Why the latest fetch failed, if it did."""
        self._turn = turn
        self._settings = settings
        self._provider = provider
        self._waiting: list[Callable[[], None]] = []
        self._wanted = asyncio.Event()

    def candidates(self, key_id: object) -> list[dict[str, Any]]:
        """Return the keys that may have signed a token with this `kid`, or with none."""
        return [key for key in self.published if key_id in (None, key.get("kid"))]

    def after_fetch(self, callback: Callable[[], None]) -> None:
        """Fetch the keys soon, and call back whether or not that succeeds."""
        self._waiting.append(callback)
        self._wanted.set()

    async def follow(self) -> None:
        """Fetch the keys now and then, until cancelled."""
        interval = self._settings.keys_refresh_ms / 1000
        pause = min(_LEAST_PAUSE_SECONDS, interval)
        while True:
            # A fetch that began before a token came may be older than that token's key.
            waiting, self._waiting = self._waiting, []
            self._wanted.clear()
            before = self.published
            await self._fetch()
            if self.problem or self.published != before:
                waiting, self._waiting = waiting + self._waiting, []
            for callback in waiting:
                self._turn.call_later(0, callback)
            await asyncio.sleep(pause)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(interval - pause):
                    await self._wanted.wait()

    async def _fetch(self) -> None:
        try:
            url = self._settings.jwks_url or await self._provider.endpoint("jwks_uri")
            listed = (await self._provider.request(url)).get("keys")
            if not isinstance(listed, list):
                raise ConnectionLost(f"{url} has no list of keys")
        except ParleyError as error:
            if str(error) != self.problem:
                log.warning("cannot fetch the keys for tokens: %r", str(error))
            self.problem = str(error)
            return
        usable = [key for key in listed if _is_for_signatures(key)]
        if usable != self.published or self.problem:
            log.info("fetched the keys for tokens: there are %d", len(usable))
        self.published, self.problem = usable, ""


def _is_for_signatures(key: Any) -> bool:
    """A key that was published with its secret, `k` or `d`, proves nothing."""
    try:
        return jwt.PyJWK(key).public_key_use in (None, "sig") and not key.keys() & {"k", "d"}
    except Exception:
        # The library raises many kinds of error, and no odd key may stop the others' rotation.
        return False
