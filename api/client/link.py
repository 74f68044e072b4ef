# parleymq: compiled
"""The client's side of a socket, without the socket: the hello, then the chosen stack."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import Any, Final, TypeAlias, TypeVar

from librt.time import time

from parleymq.negotiation import Answer, NegotiationError, choose, offer
from parleymq.stacks.kit.identity import AGENT
from parleymq.stacks.kit.messaging.client import ClientEnd
from parleymq.stacks.kit.messaging.features import FAMILY, ClientStack
from parleymq.stacks.kit.scram import ScramCaller
from parleymq.stacks.kit.urls import Url
from parleymq.stacks.model.errors import ConnectionLost
from parleymq.stacks.model.wire import Wire

T = TypeVar("T")

TICK_SECONDS: Final = 0.1
"""How often a driver calls `Link.tick`."""
_MUCH_OUTPUT_BYTES: Final = 32 * 1024


class Wait:
    """What an operation yields: resume it when this is true, or when the time is up."""

    def __init__(self, ready: Callable[[], bool], timeout: float | None = None) -> None:
        self.ready = ready
        self.timeout = timeout


Steps: TypeAlias = Generator[Wait, None, T]
"""An operation, written once. The blocking and the asyncio client differ only in how they wait."""


class Link(Wire):
    def __init__(self, peer: str, url: Url, offered: list[ClientStack]) -> None:
        super().__init__(peer, False)
        self.end: ClientEnd | None = None
        self.dirty = False
        """Something waits to be sent."""
        self.on_dirty: Callable[[], None] | None = None
        self._url = url
        self._offered = offered
        self._answer = b""
        self._failure: Exception | None = None
        self._beat_ms = 0
        self._silence_ms = 0
        self._quiet_out_ms = 0
        self._quiet_in_ms = 0
        self.out.add(offer(FAMILY, offered, AGENT).encode())
        self.wrote()

    def error(self) -> Exception | None:
        """Why the connection has ended, if it has."""
        if self.end is not None and self.end.error is not None:
            return self.end.error
        return self._failure

    def logged_in(self) -> bool:
        return self.end is not None and bool(self.end.welcome)

    def received(self, data: bytes) -> None:
        """Empty bytes mean that the router has closed the socket."""
        self._quiet_in_ms = 0
        if not data:
            self.broke(f"{self.peer} closed the connection")
        elif self.end is not None:
            self.end.feed(data)
        else:
            self._greet(data)

    def broke(self, problem: str) -> None:
        if self._failure is None:
            self._failure = ConnectionLost(problem)

    def has_much_output(self) -> bool:
        return self.out.size() >= _MUCH_OUTPUT_BYTES

    def take_output(self) -> list[Any]:
        if self.end is not None:
            self.end.flush()
        self.dirty = False
        self._quiet_out_ms = 0
        return self.out.take()

    def tick(self) -> None:
        self._quiet_out_ms += int(TICK_SECONDS * 1000)
        self._quiet_in_ms += int(TICK_SECONDS * 1000)
        if 0 < self._silence_ms < self._quiet_in_ms:
            self.broke(f"{self.peer} sent no heartbeat for {self._silence_ms} ms")
        elif self.end is not None and 0 < self._beat_ms <= self._quiet_out_ms:
            self.end.beat()

    def now_ms(self) -> int:
        return int(time() * 1000.0)

    def wrote(self) -> None:
        if not self.dirty:
            self.dirty = True
            if self.on_dirty is not None:
                self.on_dirty()

    def established(self, beat_ms: int, silence_ms: int) -> None:
        self._beat_ms, self._silence_ms = beat_ms, silence_ms

    def close(self, problem: str = "") -> None:
        self.broke(problem or "the connection is closed")

    def _greet(self, data: bytes) -> None:
        self._answer += data
        try:
            read = Answer.decode(self._answer)
            if read is None:
                return
            stack = choose(FAMILY, self._offered, read[0])
        except NegotiationError as error:
            self._failure = error
            return
        url = self._url
        login = ScramCaller(url.user, url.password)
        self.end = ClientEnd(self, stack, login, url.vhost, url.heartbeat_ms)
        self.end.feed(read[1])
