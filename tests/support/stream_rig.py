"""Writes and reads streams through the port, on a `CoreRig`."""

import zlib
from unittest import mock

from parleymq.stacks.model.ports.streams import FIRST, ReadStream, StreamListener
from parleymq.swiftlets.store.streams.bloom import WantedValues
from parleymq.swiftlets.store.streams.index import load_index
from parleymq.swiftlets.store.streams.reading import RegionRead
from parleymq.swiftlets.store.swiftlet import StoreSettings
from tests.support.core_rig import CoreRig


def entry(body):
    """A message that is one data section."""
    return (len(body) + 8).to_bytes(4) + b"\0\x53\x75\xb0" + len(body).to_bytes(4) + body


def bodies_in(data):
    data, at, bodies = bytes(data), 0, []
    while at < len(data):
        end = at + 4 + int.from_bytes(data[at : at + 4])
        bodies.append(data[at + 12 : end])
        at = end
    return bodies


def stored_bodies(store, stream):
    """Read all of a stream at once, by its number, and return the bodies by their offsets."""
    catalog, found = store.committer.streams, {}
    for placed in catalog.streams[stream].placed if stream in catalog.streams else ():
        segment, span = placed.segment, placed.span
        index = catalog.unsaved.get(segment) or load_index(store.disk, segment)
        regions = index.regions(stream, span.first, span.end, 0, 2**40)
        read = RegionRead(store.disk, segment, stream, regions, span.first)
        for chunk in read.chunks(0, WantedValues([]), True):
            found.update(enumerate(bodies_in(chunk.data), chunk.first))
    return found


class Writer(StreamListener):
    def __init__(self, rig, stream="s", name="", client=None):
        self.confirmed, self.error = [], None
        self._rig, self._client = rig, client or rig.client
        self.port = rig.do(self._client.stream_writer, stream, name, self)

    def gone(self, error):
        self.error = error

    def append(self, *bodies, sequence=0, values=()):
        def append():
            data = b"".join(map(entry, bodies))
            self.port.append(data, len(bodies), len(bodies), sequence, list(values))
            self._client.when_safe(lambda: self.confirmed.extend(bodies))

        self._rig.do(append)

    def send(self, *bodies, **options):
        self.append(*bodies, **options)
        self._rig.settle()


class Reader(StreamListener):
    """It takes chunks for as long as it has credit."""

    def __init__(self, rig, stream="s", start=FIRST, at=0, values=(), credit=2**60, client=None):
        self.chunks, self.messages, self.error = [], {}, None
        self._rig, self._credit = rig, 0
        options = ReadStream(start, at, "reader")
        options.filter_values = list(values)
        self.port = rig.do((client or rig.client).stream_reader, stream, options, self)
        self.grant(credit)

    def grant(self, credit):
        self._credit += credit
        self._rig.do(self.readable)

    def readable(self):
        while self._credit and (chunk := self.port.next_chunk()):
            self._credit -= 1
            bodies = bodies_in(chunk.data)
            assert (zlib.crc32(chunk.data), len(bodies)) == (chunk.crc, chunk.entries)
            assert chunk.first > max(self.chunks, default=-1)
            self.chunks.append(chunk.first + chunk.records - 1)
            self.messages.update(enumerate(bodies, chunk.first))

    def gone(self, error):
        self.error = error

    def bodies(self):
        return list(self.messages.values())


class StreamRig(CoreRig):
    def __init__(self, segment_bytes=64 * 1024, **options):
        self._store_settings = StoreSettings(segment_bytes=segment_bytes)
        super().__init__(**options)

    def start(self):
        with mock.patch("tests.support.core_rig.StoreSettings", lambda: self._store_settings):
            super().start()

    def stream(self, name="s", **arguments):
        return self.queue(name, queue_type="stream", **arguments)

    def read(self, stream="s", start=FIRST, at=0, **options):
        """Return the bodies by their offsets."""
        reader = Reader(self, stream, start, at, **options)
        self.settle()
        assert reader.error is None
        self.do(reader.port.close)
        return reader.messages

    def rest(self, seconds=3):
        for _ in range(5 * seconds):
            self.settle(200)
