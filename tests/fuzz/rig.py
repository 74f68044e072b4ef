"""A whole router in the caller's thread, with its disk, clock and connections in memory."""

import asyncio
import contextlib
import functools
import logging
from unittest import mock

from parleymq.negotiation import Answer, Hello, Pins
from parleymq.stacks.model.ports.wire import Wire
from parleymq.startup import router_registry
from parleymq.swiftlets.kernel import config
from parleymq.swiftlets.kernel.kernel import Kernel, sections
from parleymq.swiftlets.kernel.logs import RateLimit
from parleymq.swiftlets.net.greeting import Greeter
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from parleymq.swiftlets.net.transport import Transport
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet
from tests.support.memory_disk import MemoryDisk
from tests.support.store_rig import SteppedClock

_STUCK_SECONDS = 30
REGISTRY = router_registry()
# Scanning folders would be most of the cost of each start.
REGISTRY.scan = functools.cache(REGISTRY.scan)
SETTINGS = config.load(sections(REGISTRY), {}, {"port": 0, "http-port": 0, "net-spin-us": 0}, {})


class Line(Transport):
    """The transport of one connection. `heard` is what the router wrote to it."""

    def __init__(self, rig):
        super().__init__()
        self.heard = b""
        self.chunks = []
        """The whole conversation, as whether it went to the router, and bytes."""
        self._rig = rig
        self._unsent = b""
        self._paused = False
        net = rig.kernel.get(NetSwiftlet)
        self.connection = net.new_connection(f"127.0.0.1:{len(rig.lines) + 1}", True)
        self.connection.endpoint = Greeter(self.connection, net.offers)
        self.connection.opened(self)
        rig.lines.append(self)

    async def say(self, *parts):
        for data in parts:
            self._unsent += data
            if not self._paused and not self.connection.closed:
                data, self._unsent = self._unsent, b""
                self.chunks.append((True, data))
                self.connection.received(data)
                await self._rig.settle()

    async def greet(self, stack):
        await self.say(Hello(stack.family, (stack.version,)).encode())
        self.heard = Answer.decode(self.heard)[1]

    def take(self):
        heard, self.heard = self.heard, b""
        return heard

    def write(self, chunks):
        data = b"".join(chunks)
        self.heard += data
        self.chunks.append((False, data))

    def pause_reading(self):
        self._paused = True

    def resume_reading(self):
        self._paused = False

    def close(self):
        self._paused = False

    def leave(self):
        self.connection.disconnected()

    def abort(self):
        self._rig.clock.call_later(0, self.leave)


class QuietWire(Wire):
    """For an end that is fed by hand."""

    def __init__(self):
        super().__init__("127.0.0.1:1", True)
        self.closed = False

    def now_ms(self):
        return 0

    def close(self, problem=""):
        self.closed = True

    def take(self):
        return b"".join(self.out.take())

    def call_later(self, delay_ms, callback):
        return self._nothing

    def _nothing(self, *arguments):
        return None

    wrote = established = pause = resume = closing = _nothing


class _Offline(asyncio.SelectorEventLoop):
    """Whatever address an edit makes up, nothing dials it."""

    async def create_connection(self, *arguments, **options):
        raise ConnectionRefusedError("a fuzzed router dials nobody")


def run_offline(work):
    with asyncio.Runner(loop_factory=_Offline) as runner:
        return runner.run(asyncio.wait_for(work, _STUCK_SECONDS))


class Rig:
    def __init__(self, disk):
        self.clock = SteppedClock()
        self.kernel = Kernel(REGISTRY, SETTINGS, self.clock, Pins())
        self.kernel.get(StoreSwiftlet).disk = disk
        self.lines = []

    async def settle(self, passing_ms=0):
        self.clock.advance(passing_ms)
        for _ in range(20_000):
            if len(asyncio.all_tasks()) > self._idle_tasks:
                for _ in range(4):
                    await asyncio.sleep(0)
            if not self.clock.step():
                return
        raise AssertionError("the router never comes to rest")

    async def __aenter__(self):
        await self._finish(self.kernel.start())
        self._idle_tasks = len(asyncio.all_tasks())
        return self

    async def __aexit__(self, *exception):
        try:
            for line in self.lines:
                line.leave()
            await self.settle()
        finally:
            await self._finish(self.kernel.stop())
            for listening in self.kernel.sockets.values():
                listening.close()
        assert not self.kernel.failure

    async def _finish(self, work):
        task = asyncio.create_task(work)
        while not task.done():
            self.clock.step()
            await asyncio.sleep(0)
        task.result()


class _Tracebacks(logging.Handler):
    def __init__(self):
        super().__init__()
        self.errors = []

    def emit(self, record):
        record.getMessage()
        if record.exc_info:
            self.errors.append(record.exc_info[1])


@contextlib.contextmanager
def no_tracebacks():
    """Raises the first exception that was logged."""
    handler = _Tracebacks()
    logging.getLogger().addHandler(handler)
    try:
        with mock.patch.object(RateLimit, "filter", lambda self, record: True):
            yield
    finally:
        logging.getLogger().removeHandler(handler)
        if handler.errors:
            raise handler.errors[0]


def in_a_router(play):
    """Makes a target of `play(rig, data)`. The router must start again on what was stored."""

    async def run(*arguments):
        disk = MemoryDisk()
        async with Rig(disk) as rig:
            result = await play(rig, *arguments)
        async with Rig(disk) as rig:
            await rig.settle(1000)
        return result

    @functools.wraps(play)
    def target(*arguments):
        with no_tracebacks():
            return run_offline(run(*arguments))

    return target
