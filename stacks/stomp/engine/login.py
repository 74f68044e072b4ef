"""Carries out a CONNECT frame: the login, the virtual host and the heartbeats."""

import functools
import re
from collections.abc import Callable
from typing import Final

from parleymq.stacks.kit.plain import PLAIN
from parleymq.stacks.model.errors import ParleyError, ProtocolError
from parleymq.stacks.model.ports.broker import Broker, Login
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.ports.wire import Wire

from .frames import Frame

_DEFAULT_VHOST: Final = "/"
_LEAST_HEARTBEAT_MS: Final = 1000
_HEART_BEAT: Final = re.compile(r" *([0-9]{1,10}) *, *([0-9]{1,10}) *")
_NETWORK_NAME: Final = re.compile(r"localhost|[^/]*[.:][^/]*")

Opened = Callable[[Client, dict[str, str]], None]
"""This callback takes the client, and the headers that its CONNECTED frame needs."""


def log_in(
    frame: Frame, wire: Wire, broker: Broker, opened: Opened, fail: Callable[[ParleyError], None]
) -> None:
    headers = frame.headers
    if frame.command not in ("CONNECT", "STOMP"):
        raise ProtocolError("the first frame must be CONNECT or STOMP")
    beats = _HEART_BEAT.fullmatch(headers.get("heart-beat", "0,0"))
    if beats is None:
        raise ProtocolError("heart-beat must be two numbers of milliseconds, as in 10000,10000")
    gives_ms, wants_ms = (n and max(n, _LEAST_HEARTBEAT_MS) for n in map(int, beats.groups()))

    def checked(login: Login) -> None:
        try:
            if login.error is not None:
                raise login.error
            client = broker.open(wire, login, _vhost(headers.get("host", ""), broker))
        except ParleyError as error:
            fail(error)
            return
        wire.negotiated["heartbeat_ms"] = gives_ms or wants_ms
        wire.established(wants_ms // 2, gives_ms * 2)
        server = f"{broker.limits.product}/{broker.limits.product_version}"
        opened(client, {"heart-beat": f"{wants_ms},{gives_ms}", "server": server})

    user, password = headers.get("login", ""), headers.get("passcode", "")
    if user or password:
        login, response = broker.login(wire, PLAIN), f"\0{user}\0{password}".encode()
    else:
        login, response = (
            broker.login(wire, "EXTERNAL" if wire.certified_name else "ANONYMOUS"),
            b"",
        )
    login.step(response, functools.partial(checked, login))


def _vhost(host: str, broker: Broker) -> str:
    """The specification tells a client to send the name that it has dialled, and many do."""
    if not host or (_NETWORK_NAME.fullmatch(host) and not broker.has_vhost(host)):
        return _DEFAULT_VHOST
    return host
