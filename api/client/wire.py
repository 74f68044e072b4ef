# parleymq: compiled
"""The client's side of one socket, without the socket: the hello, then the chosen stack."""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic_ns
from typing import Any, Final

from librt.time import time

from parleymq.negotiation import NegotiationError
from parleymq.negotiation.hello import OutgoingHello
from parleymq.stacks.kit.identity import AGENT
from parleymq.stacks.kit.plain import PlainCaller
from parleymq.stacks.kit.scram import ScramCaller
from parleymq.stacks.kit.urls import Url, host_and_port
from parleymq.stacks.model.errors import ConnectionLost, ParleyError
from parleymq.stacks.model.ports.wire import Wire
from parleymq.stacks.smqp.engine.client import SmqpClientEnd
from parleymq.stacks.smqp.engine.conversation import SmqpConversation
from parleymq.stacks.smqp.engine.features import FAMILY, ClientStack

TICK_SECONDS: Final = 0.1
"""How often a driver calls `RouterWire.tick`."""
_MUCH_OUTPUT_BYTES: Final = 32 * 1024


class RouterWire(Wire):
    def __init__(
        self,
        address: tuple[str, int],
        url: Url,
        offered: list[ClientStack],
        conversation: SmqpConversation,
        on_broken: Callable[[Exception], None],
    ) -> None:
        super().__init__(host_and_port(address), False)
        self.address = address
        self.broken = False
        self.dirty = True
        """Whether output is waiting to be sent."""
        self.on_change: Callable[[], None] | None = None
        """The driver's callback for when output appears or the socket breaks."""
        self._url = url
        self._plain: PlainCaller | None = None
        self._conversation = conversation
        self._on_broken = on_broken
        self._end: SmqpClientEnd | None = None
        self._hello = OutgoingHello(FAMILY, offered, AGENT)
        self._beat_ms = 0
        self._silence_ms = 0
        self._quiet_out_ms = 0
        self._quiet_in_ms = 0
        self.out.add(self._hello.encode())

    def use_token(self, token: object) -> None:
        """Take what the URL's `fresh_token` gave. A driver calls this before it dials."""
        self._plain = self._url.plain_caller(token)

    def is_login_over(self) -> bool:
        """Whether the login has succeeded, or never will."""
        return self.broken or self._conversation.up

    def has_answered(self) -> bool:
        return self._hello.has_received()

    def received(self, data: bytes) -> None:
        """Handle bytes from the socket. Empty bytes mean that the router has closed it."""
        if self.broken:
            return
        self._quiet_in_ms = 0
        if not data:
            self.broke(ConnectionLost(f"{self.peer} closed the connection"))
        elif self._end is not None:
            self._end.feed(data)
        else:
            self._greet(data)

    def broke(self, error: Exception) -> None:
        if not self.broken:
            self.broken = True
            self._on_broken(error)
            if self.on_change is not None:
                self.on_change()

    def has_much_output(self) -> bool:
        return self.out.size() >= _MUCH_OUTPUT_BYTES

    def take_output(self) -> list[Any]:
        if self._end is not None:
            self._end.flush()
        self.dirty = False
        self._quiet_out_ms = 0
        return self.out.take()

    def tick(self) -> None:
        self._quiet_out_ms += int(TICK_SECONDS * 1000)
        self._quiet_in_ms += int(TICK_SECONDS * 1000)
        if 0 < self._silence_ms < self._quiet_in_ms:
            self.close(f"{self.peer} sent no heartbeat for {self._silence_ms} ms")
        elif self._end is not None and 0 < self._beat_ms <= self._quiet_out_ms:
            self._end.beat()

    def now_ms(self) -> int:
        return int(time() * 1000.0)

    def monotonic_ms(self) -> int:
        return monotonic_ns() // 1_000_000

    def wrote(self) -> None:
        if not self.dirty:
            self.dirty = True
            if self.on_change is not None:
                self.on_change()

    def established(self, beat_ms: int, silence_ms: int) -> None:
        self._beat_ms, self._silence_ms = beat_ms, silence_ms

    def close(self, problem: str = "") -> None:
        error = None if self._end is None else self._end.error
        self.broke(error or ConnectionLost(problem))

    def _greet(self, data: bytes) -> None:
        url = self._url
        try:
            agreement = self._hello.receive(data)
            if agreement is None:
                return
            login = self._plain or ScramCaller(url.user, url.password)
        except (NegotiationError, ParleyError) as error:
            self.broke(error)
            return
        self._end = SmqpClientEnd(
            self, agreement.stack, self._conversation, login, url.vhost, url.heartbeat_ms
        )
        self._end.feed(agreement.rest)
