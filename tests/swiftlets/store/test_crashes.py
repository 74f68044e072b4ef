"""Random work, interleavings and power cuts, checked against a model. A seed replays a failure."""

import os
import random

import pytest

from parleymq.swiftlets.store import catalog
from parleymq.swiftlets.store.batch import Batch
from parleymq.swiftlets.store.layout import FORMAT
from parleymq.swiftlets.store.salvage import queued_messages
from parleymq.swiftlets.store.scan import LogScan
from tests.support.memory_disk import MemoryDisk
from tests.support.store_rig import TICK_MS, StoreRig
from tests.support.stream_model import StreamModel

SEEDS = range(int(os.environ.get("SOAK_STORE_SEEDS", 18)))
SHELVES = range(1, 5)


class Simulation:
    def __init__(self, seed, format=FORMAT, raises=False, has_streams=True):
        self.random = random.Random(seed)
        self.rig = StoreRig(MemoryDisk(), format, reserve_bytes=2**16)
        self.raises, self.has_streams = raises, has_streams
        self.streams = StreamModel(self.rig, self.random)
        self.batch, self.batch_added, self.batch_removed = None, set(), set()
        self.bodies = {}
        self.durable, self.spilled, self.values = set(), set(), {}
        self.history = [self.state()]
        """The durable state after each turn, from the last confirmed one on."""
        self.confirms = 0

    def state(self):
        return frozenset(self.durable), dict(self.values), self.streams.state()

    def step(self):
        roll, rig = self.random.random(), self.rig
        if roll < 0.35:
            self.work()
        elif roll < 0.85:
            rig.clock.step(self.random.choice)
        elif roll < 0.853 and self.raises:
            rig.raise_format()
        elif roll < 0.95:
            rig.clock.advance(TICK_MS)
        elif roll < 0.965:
            rig.settle(2)
        elif roll < 0.975:
            self.check_live()
        elif roll < 0.985:
            room = self.random.choice([0, 100, 5000, 2**30, 2**30, 2**30])
            rig.disk.capacity = rig.disk.used() + rig.disk.ballast + room
        else:
            self.crash()

    def work(self):
        with self.rig.one_turn():
            for _ in range(self.random.randint(1, 6)):
                actions = [self.publish, self.consume, self.define, self.drop]
                actions += [self.move, self.extend_batch, self.commit_batch, self.stream]
                weights = [50, 45, 10, 0.5, 4, 4, 1, 20 * self.has_streams]
                self.random.choices(actions, weights)[0]()
            self.history.append(state := self.state())
            self.rig.store.commit.urgent = self.random.random() < 0.2
            if self.random.random() < 0.6:
                self.rig.store.after_sync(lambda: self.confirm(state))

    def confirm(self, state):
        self.confirms += 1
        assert any(kept is state for kept in self.history), "confirms are out of order"
        while self.history[0] is not state:
            self.history.pop(0)

    def body(self):
        return self.random.randbytes(self.random.choice([0, 10, 100, 100, 100, 700] * 4 + [20_000]))

    def publish(self):
        body = self.body()
        id = self.rig.store.next_id()
        queue_indexes = self.random.sample(SHELVES, self.random.choice([1, 1, 2, 4]))
        if self.random.random() < 0.2:
            self.rig.add(body, *queue_indexes, durable=False)
            self.spilled.update((queue_index, id) for queue_index in queue_indexes)
        else:
            self.rig.add(body, *queue_indexes)
            self.durable.update((queue_index, id) for queue_index in queue_indexes)
        self.bodies[id] = body

    def consume(self):
        queue_index = self.random.choice(SHELVES)
        # Every 37th message stays, so that old segments have to be copied.
        present = (self.durable | self.spilled) - self.batch_removed
        held = [id for id in self.ids(queue_index, present) if id % 37]
        start = self.random.choice([0, 0, self.random.randrange(len(held) + 1)])
        for id in held[start : start + self.random.randint(1, 6)]:
            self.rig.store.queue_index(queue_index).remove(id, id + 1)
            self.durable.discard((queue_index, id))
            self.spilled.discard((queue_index, id))

    def move(self):
        """Dead-letter a large message, if there is one. In format 2 its body stays where it is."""
        large = [
            held for held in self.durable - self.batch_removed if len(self.bodies[held[1]]) > 700
        ]
        if large:
            source, id = self.random.choice(sorted(large))
            targets = self.random.sample(SHELVES, self.random.choice([1, 1, 2]))
            for target, new_id in zip(targets, self.rig.move(id, source, *targets), strict=True):
                self.durable.add((target, new_id))
                self.bodies[new_id] = self.bodies[id]
            self.durable.remove((source, id))

    def extend_batch(self):
        self.batch = self.batch or Batch(self.rig.store)
        queue_index, body = self.random.choice(SHELVES), self.body()
        with self.batch:
            id = self.rig.add(body, queue_index)
            for taken in self.ids(queue_index, self.durable - self.batch_removed)[-1:]:
                self.rig.store.queue_index(queue_index).remove(taken, taken + 1)
                self.batch_removed.add((queue_index, taken))
        self.bodies[id] = body
        self.batch_added.add((queue_index, id))

    def commit_batch(self):
        if self.batch is not None:
            self.batch.commit()
        self.durable = self.durable - self.batch_removed | self.batch_added
        self.batch, self.batch_added, self.batch_removed = None, set(), set()

    def stream(self):
        self.streams.work(self.body())

    def define(self):
        key = f"key{self.random.randrange(40)}"
        if self.random.random() < 0.3:
            self.rig.store.delete("kind", key)
            self.values.pop(key, None)
        else:
            self.values[key] = self.random.randbytes(20)
            self.rig.store.put("kind", key, self.values[key])

    def drop(self):
        queue_index = self.random.choice(SHELVES)
        self.rig.store.drop(self.rig.store.queue_index(queue_index))
        self.durable = {held for held in self.durable if held[0] != queue_index}
        self.spilled = {held for held in self.spilled if held[0] != queue_index}
        self.batch_added = {held for held in self.batch_added if held[0] != queue_index}

    def crash(self):
        if self.random.random() < 0.7:
            self.rig.disk.lose_power(self.random)
        assert not self.rig.failures
        scan = LogScan(self.rig.disk)
        self.rig.start()
        self.batch, self.batch_added, self.batch_removed = None, set(), set()
        found = self.read_all(), self.rig.store.all("kind"), self.streams.recover(scan)
        assert found in self.history, "this is not the state after any turn since the last confirm"
        assert not scan.problems
        assert self.salvaged(scan) == found[0]
        self.durable, self.spilled, self.values = set(found[0]), set(), found[1]
        self.history = [self.state()]

    def check_live(self):
        with self.rig.one_turn():
            assert self.read_all() == self.durable | self.spilled | self.batch_added

    def salvaged(self, scan):
        runs = sorted(
            (*run, number)
            for number, ids in scan.contents.queue_indexes.items()
            for run in ids.runs(0, scan.contents.next_id)
        )
        return {
            (number, message.id)
            for message, numbers in queued_messages(scan, self.rig.disk, runs)
            for number in numbers
            if message.body == self.bodies[message.id]
        }

    def read_all(self):
        held = set()
        for queue_index in SHELVES:
            messages = self.rig.messages(queue_index)
            assert [m.body for m in messages] == [self.bodies[m.id] for m in messages]
            found = {(queue_index, message.id) for message in messages}
            assert [message.id for message in messages] == self.ids(queue_index, found)
            held |= found
        return frozenset(held)

    @staticmethod
    def ids(queue_index, held):
        return sorted(id for number, id in held if number == queue_index)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_crash_keeps_whole_turns_and_all_that_was_confirmed(seed, monkeypatch):
    """A third of the seeds stay in format 1, a third raise it, and a third begin in format 2."""
    if seed % 2:
        # Copies then reach across the catalog's pages, unless the build is compiled.
        monkeypatch.setattr(catalog, "_PAGE_EXTENTS", 4)
    format, raises = [(1, False), (1, True), (2, False)][seed % 3]
    simulation = Simulation(seed, format, raises, has_streams=seed % 5 > 0)
    for _ in range(1500):
        simulation.step()
    simulation.crash()
    assert simulation.confirms
    assert simulation.streams.deliveries or format == 1 or not simulation.has_streams
    segments = simulation.rig.store.log.segments
    assert len(segments) < segments[-1].number / 2, "too little was cleaned"


@pytest.mark.parametrize("format", [1, 2])
def test_once_every_queue_is_gone_no_space_is_left_over(format):
    simulation = Simulation(format, format)
    for _ in range(1000):
        simulation.step()
    rig = simulation.rig
    rig.disk.capacity = 2**30
    with rig.one_turn():
        for queue_index in SHELVES:
            rig.store.drop(rig.store.queue_index(queue_index))
        simulation.streams.delete_all()
    rig.settle(30)
    assert not any(segment.live_bytes for segment in rig.store.log.segments)
    assert rig.disk.used() < 2 * rig.settings.segment_bytes


def test_a_confirm_waits_for_a_sync_that_began_after_its_write():
    rig, confirmed = StoreRig(), []
    file = rig.disk.files["0000000001.segment"]

    def send(body):
        with rig.one_turn():
            rig.add(body, 1)
            rig.store.commit.urgent = True
            rig.store.after_sync(lambda: confirmed.append((body, body in file.durable)))

    send(b"first")
    assert b"first" in file.content
    assert not confirmed
    while b"first" not in file.durable:
        rig.clock.step()
    # The loop has not yet heard that this sync has ended.
    send(b"second")
    rig.settle()
    assert confirmed == [(b"first", True), (b"second", True)]


def test_the_simulation_notices_a_disk_that_does_not_sync(monkeypatch):
    monkeypatch.setattr(MemoryDisk, "sync", lambda disk, file: None)
    simulation = Simulation(0)
    with pytest.raises(Exception, match=r"since the last confirm|is damaged"):
        for _ in range(1500):
            simulation.step()
