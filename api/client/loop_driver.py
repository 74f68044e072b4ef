"""Drives a link from an asyncio loop."""

import asyncio
from typing import Any, TypeVar

from .link import TICK_SECONDS, Link, Steps, Wait

T = TypeVar("T")


class LoopDriver(asyncio.Protocol):
    def __init__(self, link: Link) -> None:
        self.link = link
        self._loop = asyncio.get_running_loop()
        self._waiters: dict[asyncio.Future[None], Wait] = {}
        self._transport: Any = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport
        self.link.on_dirty = self._send_soon
        self._ticker = self._loop.call_later(TICK_SECONDS, self._tick)
        self.send()

    def data_received(self, data: bytes) -> None:
        try:
            self.link.received(data)
        finally:
            self._wake()

    def connection_lost(self, error: Exception | None) -> None:
        self._ticker.cancel()
        self.link.received(b"")
        self._wake()

    async def run(self, steps: Steps[T]) -> T:
        while True:
            try:
                wait = next(steps)
            except StopIteration as stop:
                result: T = stop.value
                return result
            await self.wait(wait)

    async def wait(self, wait: Wait) -> None:
        deadline = None if wait.timeout is None else self._loop.time() + wait.timeout
        while not wait.ready():
            self.send()
            if (error := self.link.error()) is not None:
                raise error
            woken = self._loop.create_future()
            self._waiters[woken] = wait
            timer = None if deadline is None else self._loop.call_at(deadline, _time_out, woken)
            try:
                if await woken is _TIMED_OUT:
                    return
            finally:
                del self._waiters[woken]
                if timer is not None:
                    timer.cancel()

    def send(self) -> None:
        if self.link.dirty and not self._transport.is_closing():
            self._transport.writelines(self.link.take_output())

    def close(self) -> None:
        self.link.close()
        self._transport.abort()

    def _send_soon(self) -> None:
        self._loop.call_soon(self.send)

    def _wake(self) -> None:
        ended = self.link.error() is not None
        for woken, wait in self._waiters.items():
            if not woken.done() and (ended or wait.ready()):
                woken.set_result(None)

    def _tick(self) -> None:
        self._ticker = self._loop.call_later(TICK_SECONDS, self._tick)
        self.link.tick()
        if self.link.error() is not None:
            self.close()


_TIMED_OUT: Any = object()


def _time_out(woken: asyncio.Future[None]) -> None:
    if not woken.done():
        woken.set_result(_TIMED_OUT)
