# parleymq: compiled
"""The router as a stack first sees it: a login, which then opens a `Client`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mypy_extensions import mypyc_attr

from parleymq.stacks.model.errors import ParleyError

from .client import Client
from .commands import ConnectionLimits
from .wire import Wire


@mypyc_attr(allow_interpreted_subclasses=True)
class Login:
    """One SASL conversation."""

    def __init__(self) -> None:
        self.user = ""
        """The user's name, which is set once the login has succeeded."""
        self.principal: Any = None
        """The router's record of who has logged in. A stack does not look into it."""
        self.reply = b""
        """The next challenge, or the server's final message once the login has succeeded."""
        self.error: ParleyError | None = None

    def step(self, response: bytes, done: Callable[[], None]) -> None:
        """Take the client's next message. The wire is paused if `done` comes later."""
        raise NotImplementedError


@mypyc_attr(allow_interpreted_subclasses=True)
class Broker:
    """The router as a connection sees it before its login."""

    def __init__(self, name: str, release: int, limits: ConnectionLimits) -> None:
        self.name = name
        self.release = release
        self.limits = limits
        self.blocked = ""
        """Why publishers must wait. While it is set, a stack publishes nothing."""
        self.service: Any = None
        """What a plugin's Swiftlet has given to `serve_foreign`, such as itself."""

    def cluster_name(self) -> str:
        """The name that an administrator has given the installation, or else the router's."""
        return self.name

    def has_vhost(self, name: str) -> bool:
        """Whether a virtual host has this name. Do not tell a client that has not logged in."""
        raise NotImplementedError

    def mechanisms(self, wire: Wire) -> list[str]:
        """The SASL mechanisms that can succeed on this wire."""
        raise NotImplementedError

    def login(self, wire: Wire, mechanism: str) -> Login:
        """Begin a login with one of the `mechanisms`. `step_login` runs it."""
        raise NotImplementedError

    def open(self, wire: Wire, login: Login, vhost: str) -> Client:
        """Open a virtual host for a login that has succeeded. The stack must close the client."""
        raise NotImplementedError

    def renew(
        self, wire: Wire, client: Client, secret: bytes, done: Callable[[ParleyError | None], None]
    ) -> None:
        """Give an open client the rights and the expiry of its user's new token or password.

        The wire is paused until `done`. After a success the stack must resolve its targets again,
        since they were checked with the old rights. The router ends consumers that lost theirs.
        """
        raise NotImplementedError
