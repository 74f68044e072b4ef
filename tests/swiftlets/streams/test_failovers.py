"""A stream in a simulated HA group, through kills, power cuts, partitions and forced elections."""

import pytest

from parleymq.stacks.model.ports.streams import LAST, ReadStream
from parleymq.swiftlets.kernel.budgets import MOST_DEFAULT_BYTES, MemoryBudget
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.store.layout import FORMAT
from parleymq.swiftlets.store.streams.cursor import StreamCursor
from parleymq.swiftlets.store.streams.stream_log import StreamLog
from parleymq.swiftlets.store.streams.streams import Streams
from tests.support import ha_world
from tests.support.seeds import seeds
from tests.support.stream_rig import bodies_in, entry, stored_bodies


def tokens_in(chunk):
    return dict(enumerate(map(int, bodies_in(chunk.data)), chunk.first))


class StreamLoad:
    """A named publisher and a consumer at one active."""

    def __init__(self, world, node):
        self._world, self._storage, self._store = world, node.storage, node.storage.store
        memory = MemoryBudget(MOST_DEFAULT_BYTES)
        self._streams, self._log = Streams(self._store, Scheduler(node.turn), memory), None
        self._store.log.format = FORMAT
        if number := self._store.get("stack", "stream"):
            self._open(number)
        node.turn.every(90, self._work)

    def _open(self, number):
        log = self._log = self._streams.open(number)
        log.retention.set(-1, -1, 2**20)
        if (log.sequences.get("w") or 0) != log.appender.end:
            self._world.violations.append("the sequence differs from the messages")
        self._cursor = StreamCursor(
            self._streams.context, log, ReadStream(LAST), True, self._take, lambda error: None
        )
        self._take()

    def _take(self):
        while chunk := self._cursor.take():
            self._world.give(tokens_in(chunk))

    def _work(self):
        store = self._store
        if self._log is None and store.log.active.format == FORMAT:
            store.put("stack", "stream", number := store.new_id())
            self._open(number)
        if self._log is not None and not self._storage.space.reason:
            appender, token = self._log.appender, next(self._world.tokens)
            given = {appender.end: token}
            appender.append(entry(b"%60d" % token), 1, 1, [])
            appender.set_sequence("w", appender.end)
            store.after_sync(lambda: self._world.give(given))


class StreamWorld(ha_world.World):
    def __init__(self, seed, **fixed):
        self.given = set()
        """Each offset that was confirmed or consumed, with its token."""
        super().__init__(seed, **fixed)

    def give(self, tokens):
        self.given.update(tokens.items())

    def took_over(self, epoch, tokens):
        super().took_over(epoch, tokens)
        node = self.active()
        if epoch:
            actives = (node for node in self.nodes.values() if node.storage)
            node = next(node for node in actives if node.instance.won.epoch == epoch)
            StreamLoad(self, node)
        store = node.storage.store
        bodies = stored_bodies(store, store.get("stack", "stream"))
        stored = {offset: int(body) for offset, body in bodies.items()}
        lost = {pair for pair in self.given - stored.items() if pair[1] not in self.set_aside}
        if lost and not self.may_set_aside:
            self.violations.append(f"epoch {epoch} lacks the offsets {sorted(lost)[:5]}")
        if list(stored) != list(range(len(stored))) or len(set(stored.values())) < len(stored):
            self.violations.append(f"epoch {epoch} has a gap, or a message twice")


@pytest.fixture
def worlds(monkeypatch):
    made = []

    def make(seed, **fixed):
        made.append(StreamWorld(seed, **fixed))
        return made[-1]

    monkeypatch.setattr(ha_world, "World", make)
    return made


@pytest.mark.parametrize("seed", seeds("SOAK_STREAM_HISTORIES", quick=3, long=60))
def test_no_history_loses_an_offset_or_gives_it_out_twice(seed, worlds):
    assert ha_world.history(seed) == []
    assert worlds[0].given


def test_a_new_active_shows_nothing_that_it_alone_has():
    world = StreamWorld(0, min_copies=2, etcd_failure_rate=0)
    assert world.run(20_000, lambda: world.is_settled() and len(world.given) > 5)
    for node in world.nodes.values():
        node.input_lag_ms = 10_000
    world.run(500)
    store = world.active().storage.store
    reopened = StreamLog(store, store.get("stack", "stream"))
    world.run(500)
    assert reopened.spans.end() > len(world.given)
    assert reopened.synced_end == 0
