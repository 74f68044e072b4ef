"""A frame-level client of the stream protocol."""

import collections
import socket
import struct
import zlib

from parleymq.stacks.stream.engine.codec import decode, encode
from parleymq.stacks.stream.engine.codes import Code

FIRST, LAST, NEXT = (1, 0), (2, 0), (3, 0)
SINGLE = {"single-active-consumer": "true", "name": "app"}


def entry(message):
    return len(message).to_bytes(4) + message


def publish_frame(publisher, entries, first_id=1, filter_values=None):
    values = [len(v).to_bytes(2) + v for v in filter_values] if filter_values else None
    messages = b"".join(
        struct.pack(">Q", first_id + at) + (values[at] if values else b"") + each
        for at, each in enumerate(entries)
    )
    fields = {"publisher": publisher, "count": len(entries), "messages": messages}
    return encode("publish", fields, 2 if values else 1)


def messages_in(chunk):
    """The simple entries of a Deliver frame, by offset."""
    data, at, found = chunk["data"], 0, {}
    assert (zlib.crc32(data), len(data)) == (chunk["crc"], chunk["size"])
    while at < len(data):
        end = at + 4 + int.from_bytes(data[at : at + 4])
        found[chunk["offset"] + len(found)] = data[at + 4 : end]
        at = end
    assert len(found) == chunk["entries"] == chunk["records"]
    return found


def frames_in(data):
    """Yield the name and the fields of each frame."""
    at = 0
    while at < len(data):
        start, at = at, at + 4 + int.from_bytes(data[at : at + 4])
        command, fields = decode(data[start:at])
        yield command.name, fields


class StreamPeer:
    """Frames that nobody is waiting for yet are kept in `heard`, by name."""

    def __init__(self, port, tls=None):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=30)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="localhost")
        self.heard = collections.defaultdict(collections.deque)
        self._file = self.socket.makefile("rb")
        self.server = self.call("peer_properties", properties={"product": "test"})["properties"]
        self.mechanisms = self.call("sasl_handshake")["mechanisms"]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.drop()

    def drop(self):
        self._file.close()
        self.socket.close()

    def log_in(self, user="guest", password="guest", mechanism="PLAIN"):
        response = f"\0{user}\0{password}".encode()
        return self.code("sasl_authenticate", mechanism=mechanism, response=response)

    def open(self, vhost="/", **tuning):
        self.send("tune_response", **self.expect("tune") | tuning)
        self.opened = self.call("open", vhost=vhost)
        return self.opened["code"]

    def send(self, command, /, **fields):
        self.socket.sendall(encode(command, fields))

    def read(self):
        """Keep the next frame, or return False at the end of the connection."""
        if size := self._file.read(4):
            command, fields = decode(size + self._file.read(int.from_bytes(size)))
            self.heard[command.name].append(fields)
        return bool(size)

    def expect(self, name):
        while not self.heard[name]:
            assert self.read(), f"closed before {name}, after {dict(self.heard)}"
        return self.heard[name].popleft()

    def call(self, command, /, **fields):
        self.send(command, correlation=7, **fields)
        return self.expect(f"{command}_response")

    def code(self, command, /, **fields):
        return Code(self.call(command, **fields)["code"])

    def ok(self, command, /, **fields):
        answer = self.call(command, **fields)
        assert Code(answer["code"]) is Code.OK
        return answer

    def has_heard(self, name):
        """Whether such a frame came before the answer to a request that is made now."""
        self.call("metadata")
        return bool(self.heard[name])

    def confirmed(self, count):
        ids = []
        while len(ids) < count:
            ids += [
                each for (each,) in struct.iter_unpack(">Q", self.expect("publish_confirm")["ids"])
            ]
        return ids

    def refused(self):
        return list(struct.iter_unpack(">QH", self.expect("publish_error")["errors"]))

    def publish(self, messages, first_id=1, publisher=0, filter_values=None):
        entries = [entry(each) for each in messages]
        self.socket.sendall(publish_frame(publisher, entries, first_id, filter_values))
        assert self.confirmed(len(messages)) == list(range(first_id, first_id + len(messages)))

    def receive(self, count):
        """Return at least this many messages by offset, and give back the credit."""
        found = {}
        while len(found) < count:
            chunk = self.expect("deliver")
            found |= messages_in(chunk)
            self.send("credit", subscription=chunk["subscription"], credit=1)
        return found


def connect(port, user="guest", password="guest", tls=None, **tuning):
    peer = StreamPeer(port, tls)
    assert peer.log_in(user, password) is Code.OK
    assert peer.open(**tuning) == Code.OK
    return peer
