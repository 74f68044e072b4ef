"""Drives a link from an asyncio loop."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from .line import TICK_SECONDS, Line
from .link import Link
from .steps import Run, Steps, Wait

T = TypeVar("T")


class _Socket(asyncio.Protocol):
    def __init__(self, line: Line, wake: Callable[[], None]) -> None:
        self._line = line
        self._wake = wake

    def data_received(self, data: bytes) -> None:
        try:
            self._line.received(data)
        finally:
            self._wake()

    def connection_lost(self, error: Exception | None) -> None:
        if error is not None:
            self._line.broke(error)
        self.data_received(b"")


class LoopDriver:
    def __init__(self, link: Link) -> None:
        self.link = link
        self._loop = asyncio.get_running_loop()
        self._waiters: dict[asyncio.Future[bool], Wait] = {}
        self._transport: Any = None
        self._keeper = self._loop.create_task(self._keep(), name="parleymq-keeper")

    async def run(self, steps: Steps[T]) -> T:
        run = Run(steps)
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
            self.link.conversation.check_open()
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
        line, transport = self.link.line, self._transport
        if line.dirty and not line.broken and transport and not transport.is_closing():
            transport.writelines(line.take_output())

    def close(self) -> None:
        self.link.close()
        self._keeper.cancel()
        self._hang_up()

    def _send_soon(self) -> None:
        self._loop.call_soon(self.send)

    def _wake(self) -> None:
        ended = not self.link.is_alive()
        for woken, wait in self._waiters.items():
            if not woken.done() and (ended or wait.ready()):
                woken.set_result(True)

    async def _keep(self) -> None:
        link = self.link
        try:
            while link.is_alive():
                await asyncio.sleep(link.pause)
                line = link.line
                try:
                    await self._dial(line)
                    await self._tend(line)
                except Exception as error:
                    line.broke(error)
                self._hang_up()
                if link.is_alive():
                    link.renew()
        finally:
            # The loop is ending, if not the connection. A clean close would take a round trip.
            self.send()
            link.close()
            self._hang_up()

    async def _dial(self, line: Line) -> None:
        timeout = self.link.timeout()
        try:
            async with asyncio.timeout(timeout):
                self._transport, _ = await self._loop.create_connection(
                    lambda: _Socket(line, self._wake), *line.address, ssl=self.link.tls
                )
                line.stir = self._send_soon
                await self.wait(Wait(line.is_settled))
        except TimeoutError:
            raise TimeoutError(f"no answer within {timeout:g} s") from None

    async def _tend(self, line: Line) -> None:
        while not line.broken:
            await self.wait(Wait(lambda: line.broken, TICK_SECONDS))
            line.tick()
            self._wake()

    def _hang_up(self) -> None:
        transport, self._transport = self._transport, None
        if transport is not None:
            transport.abort()
        self._wake()


def _time_out(woken: "asyncio.Future[bool]") -> None:
    if not woken.done():
        woken.set_result(False)
