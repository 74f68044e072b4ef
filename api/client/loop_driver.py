"""Does a client connection's I/O and waiting on an asyncio loop."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from .failover import Failover
from .steps import RunningOperation, Steps, Wait
from .wire import TICK_SECONDS, RouterWire

T = TypeVar("T")


class _Socket(asyncio.Protocol):
    def __init__(self, wire: RouterWire, wake: Callable[[], None]) -> None:
        self._wire = wire
        self._wake = wake

    def data_received(self, data: bytes) -> None:
        try:
            self._wire.received(data)
        finally:
            self._wake()

    def connection_lost(self, error: Exception | None) -> None:
        if error is not None:
            self._wire.broke(error)
        self.data_received(b"")


class LoopDriver:
    def __init__(self, failover: Failover) -> None:
        self.failover = failover
        self._loop = asyncio.get_running_loop()
        self._waiters: dict[asyncio.Future[bool], Wait] = {}
        self._transport: Any = None
        self._io_task = self._loop.create_task(self._stay_connected(), name="parleymq-keeper")

    async def run(self, steps: Steps[T]) -> T:
        run = RunningOperation(steps)
        try:
            while (wait := run.next_wait()) is not None:
                await self.wait(wait)
            return run.result
        finally:
            steps.close()

    async def wait(self, wait: Wait) -> None:
        deadline = None if wait.timeout is None else self._loop.time() + wait.timeout
        while not wait.ready():
            self.send()
            self.failover.conversation.check_open()
            woken = self._loop.create_future()
            self._waiters[woken] = wait
            timer = None if deadline is None else self._loop.call_at(deadline, _time_out, woken)
            try:
                if not await woken:
                    return
            finally:
                del self._waiters[woken]
                if timer is not None:
                    timer.cancel()

    def send(self) -> None:
        wire, transport = self.failover.wire, self._transport
        if wire.dirty and not wire.broken and transport and not transport.is_closing():
            transport.writelines(wire.take_output())

    def close(self) -> None:
        self.failover.close()
        self._io_task.cancel()
        self._close_socket()

    def _send_soon(self) -> None:
        self._loop.call_soon(self.send)

    def wake(self) -> None:
        """Resume the operations whose wait is over."""
        ended = not self.failover.is_alive()
        for woken, wait in self._waiters.items():
            if not woken.done() and (ended or wait.ready()):
                woken.set_result(True)

    async def _stay_connected(self) -> None:
        failover = self.failover
        try:
            while failover.is_alive():
                await asyncio.sleep(failover.pause)
                wire = failover.wire
                try:
                    await self._dial(wire)
                    await self._tick_until_broken(wire)
                except Exception as error:
                    wire.broke(error)
                self._close_socket()
                if failover.is_alive():
                    failover.renew()
        finally:
            # The connection or the loop is ending, so there is no time for a clean close.
            self.send()
            failover.close()
            self._close_socket()

    async def _dial(self, wire: RouterWire) -> None:
        timeout = self.failover.timeout()
        try:
            async with asyncio.timeout(timeout):
                wire.use_token(await self._fresh_token())
                self._transport, _ = await self._loop.create_connection(
                    lambda: _Socket(wire, self.wake), *wire.address, ssl=self.failover.tls
                )
                wire.on_change = self._send_soon
                await self.wait(Wait(wire.is_login_over))
        except TimeoutError:
            raise TimeoutError(f"no answer within {timeout:g} s") from None

    async def _fresh_token(self) -> object:
        """An application's function may block, or may be a coroutine function."""
        url = self.failover.options.url
        token = await asyncio.to_thread(url.fresh_token) if callable(url.token) else url.token
        return await token if inspect.isawaitable(token) else token

    async def _tick_until_broken(self, wire: RouterWire) -> None:
        while not wire.broken:
            await self.wait(Wait(lambda: wire.broken, TICK_SECONDS))
            wire.tick()
            self.wake()

    def _close_socket(self) -> None:
        transport, self._transport = self._transport, None
        if transport is not None:
            transport.abort()
        self.wake()


def _time_out(woken: "asyncio.Future[bool]") -> None:
    if not woken.done():
        woken.set_result(False)
