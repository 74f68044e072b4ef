"""The Explorer manages another router over the relay. That router checks the password itself."""

import asyncio
import functools
import secrets
import time
from collections.abc import Callable, Mapping
from typing import Any, Final

from parleymq.negotiation import NegotiationError
from parleymq.negotiation.hello import OutgoingHello
from parleymq.stacks.kit.identity import AGENT
from parleymq.stacks.mgmt.engine.client import ClientEnd, Pending
from parleymq.stacks.mgmt.engine.features import FAMILY, ManagementStack
from parleymq.stacks.model.errors import (
    ConnectionLost,
    ParleyError,
    ProtocolError,
    Unsupported,
    error_from,
)
from parleymq.stacks.model.ports.wire import Wire
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.mgmt.relay import ASK, CLOSE, LEAVE, OPEN, TOKEN_BYTES
from parleymq.swiftlets.mgmt.swiftlet import ManagementSwiftlet

_TIMEOUT_MS: Final = 4000


class RelayedRouter(Wire):
    def __init__(self, kernel: Kernel, router: str, user: str, password: str, local: bool) -> None:
        super().__init__(f"router {router}", local)
        self.failure: ParleyError | None = None
        self.used_at_ms = self._heard_at_ms = self.now_ms()
        self._relay = kernel.get(ManagementSwiftlet).relay
        self._key = (router, secrets.token_bytes(TOKEN_BYTES))
        self._login = (user, password)
        offered = kernel.pins.offered(FAMILY, kernel.registry.stacks(FAMILY, ManagementStack))
        self._letter = OPEN
        self._hello = OutgoingHello(FAMILY, offered, AGENT)
        self._end: ClientEnd | None = None
        self._turn = kernel.turn
        self._hashing = 0
        """A thread has yet to process this many pieces of the login.

        Until it has, nothing else may use `_end`.
        """
        self._changed = asyncio.Event()
        self._relay.listen(self._key, self._received)
        self.out.add(self._hello.encode())

    async def ask(
        self, operation: str, vhost: str, path: str, arguments: Mapping[str, Any]
    ) -> Pending:
        self.used_at_ms = self.now_ms()
        await self._wait(
            lambda: self._end is not None and bool(self._end.router) and not self._hashing
        )
        assert self._end is not None
        pending = self._end.request(operation, vhost, path, arguments, _TIMEOUT_MS)
        await self._wait(lambda: pending.done)
        if pending.error is not None:
            raise _copy(pending.error)
        return pending

    def now_ms(self) -> int:
        return time.monotonic_ns() // 1_000_000

    def wrote(self) -> None:
        """Output waits for `_flush`."""

    def close(self, problem: str = "") -> None:
        self._fail(ConnectionLost(problem or "the conversation is closed"))

    async def _wait(self, ready: Callable[[], bool]) -> None:
        began_ms = self.now_ms()
        self._flush()
        while not ready():
            if self.failure is not None:
                raise _copy(self.failure)
            left_ms = max(began_ms, self._heard_at_ms) + _TIMEOUT_MS - self.now_ms()
            try:
                await asyncio.wait_for(self._changed.wait(), left_ms / 1000)
            except TimeoutError:
                self.close(f"{self.peer} did not answer within {_TIMEOUT_MS // 1000} s")

    def _flush(self) -> None:
        if not self._hashing and self.out.size() and self.failure is None:
            (router, token), data = self._key, b"".join(self.out.take())
            try:
                self._relay.send(router, self._letter, token, data, _TIMEOUT_MS, self.loopback)
            except ParleyError as error:
                self.close(str(error))
            self._letter = ASK

    def _received(self, letter: bytes, data: bytes) -> None:
        self._heard_at_ms = self.now_ms()
        if letter == CLOSE and self._hashing:
            # Queue the close behind the pending login data, which may hold the reason.
            self._turn.offload("explorer", bool, lambda *_: self._received(letter, data))
        elif letter == CLOSE:
            self.close(f"{self.peer} ended the conversation")
        elif self._end is None:
            self._greet(data)
        elif self._hashing or not self._end.router:
            self._hashing += 1
            self._turn.offload("explorer", functools.partial(self._end.feed, data), self._hashed)
        else:
            self._end.feed(data)
        self._advance()

    def _hashed(self, result: None, error: Exception | None) -> None:
        self._hashing -= 1
        if error is not None:
            self._fail(error if isinstance(error, ParleyError) else ProtocolError(repr(error)))
        self._advance()

    def _advance(self) -> None:
        if self._end is not None and self._end.error is not None:
            self._fail(self._end.error)
        self._flush()
        self._wake()

    def _greet(self, data: bytes) -> None:
        try:
            if (agreement := self._hello.receive(data)) is not None:
                self._end = ClientEnd(self, agreement.stack, *self._login, self._key[0])
        except NegotiationError as error:
            self._fail(Unsupported(str(error)))

    def _fail(self, error: ParleyError) -> None:
        if self.failure is None:
            # The end and the traceback refer back to this, which would be reference cycles.
            self.failure, self._end = error.with_traceback(None), None
            self._relay.stop_listening(self._key)
            self._relay.answer(self._key[0], LEAVE, self._key[1], b"")
            self._wake()

    def _wake(self) -> None:
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()


def _copy(error: ParleyError) -> ParleyError:
    """Raising an error that is kept would form a reference cycle through its traceback."""
    return error_from(error.code, str(error))
