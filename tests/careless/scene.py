"""A scene is what one habit acts in: a router, a random source, an allowance and its own names."""

import contextlib
import itertools
import time

from pika.spec import Exchange, Queue

import parleymq
from testbed import amqp091, amqp10, mqtt, stomp, stream
from testbed.stacks import VERSIONS
from testbed.waiting import eventually

PATIENCE_SECONDS = 300
LAST = b"the last one"
SIZES = (0, 16, 100, 1000, 12_000, 100_000, 2**20, 20 * 2**20, 60 * 2**20)
_STORED_OVERHEAD_BYTES = 150
_WRITE_BYTES = 2**20
_NO_MEMORY = (0x97, 3)
"""MQTT 5 says "quota exceeded", and MQTT 3 "server unavailable"."""


class Scene(contextlib.ExitStack):
    def __init__(self, port, chance, allowance_bytes, prefix):
        super().__init__()
        self.port, self.chance, self.allowance_bytes = port, chance, allowance_bytes
        self.choices = []
        """What the habit drew, for the report."""
        self._names = (f"{prefix}.{number}" for number in itertools.count())
        self._queues, self._exchanges, self._sessions = [], [], set()

    def __enter__(self):
        self.peer = self.connect_091()
        self.callback(self._delete_all)
        return self

    def pick(self, *choices):
        self.choices.append(choice := self.chance.choice(choices))
        return choice

    def scaled(self, most):
        """Return a count that is `most` at an allowance of 400 MiB, and less below that."""
        return max(2, min(most, most * self.allowance_bytes // (400 * 2**20)))

    def draw_load(self, least_size=0, most_size=SIZES[-1], most_count=2_000_000, copies=1):
        """Return a body, and how many of them fit in the allowance so many times over."""
        room = self.allowance_bytes // copies
        size = self.pick(*(size for size in SIZES if least_size <= size <= min(most_size, room)))
        count = min(self.scaled(most_count), room // (size + _STORED_OVERHEAD_BYTES))
        return bytes(size), max(1, count)

    def linger(self):
        time.sleep(self.chance.uniform(0, self.allowance_bytes / 2**27))

    def name(self):
        return next(self._names)

    def connect_091(self):
        peer = self.enter_context(amqp091.connect(self.port))
        peer.socket.settimeout(PATIENCE_SECONDS)
        return peer

    def connect_10(self, **options):
        peer = amqp10.Peer(self.port, **options)
        self.callback(peer.drop)
        peer.socket.settimeout(PATIENCE_SECONDS)
        return peer

    def connect_stream(self):
        peer = self.enter_context(stream.connect(self.port))
        peer.socket.settimeout(PATIENCE_SECONDS)
        return peer

    def connect_mqtt(self, client_id=None, may_lack_memory=False, **options):
        """A persistent session is ended with the scene."""
        version = self.chance.choice(list(mqtt.VERSIONS))
        if options.get("persistent") and client_id not in self._sessions:
            self._sessions.add(client_id)
            self.callback(lambda: mqtt.connect(self.port, client_id).disconnect())
        client = self.enter_context(mqtt.connect(self.port, client_id, version, **options))
        assert client.connack.reason in (0, *(_NO_MEMORY * may_lack_memory)), client.connack
        client.socket.settimeout(PATIENCE_SECONDS)
        return client

    def connect_stomp(self):
        peer = self.enter_context(stomp.connect(self.port))
        peer.socket.settimeout(PATIENCE_SECONDS)
        return peer

    def connect_native(self, oldest=0):
        version = self.pick(*(version for version in VERSIONS if version >= oldest))
        url = f"smqp://127.0.0.1:{self.port}"
        return self.enter_context(parleymq.connect(url, version=version, timeout=PATIENCE_SECONDS))

    def queue(self, arguments=None):
        return self.queues(1, arguments)[0]

    def queues(self, count, arguments=None, exchange=None):
        """Declare queues in one write, and bind them to the exchange if there is one."""
        names = [self.name() for _ in range(count)]
        methods = [
            Queue.Declare(0, n, durable=True, nowait=True, arguments=arguments) for n in names
        ]
        methods += [Queue.Bind(0, n, exchange, "", True) for n in names if exchange]
        self._queues += names
        self.send_methods(methods)
        return names

    def exchange(self, kind, arguments=None):
        self._exchanges.append(name := self.peer.exchange(self.name(), kind, arguments))
        return name

    def dead_letters(self):
        """Return a dead-letter queue, and the arguments that lead to it."""
        name = self.queue()
        return name, {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": name}

    def send_methods(self, methods):
        self.peer.socket.sendall(b"".join(map(amqp091.method_frame, methods)))
        self.peer.sync()

    def fill(self, key, body, count, exchange="", peer=None, **properties):
        """Publish without confirms, and return once the router has read it all."""
        peer = peer or self.peer
        properties.setdefault("delivery_mode", self.pick(1, 2))
        repeat(peer.socket, peer.message_frames(body, key, exchange, **properties), count)
        peer.sync()

    def expect(self, queue, count):
        """Wait until exactly this many messages are ready. That is how a habit finds a loss."""
        depths = [self.peer.status(queue).message_count]

        def has_come_closer():
            depths[1:] = [self.peer.status(queue).message_count]
            return abs(depths[1] - count) < abs(depths[0] - count)

        with contextlib.suppress(AssertionError):
            while depths[0] != count:
                eventually(has_come_closer, PATIENCE_SECONDS)
                del depths[0]
                time.sleep(0.01)
        assert depths[-1] == count, f"{queue} has {depths[-1]} messages, and should have {count}"

    def _delete_all(self):
        with amqp091.connect(self.port) as self.peer:
            self.peer.socket.settimeout(PATIENCE_SECONDS)
            self.send_methods(
                [Queue.Delete(queue=name, nowait=True) for name in self._queues]
                + [Exchange.Delete(exchange=name, nowait=True) for name in self._exchanges]
            )


def repeat(socket, data, count):
    per_write = max(1, _WRITE_BYTES // len(data))
    for done in range(0, count, per_write):
        socket.sendall(data * min(per_write, count - done))


def skim(socket, wanted=LAST):
    """Read up to some bytes without parsing, as fast as the router can send."""
    tail = b""
    while wanted not in tail:
        data = socket.recv(2**20)
        assert data, "the router hung up"
        tail = tail[-len(wanted) :] + data
