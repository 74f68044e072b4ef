"""The asyncio client behind the blocking one's calls, so that one test runs on both."""

import asyncio
import contextlib
import inspect
import threading

import parleymq
from parleymq import aio

KINDS = ("blocking", "aio")
PATIENCE = 30


@contextlib.contextmanager
def connector(kind):
    """Gives a `connect` of that client, whose connections end with the block."""
    with contextlib.ExitStack() as stack:
        loop = stack.enter_context(_loop()) if kind == "aio" else None

        def connect(url, **options):
            opened = (
                _Waited(aio, loop).connect(url, **options)
                if loop
                else parleymq.connect(url, **options)
            )
            stack.callback(opened.close)
            return opened

        yield connect


def take(consumer, count):
    """The next messages, which must all come."""
    messages = [consumer.receive(PATIENCE) for _ in range(count)]
    assert None not in messages
    return messages


def bodies(messages):
    return [message.body for message in messages]


def waiting(session, queue):
    """The bodies that a queue holds ready."""
    return bodies(session.browse(queue))


@contextlib.contextmanager
def _loop():
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield loop
    finally:
        asyncio.run_coroutine_threadsafe(_finish(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


async def _finish():
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
    await asyncio.get_running_loop().shutdown_asyncgens()


class _Waited:
    def __init__(self, target, loop):
        self._target = target
        self._loop = loop

    def __getattr__(self, name):
        found = getattr(self._target, name)
        if not inspect.isroutine(found):
            return found

        def call(*arguments, **options):
            if listener := options.get("listener"):
                options["listener"] = lambda m: asyncio.to_thread(listener, self._wrap(m))
            return self._await(lambda: found(*arguments, **options))

        return call

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def __iter__(self):
        messages = aiter(self._target)
        while (message := self._await(lambda: anext(messages, None))) is not None:
            yield message

    def _await(self, begin):
        async def run():
            return await begin()

        return self._wrap(asyncio.run_coroutine_threadsafe(run(), self._loop).result())

    def _wrap(self, result):
        return _Waited(result, self._loop) if type(result).__module__ == aio.__name__ else result
