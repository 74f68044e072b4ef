"""Random work on streams for the store's crash simulation, and what they must then hold."""

from parleymq.stacks.model.ports.streams import FIRST, OFFSET, ReadStream
from parleymq.swiftlets.store.layout import STREAM_FORMAT
from parleymq.swiftlets.store.streams.cursor import StreamCursor
from parleymq.swiftlets.store.streams.streams import Streams
from tests.support.stream_rig import bodies_in, entry, stored_bodies

MAX_BYTES = {"all": -1, "short": 6000}


class StreamModel:
    def __init__(self, rig, chance):
        self._rig, self._chance = rig, chance
        self._bodies, self._offsets = {}, {}
        """What was appended, and the stored offset, by each stream's number."""
        self._seen = {}
        self.deliveries = 0
        self._open_all()

    def state(self):
        """A named publisher's sequence is the number of messages."""
        return {
            name: (number, len(self._bodies[number]), self._offsets[number])
            for name, log in self._logs.items()
            for number in [log.number]
        }

    def work(self, body):
        name, roll = self._chance.choice(list(MAX_BYTES)), self._chance.random()
        store, log = self._rig.store, self._logs.get(name)
        if log is None:
            if store.log.active.format >= STREAM_FORMAT:
                store.put("streams", name, number := store.new_id())
                self._bodies[number], self._offsets[number] = [], None
                self._open(name, number)
        elif roll < 0.003:
            store.delete("streams", name)
            self._cursors.pop(name).close()
            self._streams.delete(self._logs.pop(name))
        elif roll < 0.05:
            self._read(name, OFFSET, self._chance.randint(0, log.appender.end))
        elif roll < 0.15:
            self._offsets[log.number] = log.appender.end
            log.offsets.put("reader", log.appender.end)
        else:
            bodies = [body[:700], *(self._chance.randbytes(9) for _ in range(int(roll * 3)))]
            self._bodies[log.number] += bodies
            log.appender.append(b"".join(map(entry, bodies)), len(bodies), len(bodies), [])
            log.appender.set_sequence("writer", log.appender.end)

    def recover(self, scan):
        """Check the messages after a start, and return the state."""
        self._open_all()
        for name, log in self._logs.items():
            number, start, end = log.number, log.spans.start, log.appender.end
            assert end == (log.sequences.get("writer") or 0) >= self._seen.get(number, 0)
            assert start == 0 or 0 <= MAX_BYTES[name] <= log.spans.size
            assert end <= len(self._bodies[number]) and log.spans.count == end - start
            del self._bodies[number][end:]
            self._offsets[number] = log.offsets.get("reader")
            kept = dict(enumerate(self._bodies[number][start:], start))
            assert stored_bodies(self._rig.store, number) == kept
            salvaged = scan.streams.read(self._rig.disk, number, start)
            assert [b for each in salvaged for b in bodies_in(each.data())] == [*kept.values()]
        return self.state()

    def delete_all(self):
        while self._logs:
            self._streams.delete(self._logs.popitem()[1])

    def _open_all(self):
        kernel, self._logs, self._cursors = self._rig.swiftlet.kernel, {}, {}
        with self._rig.one_turn():
            self._streams = Streams(self._rig.store, kernel.scheduler, kernel.budgets.memory)
            for name, number in self._rig.store.all("streams").items():
                self._open(name, number)

    def _open(self, name, number):
        self._logs[name] = self._streams.open(number)
        self._logs[name].retention.set(MAX_BYTES[name], -1, 2**20)
        self._read(name, FIRST, 0)

    def _read(self, name, start, at):
        def take():
            nonlocal at
            while chunk := cursor.take():
                assert chunk.first <= at or chunk.first <= log.spans.start, "a gap"
                assert chunk.first + chunk.records > at, "a repeat"
                at = chunk.first + chunk.records
                assert bodies_in(chunk.data) == self._bodies[log.number][chunk.first : at]
                self._seen[log.number] = max(at, self._seen.get(log.number, 0))
                self.deliveries += 1

        if name in self._cursors:
            self._cursors[name].close()
        log, failed = self._logs[name], self._rig.failures.append
        cursor = StreamCursor(self._streams.context, log, ReadStream(start, at), True, take, failed)
        self._cursors[name] = cursor
        take()
