"""Logins to the Explorer. They are kept in memory only."""

import asyncio
import hmac
import secrets
import time
from typing import Final

import attrs

from parleymq.stacks.mgmt.engine.features import NOT_RELAYED
from parleymq.stacks.model.errors import AccessRefused
from parleymq.swiftlets.auth.principal import Principal
from parleymq.swiftlets.kernel.kernel import Kernel

from .remote import RelayedRouter

_MAX_SESSIONS_PER_USER: Final = 32
_IDLE_MS: Final = 60_000


@attrs.define(repr=False)
class ExplorerSession:
    principal: Principal
    password: str
    """The password is kept because every other router needs a login of its own.

    It is empty after a login with a token or through LDAP, of which other routers see nothing.
    """
    ends_at: float
    refresh_token: str = ""
    refreshing: asyncio.Lock = attrs.field(factory=asyncio.Lock)
    """A refresh token may work only once, so one request refreshes and the others wait."""
    proof: str = attrs.field(factory=secrets.token_urlsafe)
    """The page sends this in a header.

    A cookie is not enough, since browsers give it to every port of a host.
    """
    logins: dict[str, tuple[str, str]] = attrs.field(factory=dict)
    """These are the name and password for each router that knows this person by others."""
    remotes: dict[str, RelayedRouter] = attrs.field(factory=dict)

    def remote(self, kernel: Kernel, router: str, local: bool) -> RelayedRouter:
        """Return the connection to a router, and reopen it if it failed.

        A refused login is not retried, since every refresh would add to that router's log.
        """
        if not self.password and router not in self.logins:
            raise AccessRefused(f"{NOT_RELAYED}: open the Explorer of {router}, or log in to it")
        known = self.remotes.get(router)
        if known is None or (known.failure and not isinstance(known.failure, AccessRefused)):
            login = self.logins.get(router, (self.principal.name, self.password))
            known = self.remotes[router] = RelayedRouter(kernel, router, *login, local)
        return known

    def disconnect(self, *routers: str) -> None:
        for router in routers:
            if remote := self.remotes.pop(router, None):
                remote.close()


class ExplorerSessions:
    def __init__(self, lifetime_ms: int) -> None:
        self._lifetime_ms = lifetime_ms
        self._open: dict[str, ExplorerSession] = {}

    def begin(self, principal: Principal, password: str) -> tuple[str, ExplorerSession]:
        own = [
            key for key, session in self._open.items() if session.principal.name == principal.name
        ]
        if len(own) >= _MAX_SESSIONS_PER_USER:
            self.end(own[0])
        key = secrets.token_urlsafe()
        self._open[key] = ExplorerSession(
            principal, password, time.monotonic() + self._lifetime_ms / 1000
        )
        return key, self._open[key]

    def find(self, key: str, proof: str) -> ExplorerSession | None:
        session = self._open.get(key)
        if session is None or session.ends_at < time.monotonic() or not proof.isascii():
            return None
        return session if hmac.compare_digest(session.proof, proof) else None

    def end(self, key: str) -> None:
        if session := self._open.pop(key, None):
            session.disconnect(*session.remotes)

    def sweep(self) -> None:
        for key, session in list(self._open.items()):
            remotes = session.remotes.items()
            session.disconnect(*[n for n, r in remotes if r.now_ms() - r.used_at_ms > _IDLE_MS])
            if session.ends_at < time.monotonic():
                self.end(key)
