"""Reads a stream's messages for an administrator, without being one of its consumers."""

import asyncio
import urllib.parse
from collections.abc import AsyncGenerator, Callable
from typing import Final

from parleymq.stacks.model import stream_options
from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.commands import Consume
from parleymq.stacks.model.ports.consuming import Consumer, Selector, Subscription
from parleymq.swiftlets.queues.consumers.subscription import Subscriptions
from parleymq.swiftlets.queues.kinds.stream import dispatcher
from parleymq.swiftlets.queues.kinds.stream.queue import StreamQueue

_BATCH_BYTES: Final = 2**20


class _Wanted(Selector):
    def __init__(self, wanted: Callable[[Message], bool]) -> None:
        super().__init__()
        self.cost = 10
        self._wanted = wanted

    def matches(self, message: Message) -> bool:
        return self._wanted(message)


class _Browser(Consumer):
    def __init__(self, count: int) -> None:
        self.left = count
        self.batch: list[Message] = []
        self.batch_bytes = 0
        self.error: ParleyError | None = None
        self.changed = asyncio.Event()

    def wants(self) -> bool:
        return self.left > 0 and self.batch_bytes < _BATCH_BYTES

    def deliver(self, message: Message, subscription: Subscription) -> None:
        self.left -= 1
        self.batch.append(message)
        self.batch_bytes += len(message.body) + len(message.properties)
        self.changed.set()

    def exhausted(self) -> None:
        self.left = 0
        self.changed.set()

    def cancelled(self, error: ParleyError) -> None:
        self.error = error
        self.changed.set()


async def browse(
    stream: StreamQueue, start: str, wanted: Callable[[Message], bool], count: int
) -> AsyncGenerator[tuple[Message, Message]]:
    """Yield each message twice, as a queue's cursor yields a message and its copy."""
    asked = stream_options.from_query(f"from={urllib.parse.quote(start)}", repr(stream.name))
    browser, options = _Browser(count), Consume(browse=True, acknowledged=False, stream=asked)
    siblings = Subscriptions(stream.resources, browser.cancelled)
    subscription = dispatcher.subscribe(stream, browser, options, [_Wanted(wanted)], siblings)
    subscription.attach()
    try:
        while browser.left or browser.batch:
            if not browser.batch:
                browser.changed.clear()
                stream.resources.turn.call(subscription.drain)
                await browser.changed.wait()
            if browser.error is not None:
                raise browser.error
            batch, browser.batch, browser.batch_bytes = browser.batch, [], 0
            for message in batch:
                yield message, message
    finally:
        subscription.cancel()
