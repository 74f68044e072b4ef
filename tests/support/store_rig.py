"""The real Store Swiftlet on a disk in memory, with time and threads in the test's hands."""

import collections
import contextlib
import functools
import types

from parleymq.stacks.model.message import NATIVE, Message, address_of
from parleymq.swiftlets.kernel.budgets import MOST_DEFAULT_BYTES, Budgets
from parleymq.swiftlets.kernel.clock import Clock
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.turn import Turn
from parleymq.swiftlets.store.errors import StoreError
from parleymq.swiftlets.store.layout import FORMAT
from parleymq.swiftlets.store.log import create_segment
from parleymq.swiftlets.store.swiftlet import StoreSettings, StoreSwiftlet
from tests.support.memory_disk import MemoryDisk

TICK_MS = 200
ADDRESS = address_of("", "queue")


class _Timer:
    def __init__(self, at_ms, callback):
        self.at_ms, self.callback = at_ms, callback

    def cancel(self):
        self.callback = None

    def ring(self):
        if self.callback:
            self.callback()


class SteppedClock(Clock):
    """A job, and the news that it has ended, are separate steps, as with a real thread."""

    def __init__(self):
        self.time_ms = 1_000_000
        self.wall_offset_ms = 0
        self._timers = []
        self._lines = collections.defaultdict(collections.deque)

    def now_ms(self):
        return self.time_ms + self.wall_offset_ms

    def monotonic_ms(self):
        return self.time_ms

    def call_later(self, delay_ms, callback):
        timer = _Timer(self.time_ms + delay_ms, callback)
        self._timers.append(timer)
        return timer

    def offload(self, worker, job, done):
        self._lines[worker].append(functools.partial(self._work, job, done))

    def advance(self, duration_ms):
        self.time_ms += duration_ms

    def step(self, choose=lambda lines: lines[0], only=None):
        """Do one thing that is due, of any worker or `only` of one. False if there is none."""
        due = [timer for timer in self._timers if timer.at_ms <= self.time_ms]
        self._timers = [t for t in self._timers if t.at_ms > self.time_ms and t.callback]
        self._lines["loop"].extend(timer.ring for timer in due if timer.callback)
        lines = [line for name, line in self._lines.items() if line and only in (None, name)]
        if lines:
            choose(lines).popleft()()
        return bool(lines)

    def _work(self, job, done):
        try:
            news = functools.partial(done, job(), None)
        except (OSError, StoreError) as error:
            news = functools.partial(done, None, error)
        self._lines["loop"].append(news)


class StoreRig:
    def __init__(self, disk=None, format=None, **settings):
        """With a `format`, the store is one that an earlier release has made."""
        self.disk = disk or MemoryDisk()
        if format is not None:
            create_segment(self.disk, 1, 0, format, "")
        self.settings = StoreSettings(**{"segment_bytes": 8192} | settings)
        self.start()

    def start(self):
        """As after `kill -9`: the last store is simply forgotten."""
        self.clock = SteppedClock()
        self.turn = Turn(self.clock)
        self.failures = []
        kernel = types.SimpleNamespace(
            turn=self.turn,
            scheduler=Scheduler(self.turn),
            budgets=Budgets(MOST_DEFAULT_BYTES),
            fail=self.failures.append,
        )
        self.swiftlet = StoreSwiftlet(kernel, self.settings)
        self.swiftlet.disk = self.disk
        with contextlib.suppress(StopIteration):
            self.swiftlet.start().send(None)
        self.store = self.swiftlet.store

    @property
    def blocked(self):
        return self.swiftlet.space.reason

    @contextlib.contextmanager
    def one_turn(self):
        self.turn.begin()
        yield
        self.turn.finish()

    def add(self, body, *queue_indexes, durable=True):
        message = Message(NATIVE, b"", body, ADDRESS)
        message.id = self.store.new_id()
        for queue_index in queue_indexes:
            self.store.queue_index(queue_index).add(message, durable)
        return message.id

    def send(self, body, *queue_indexes):
        """Add a message in a turn of its own, and wait for its sync."""
        with self.one_turn():
            id = self.add(body, *queue_indexes)
            self.store.after_sync(lambda: None)
        self.settle()
        return id

    def move(self, id, source, *targets):
        """Store a message again for each target, as a dead letter is. Returns the new ids."""
        stored, ids = self.store.read(self.store.queue_index(source).ids(), id, 1)[0], []
        self.store.reuse_body(stored)
        self.store.queue_index(source).remove(id, id + 1)
        for target in targets:
            message = stored.copy()
            ids.append(self.store.new_id())
            message.id = ids[-1]
            self.store.queue_index(target).add(message, True)
        return ids

    def raise_format(self):
        with self.one_turn():
            self.store.log.format = FORMAT
            self.store.touch()

    def remove(self, queue_index, first, end):
        with self.one_turn():
            self.store.queue_index(queue_index).remove(first, end)

    def settle(self, ticks=0):
        for tick in range(ticks + 1):
            self.clock.advance(TICK_MS if tick else 0)
            steps = 0
            while self.clock.step():
                steps += 1
                assert steps < 10_000, "the store never comes to rest"

    def messages(self, queue_index):
        ids, found = self.store.queue_index(queue_index).ids(), []
        while read := self.store.read(ids, found[-1].id + 1 if found else 0, 100):
            found += read
        return found

    def bodies(self, queue_index):
        return [message.body for message in self.messages(queue_index)]
