"""What streams cost on disk and in memory, and what a crash leaves of them."""

import random

import pytest

from parleymq.stacks.model.ports.commands import Bind
from parleymq.stacks.model.ports.streams import OFFSET
from parleymq.swiftlets.kernel.write_budget import COMMIT_BYTES
from tests.support.seeds import seeds
from tests.support.stream_rig import Reader, StreamRig, Writer


def test_retention_by_size_drops_whole_files_and_copies_nothing():
    rig = StreamRig(2**18)
    queue, most = rig.stream(max_length_bytes=2 * 2**20), 2 * 2**20
    writer = Writer(rig)
    for number in range(1000):
        writer.send(b"%20000d" % number)
        rig.settle(20)
        assert queue.ready_bytes < most * 1.2
        assert rig.disk.used() < most * 2.5
    assert queue.ready_bytes >= most
    assert rig.disk.written < 1.05 * 20_000_000
    rig.restart()
    kept = rig.read("s", OFFSET, 5)
    assert kept == {n: b"%20000d" % n for n in range(min(kept), 1000)}
    assert rig.client.stream_status("s").first == min(kept) > 850


def test_retention_by_age_empties_a_stream_but_keeps_its_offsets():
    rig = StreamRig()
    rig.stream(max_age="16s")
    writer = Writer(rig)
    for number in range(30):
        writer.send(b"%d" % number)
        rig.rest(1)
    assert 12 <= min(rig.read()) <= 14
    rig.rest(20)
    rig.restart()
    assert (rig.read(), rig.client.stream_status("s").first) == ({}, -1)
    Writer(rig).send(b"next")
    assert rig.read() == {30: b"next"}


def test_a_reader_that_retention_overtakes_goes_on_at_the_first_message():
    rig = StreamRig()
    rig.stream(max_length_bytes=100_000)
    reader, writer = Reader(rig, credit=0), Writer(rig)
    for _ in range(300):
        writer.send(bytes(30_000))
    rig.rest()
    reader.grant(1000)
    rig.settle()
    assert reader.messages == rig.read() != {}


def test_tiny_chunks_pass_a_limit_by_little():
    rig = StreamRig()
    queue, writer = rig.stream(max_length_bytes=20_000), Writer(rig)
    for _ in range(600):
        writer.send(b"")
        assert queue.ready_bytes < 24_000


@pytest.mark.parametrize(
    ("size", "beside", "most_copies"), [(1000, 15_000, 1.2), (1000, 60_000, 2), (0, 60_000, 6)]
)
def test_a_stream_beside_busy_queues_is_seldom_copied(size, beside, most_copies):
    """The traffic goes on while the cleaner copies, and four messages come during each sync."""
    rig, count = StreamRig(2**19), 2500
    rig.stream()
    rig.queue("q")
    writer, catalog = Writer(rig), rig.store.committer.streams
    for number in range(count):
        writer.append(b"%*d" % (size, number))
        rig.publish(bytes(beside))
        if number % 20 == 0:
            rig.do(rig.client.purge_queue, "q")
        rig.clock.advance(2)
        for worker in ("write", "cleaner", "removal", "stream-indexes", "store"):
            if worker != "store" or number % 4 == 0:
                rig.clock.step(only=worker)
            while rig.clock.step(only="loop"):
                pass
    rig.do(rig.client.purge_queue, "q")
    rig.rest()
    assert 0.5 < catalog.copied_count / count < most_copies
    assert rig.disk.used() < 2.5 * rig.host.queue("s").ready_bytes + 2**20
    assert len(rig.store.log.segments) < 40
    rig.restart()
    assert list(rig.read().values()) == writer.confirmed
    assert len(writer.confirmed) == count


def test_many_streams_share_one_sync():
    rig = StreamRig(2**25)
    writers = [Writer(rig, rig.stream(str(number)).name) for number in range(200)]
    rig.settle()
    syncs, sync = [], rig.disk.sync
    rig.disk.sync = lambda file: (syncs.append(file), sync(file))
    for writer in writers:
        writer.append(b"one")
    rig.settle()
    assert all(writer.confirmed for writer in writers)
    assert len(syncs) == 2


def test_a_start_and_a_seek_read_little_of_a_long_stream():
    rig = StreamRig()
    rig.stream()
    writer = Writer(rig)
    for number in range(4000):
        writer.send(b"%2000d" % number)
    rig.rest()
    sizes, read = [], rig.disk.read
    rig.disk.read = lambda *place: (sizes.append(len(data := read(*place))), data)[1]
    rig.start()
    assert sum(sizes) < rig.disk.used() // 5
    assert len(rig.host.queue("s").log.spans.placed) <= len(rig.store.log.segments)
    sizes.clear()
    assert 3000 in rig.read("s", OFFSET, 3000, credit=1)
    assert sum(sizes) < 3 * 64 * 1024


@pytest.mark.parametrize("harm", ["delete", "scramble"])
def test_an_index_file_that_is_lost_or_wrong_is_made_again(harm):
    rig = StreamRig()
    rig.stream()
    writer = Writer(rig)
    for number in range(200):
        writer.send(b"%2000d" % number)
    rig.rest()
    files = {name: bytes(file.content) for name, file in rig.disk.files.items() if "index" in name}
    assert len(files) > 4
    for name, other in zip(files, [b"", *files.values()][:-1], strict=True):
        rig.disk.files[name].content = bytearray(other)
        if harm == "delete":
            del rig.disk.files[name]
    rig.start()
    if harm == "scramble":
        assert list(rig.read().values()) == writer.confirmed
    rig.rest()
    assert {name: rig.disk.files[name].content for name in files} == files


def test_a_write_that_finds_the_disk_full_waits_and_is_not_lost():
    rig = StreamRig()
    rig.stream()
    writer = Writer(rig, name="w")
    rig.rest(1)
    rig.disk.ballast, rig.disk.capacity = 0, rig.disk.used()
    for number in range(3):
        writer.send(b"%9000d" % number, sequence=number)
    assert not writer.confirmed
    rig.disk.capacity = 2**40
    rig.rest(1)
    rig.start()
    assert list(rig.read().values()) == writer.confirmed == [b"%9000d" % n for n in range(3)]
    assert rig.client.publisher_sequence("s", "w") == 2


class Publishing:
    """A named publisher that numbers its messages, and goes on from its stream's sequence."""

    def __init__(self, name, size):
        self.name, self.size = name, size
        self.confirmed = 0
        self.seen = {}
        self._writer = self._reader = None

    def connect(self, rig):
        if self._writer:
            self.confirmed = max([self.confirmed, *(int(b) + 1 for b in self._writer.confirmed)])
            self.seen |= self._reader.messages
        self._writer, self._reader = Writer(rig, self.name, "w"), Reader(rig, self.name)
        end = rig.client.stream_status(self.name).end
        assert end == self._writer.port.sequence() + 1 >= self.confirmed
        assert end > max(self.seen, default=-1)

    def append(self, count):
        first = self._writer.port.sequence() + 1
        bodies = [b"%*d" % (self.size, number) for number in range(first, first + count)]
        self._writer.append(*bodies, sequence=first + count - 1)


@pytest.mark.parametrize("seed", seeds("SOAK_STREAM_SEEDS", 4, 60))
def test_kills_and_power_cuts_lose_and_repeat_nothing(seed):
    chance, rig = random.Random(seed), StreamRig(16 * 1024)
    rig.stream("all"), rig.stream("tiny"), rig.stream("short", max_length_bytes=40_000)
    rig.queue("q")
    rig.settle()
    streams = [Publishing("all", 150), Publishing("tiny", 8), Publishing("short", 2500)]
    for _ in range(25):
        for stream in streams:
            stream.connect(rig)
        for _ in range(chance.randrange(150)):
            action = chance.random()
            if action < 0.5:
                chance.choice(streams).append(chance.choice([1, 1, 3, 9]))
            elif action < 0.8:
                rig.publish(bytes(chance.choice([10, 6000])))
            elif action < 0.9:
                rig.do(rig.client.purge_queue, "q")
            rig.clock.advance(chance.choice([0, 0, 200]))
            for _ in range(chance.randrange(12)):
                rig.clock.step(chance.choice)
        if chance.random() < 0.6:
            rig.disk.lose_power(chance)
        rig.start()
    for stream in streams:
        stream.connect(rig)
        rig.settle()
        status, kept = rig.client.stream_status(stream.name), rig.read(stream.name)
        assert list(kept) == list(range(status.first if stream.name == "short" else 0, status.end))
        assert all(int(body) == offset for offset, body in [*kept.items(), *stream.seen.items()])
        assert stream.confirmed > 100
    assert rig.store.committer.oldest > 1


@pytest.mark.parametrize("crashes", [False, True])
def test_a_large_message_for_many_streams_is_spread_over_commits(crashes):
    rig, names, large = StreamRig(2**22), [str(number) for number in range(20)], bytes(3 * 2**20)
    for name in names:
        rig.stream(name)
        rig.do(rig.client.bind, Bind(source="amq.fanout", destination=name))
    confirms, committer = [], rig.store.committer
    for body in (large, b"after"):
        rig.publish(body, "", "amq.fanout")
    rig.do(rig.client.when_safe, lambda: confirms.append(True))
    while not confirms:
        assert rig.clock.step()
    if crashes:
        rig.start()
    rig.rest(1)
    assert committer.largest_commit_bytes < 2 * COMMIT_BYTES
    for name in names:
        assert rig.client.stream_status(name).end == 2
        first, second = rig.read(name).values()
        assert (first.endswith(large), second.endswith(b"after")) == (True, True)
