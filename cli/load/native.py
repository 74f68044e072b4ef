"""A producer and a consumer on a native stack, through the client that applications use."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from typing import Any

from parleymq import aio
from parleymq.stacks.smqp.engine.features import FAMILY

from .plan import LoadPlan
from .tally import Tally


class NativePair:
    def __init__(
        self, plan: LoadPlan, version: int, producer: aio.Producer, consumer: aio.Consumer
    ):
        self.stack = f"{FAMILY} {version}"
        self._plan = plan
        self._producer = producer
        self._consumer = consumer
        self._tasks: set[asyncio.Task[None]] = set()
        self._error: BaseException | None = None

    def begin(self, tally: Tally) -> None:
        self._tally = tally
        self._start(self._consume())

    def pump(self) -> None:
        if self._error is not None:
            raise self._error
        self._send_due()

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _send_due(self) -> None:
        # The window is sent in halves, so that one is in flight while the other is confirmed.
        while count := min(self._tally.due(), self._half_window()):
            self._tally.sent += count
            self._start(self._send(count))

    def _half_window(self) -> int:
        return (self._plan.window + 1) // 2

    async def _send(self, count: int) -> None:
        bodies = [self._tally.body()] * count
        await self._producer.send_many(bodies, persistent=self._plan.persistent)
        self._tally.confirmed += count
        self._send_due()

    async def _consume(self) -> None:
        tally, every = self._tally, self._half_window()
        while message := await self._consumer.receive():
            tally.record(message.body if isinstance(message.body, bytes) else b"")
            await message.ack()
            if tally.received % every == 0 or tally.received == tally.sent:
                self._send_due()

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        if not task.cancelled():
            self._error = self._error or task.exception()


async def open_pair(
    plan: LoadPlan,
    connect: Callable[[], aio.Opening[aio.Connection]],
    cleanup: contextlib.AsyncExitStack,
    queue: str,
) -> NativePair:
    sending, receiving = [await cleanup.enter_async_context(connect()) for _ in range(2)]
    producer = await (await sending.session()).producer(queue)
    consumer = await (await receiving.session()).consumer(queue, prefetch=plan.prefetch)
    pair = NativePair(plan, sending.version, producer, consumer)
    cleanup.push_async_callback(pair.stop)
    return pair
