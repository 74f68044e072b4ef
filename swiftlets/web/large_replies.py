"""Bounds the memory of replies that carry messages, however many are asked for at once."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Final

from aiohttp import web

from parleymq.stacks.model.ports.memory import MemoryAccount

from .replies import Refusal, streamed

_AT_ONCE: Final = 2
_SMALL_BYTES: Final = 128 * 1024
_STALL_SECONDS: Final = 5

Fetch = Callable[[], Awaitable[tuple[int, AsyncIterator[str]]]]
"""It returns how many bytes a reply holds in memory until it is sent, and the reply's pieces."""


class LargeReplies:
    """A request waits for a place before it fetches messages, and keeps it while they are sent."""

    def __init__(self, account: MemoryAccount) -> None:
        self._account = account
        self._places = asyncio.Semaphore(_AT_ONCE)
        self._last_sent: dict[asyncio.Transport, float] = {}

    async def reply(self, request: web.Request, fetch: Fetch) -> web.Response:
        await self._take_place()
        size, transport = 0, request.transport
        try:
            if transport is None:
                raise Refusal(400, "the client left while its request waited")
            size, pieces = await fetch()
        finally:
            if size <= _SMALL_BYTES:
                self._places.release()
        if size > _SMALL_BYTES:
            pieces = self._keep(transport, size, pieces)
        return await streamed(pieces)

    async def _take_place(self) -> None:
        while True:
            try:
                async with asyncio.timeout(_STALL_SECONDS):
                    await self._places.acquire()
                return
            except TimeoutError:
                self._drop_stalled()

    def _keep(
        self, transport: asyncio.Transport, size: int, pieces: AsyncIterator[str]
    ) -> AsyncIterator[str]:
        def give_back(_: object) -> None:
            del self._last_sent[transport]
            self._account.remove(size)
            self._places.release()

        async def watched() -> AsyncIterator[str]:
            async for piece in pieces:
                self._last_sent[transport] = time.monotonic()
                yield piece

        # The handler's task also writes the response.
        handler = asyncio.current_task()
        assert handler is not None
        handler.add_done_callback(give_back)
        self._last_sent[transport] = time.monotonic()
        self._account.add(size)
        return watched()

    def _drop_stalled(self) -> None:
        """A client that does not read is disconnected only while others wait for its place."""
        for transport, last_sent in self._last_sent.items():
            if time.monotonic() - last_sent >= _STALL_SECONDS:
                transport.abort()
