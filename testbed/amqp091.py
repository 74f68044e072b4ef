"""This AMQP 0-9-1 client works on frames: it can send any frame, and shows every answer."""

import collections
import socket
import struct
from typing import Any, NamedTuple

import pika.frame
from pika.spec import Basic, BasicProperties, Channel, Confirm, Connection, Exchange, Queue

from testbed.waiting import eventually

HEADER = b"AMQP\0\0\x09\x01"
METHOD, CONTENT, BODY, HEARTBEAT = 1, 2, 3, 8
CAPABILITIES = ("authentication_failure_close", "connection.blocked", "consumer_cancel_notify")
_UNASKED = (
    Basic.Deliver,
    Basic.Return,
    Basic.Ack,
    Basic.Nack,
    Basic.Cancel,
    Connection.Blocked,
    Connection.Unblocked,
)


class Refusal(Exception):
    """The broker closed a channel or the connection."""

    def __init__(self, method):
        super().__init__(f"{method.reply_code} {method.reply_text}")
        self.scope = "channel" if isinstance(method, Channel.Close) else "connection"
        self.code = method.reply_code
        self.text = method.reply_text
        self.cause = (method.class_id, method.method_id)


class Event(NamedTuple):
    channel: int
    method: Any
    properties: Any = None
    body: bytes = b""
    raw_properties: bytes = b""

    @property
    def tag(self):
        return self.method.delivery_tag

    @property
    def headers(self):
        return self.properties.headers or {}


def frame(kind, channel, payload):
    return struct.pack(">BHI", kind, channel, len(payload)) + payload + b"\xce"


def method_frame(method, channel=1):
    return pika.frame.Method(channel, method).marshal()


def content_frame(size, properties=b"\0\0", channel=1):
    return frame(CONTENT, channel, struct.pack(">HHQ", 60, 0, size) + properties)


class Peer:
    """A peer is one client connection, whose methods use the channel number in `channel`.

    When the broker closes a channel, the peer opens it again and raises `Refusal`.
    """

    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), 30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.channel = 1
        self.events = collections.deque()
        self.largest_frame = 0
        self.heartbeats = 0
        self.queues, self.exchanges = set(), set()
        self._frame_max = 131072
        self._input = None

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.drop()

    def drop(self):
        """Close the socket without sending connection.close."""
        if self._input is not None:
            self._input.close()
        self.socket.close()

    def greet(self):
        self._input = self.socket.makefile("rb")
        self.socket.sendall(HEADER)
        self.start = self.read().method
        return self

    def log_in(self, mechanism="PLAIN", response=b"\0guest\0guest", capabilities=CAPABILITIES):
        properties = {"product": "tests", "capabilities": dict.fromkeys(capabilities, True)}
        self.tune = self.call(Connection.StartOk(properties, mechanism, response), 0)
        return self

    def open(self, vhost="/", frame_max=131072, heartbeat=0, channel_max=2047):
        self._frame_max = frame_max
        self.send(Connection.TuneOk(channel_max, frame_max, heartbeat), 0)
        self.call(Connection.Open(vhost), 0)
        self.call(Channel.Open())
        return self

    def close(self):
        self.call(Connection.Close(200, "", 0, 0), 0)
        self.drop()

    def send(self, method, channel=None):
        self.socket.sendall(method_frame(method, self.channel if channel is None else channel))

    def read_frame(self):
        head = self._input.read(7)
        if len(head) < 7:
            raise EOFError
        kind, channel, size = struct.unpack(">BHI", head)
        payload = self._input.read(size + 1)
        assert payload[size:] == b"\xce"
        self.largest_frame = max(self.largest_frame, size + 8)
        self.heartbeats += kind == HEARTBEAT
        return kind, channel, payload[:-1]

    def read(self):
        """Read the next method, with its content if it has any."""
        channel, payload = self._read_kind(METHOD)
        method = pika.frame.decode_frame(frame(METHOD, channel, payload))[1].method
        if isinstance(method, Connection.Close):
            raise Refusal(method)
        if isinstance(method, Channel.Close):
            self.send(Channel.CloseOk(), channel)
            self.call(Channel.Open(), channel)
            raise Refusal(method)
        if not isinstance(method, Basic.Deliver | Basic.Return | Basic.GetOk):
            return Event(channel, method)
        header = self._read_kind(CONTENT)[1]
        body = bytearray()
        while len(body) < int.from_bytes(header[4:12]):
            body += self._read_kind(BODY)[1]
        return Event(
            channel, method, BasicProperties().decode(header, 12), bytes(body), header[12:]
        )

    def reply(self):
        while isinstance((event := self.read()).method, _UNASKED):
            self.events.append(event)
        return event

    def call(self, method, channel=None):
        self.send(method, channel)
        return self.reply().method

    def next(self, kind=Basic.Deliver):
        """Wait for the next event of this kind."""
        while not (found := [event for event in self.events if isinstance(event.method, kind)]):
            self.events.append(self.read())
        self.events.remove(found[0])
        return found[0]

    def bodies(self, count):
        return [self.next().body for _ in range(count)]

    def sync(self):
        """Wait until the broker has read all that was sent on this channel."""
        self.call(Exchange.Declare(exchange="amq.direct", passive=True))

    def reopen(self):
        self.call(Channel.Close(200, "", 0, 0))
        self.call(Channel.Open())

    def queue(self, name="q", arguments=None, **flags):
        declare = Queue.Declare(queue=name, arguments=arguments, **{"durable": True} | flags)
        name = self.call(declare).queue
        self.queues.add(name)
        return name

    def exchange(self, name="x", kind="direct", arguments=None, **flags):
        flags = {"durable": True} | flags
        self.call(Exchange.Declare(exchange=name, type=kind, arguments=arguments, **flags))
        self.exchanges.add(name)
        return name

    def bind(self, queue="q", exchange="x", key="", arguments=None):
        self.call(Queue.Bind(queue=queue, exchange=exchange, routing_key=key, arguments=arguments))

    def confirm(self):
        self.call(Confirm.Select())

    def publish(self, *message, **options):
        self.socket.sendall(self.message_frames(*message, **options))

    def message_frames(
        self, body=b"", key="q", exchange="", mandatory=False, raw=None, **properties
    ):
        """`raw` gives a message's properties as encoded bytes, in place of keywords."""
        method = Basic.Publish(exchange=exchange, routing_key=key, mandatory=mandatory)
        raw = raw or b"".join(BasicProperties(**properties).encode())
        step, channel = self._frame_max - 8, self.channel
        frames = [method_frame(method, channel), content_frame(len(body), raw, channel)]
        frames += [frame(BODY, channel, body[at : at + step]) for at in range(0, len(body), step)]
        return b"".join(frames)

    def fill(self, *bodies, **options):
        for body in bodies:
            self.publish(body, **options)

    def consume(self, queue="q", **options):
        return self.call(Basic.Consume(queue=queue, **options)).consumer_tag

    def get(self, queue="q", no_ack=True):
        self.send(Basic.Get(queue=queue, no_ack=no_ack))
        event = self.reply()
        return event if isinstance(event.method, Basic.GetOk) else None

    def take(self, queue="q", no_ack=True):
        """Wait for a message."""
        return eventually(lambda: self.get(queue, no_ack))

    def drain(self, queue="q"):
        return [event.body for event in iter(lambda: self.get(queue), None)]

    def status(self, queue="q"):
        return self.call(Queue.Declare(queue=queue, passive=True))

    def await_depth(self, depth, queue="q"):
        eventually(lambda: self.status(queue).message_count == depth)

    def exists(self, queue="q"):
        try:
            self.status(queue)
        except Refusal as refusal:
            return refusal.code != 404
        return True

    def _read_kind(self, expected):
        while (read := self.read_frame())[0] == HEARTBEAT:
            pass
        assert read[0] == expected
        return read[1:]


def connect(port, **options):
    return Peer(port).greet().log_in().open(**options)


def refusal_of(action, *arguments, **options):
    """Call `action`, and return the scope and code of the broker's refusal, or None."""
    try:
        action(*arguments, **options)
    except Refusal as refusal:
        assert refusal.text.startswith(_NAMES[refusal.code]), refusal.text
        return refusal.scope, refusal.code
    return None


_NAMES = {
    320: "CONNECTION_FORCED",
    403: "ACCESS_REFUSED",
    404: "NOT_FOUND",
    405: "RESOURCE_LOCKED",
    406: "PRECONDITION_FAILED",
    501: "FRAME_ERROR",
    502: "SYNTAX_ERROR",
    503: "COMMAND_INVALID",
    504: "CHANNEL_ERROR",
    505: "UNEXPECTED_FRAME",
    530: "NOT_ALLOWED",
    540: "NOT_IMPLEMENTED",
    541: "INTERNAL_ERROR",
}
