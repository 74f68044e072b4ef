"""A frame-level MQTT client for every version. It shares no code with the router's stacks."""

import contextlib
import itertools
import socket
import struct
from collections import deque
from dataclasses import dataclass, field

CONNECT, CONNACK, PUBLISH, PUBACK, PUBREC, PUBREL, PUBCOMP, SUBSCRIBE, SUBACK = range(1, 10)
UNSUBSCRIBE, UNSUBACK, PINGREQ, PINGRESP, DISCONNECT, AUTH = range(10, 16)

VERSIONS = {310: ("MQIsdp", 3), 311: ("MQTT", 4), 500: ("MQTT", 5)}
FOR_EVER = 0xFFFFFFFF

# Each property's identifier and type: a format of struct, or text, bytes, a pair or a varint.
PROPERTIES = {
    "payload_format": (0x01, "B"),
    "message_expiry": (0x02, "I"),
    "content_type": (0x03, "text"),
    "response_topic": (0x08, "text"),
    "correlation_data": (0x09, "bytes"),
    "subscription_ids": (0x0B, "varint"),
    "session_expiry": (0x11, "I"),
    "assigned_client_id": (0x12, "text"),
    "server_keep_alive": (0x13, "H"),
    "method": (0x15, "text"),
    "data": (0x16, "bytes"),
    "request_problems": (0x17, "B"),
    "will_delay": (0x18, "I"),
    "reason_string": (0x1F, "text"),
    "receive_maximum": (0x21, "H"),
    "alias_maximum": (0x22, "H"),
    "alias": (0x23, "H"),
    "user": (0x26, "pair"),
    "maximum_packet_size": (0x27, "I"),
}
_REPEATED = ("subscription_ids", "user")
_BY_IDENTIFIER = {identifier: (name, kind) for name, (identifier, kind) in PROPERTIES.items()}
_numbers = itertools.count()


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def string(value):
    data = value.encode() if isinstance(value, str) else value
    return struct.pack("!H", len(data)) + data


def packet(kind, body=b"", flags=None):
    usual = 2 if kind in (PUBREL, SUBSCRIBE, UNSUBSCRIBE) else 0
    return bytes([kind << 4 | (usual if flags is None else flags)]) + varint(len(body)) + body


def pack_properties(**properties):
    writers = {"text": string, "bytes": string, "varint": varint}
    writers["pair"] = lambda pair: string(pair[0]) + string(pair[1])
    data = b""
    for name, given in properties.items():
        identifier, kind = PROPERTIES[name]
        write = writers.get(kind) or struct.Struct("!" + kind).pack
        for value in given if name in _REPEATED else [given]:
            data += bytes([identifier]) + write(value)
    return varint(len(data)) + data


def properties_in(version, /, **properties):
    return pack_properties(**properties) if version == 500 else b""


def connect_packet(
    version, client_id, clean=True, keep_alive=0, user=None, password=None, will=None, **properties
):
    """A will is a dictionary with its topic, payload, qos, retain and properties."""
    name, level = VERSIONS[version]
    flags, payload = 2 * clean, string(client_id)
    if will is not None:
        will = dict(will)
        flags |= 4 | will.pop("qos", 0) << 3 | will.pop("retain", False) << 5
        topic, body = will.pop("topic"), will.pop("payload")
        payload += properties_in(version, **will) + string(topic) + string(body)
    for flag, value in ((128, user), (64, password)):
        if value is not None:
            flags, payload = flags | flag, payload + string(value)
    front = string(name) + struct.pack("!BBH", level, flags, keep_alive)
    return packet(CONNECT, front + properties_in(version, **properties) + payload)


def publish_packet(version, topic, payload=b"", qos=0, retain=False, id=1, dup=False, **more):
    front = string(topic) + (struct.pack("!H", id) if qos else b"") + properties_in(version, **more)
    return packet(PUBLISH, front + payload, dup << 3 | qos << 1 | retain)


def subscribe_packet(version, filters, qos=2, options=0, id=1, **properties):
    front = struct.pack("!H", id) + properties_in(version, **properties)
    return packet(SUBSCRIBE, front + b"".join(string(f) + bytes([qos | options]) for f in filters))


def unsubscribe_packet(version, filters, id=1, **properties):
    front = struct.pack("!H", id) + properties_in(version, **properties)
    return packet(UNSUBSCRIBE, front + b"".join(map(string, filters)))


@dataclass
class Packet:
    kind: int
    flags: int = 0
    id: int = 0
    reason: int = 0
    present: bool = False
    topic: str = ""
    payload: bytes = b""
    properties: dict = field(default_factory=dict)

    @property
    def qos(self):
        return self.flags >> 1 & 3

    @property
    def retain(self):
        return bool(self.flags & 1)

    @property
    def dup(self):
        return bool(self.flags & 8)


class _Fields:
    def __init__(self, data):
        self.data, self.at = data, 0

    def take(self, size):
        self.at += size
        assert self.at <= len(self.data), "a field runs past the packet's end"
        return self.data[self.at - size : self.at]

    def rest(self):
        return self.take(len(self.data) - self.at)

    def has_more(self):
        return self.at < len(self.data)

    def read(self, kind):
        if kind == "varint":
            byte = self.read("B")
            return byte if byte < 128 else byte & 127 | self.read("varint") << 7
        if kind == "pair":
            return self.read("text"), self.read("text")
        if kind in ("text", "bytes"):
            data = self.take(self.read("H"))
            return data.decode() if kind == "text" else data
        return struct.unpack("!" + kind, self.take(struct.calcsize(kind)))[0]

    def properties(self):
        fields, found = _Fields(self.take(self.read("varint"))), {}
        while fields.has_more():
            name, kind = _BY_IDENTIFIER[fields.read("B")]
            if name in _REPEATED:
                found.setdefault(name, []).append(fields.read(kind))
            else:
                assert name not in found
                found[name] = fields.read(kind)
        return found


def read_packet(version, file):
    """Return the router's next packet, or None at the end of the file."""
    head = file.read(2)
    while len(head) >= 2 and head[-1] > 127 and (byte := file.read(1)):
        head += byte
    if len(head) >= 2 and head[-1] < 128:
        size = _Fields(head[1:]).read("varint")
        if len(body := file.read(size)) == size:
            return _decode(version, Packet(head[0] >> 4, head[0] & 15), _Fields(body))
    return None


def _decode(version, found, fields):
    if found.kind == PUBLISH:
        found.topic = fields.read("text")
    if found.kind == CONNACK:
        found.present = bool(fields.read("B"))
    if found.qos if found.kind == PUBLISH else PUBACK <= found.kind <= UNSUBACK:
        found.id = fields.read("H")
    if found.kind not in (PUBLISH, SUBACK, UNSUBACK) and fields.has_more():
        found.reason = fields.read("B")
    if version == 500 and fields.has_more():
        found.properties = fields.properties()
    found.payload = fields.rest()
    assert found.kind in (PUBLISH, SUBACK, UNSUBACK) or not found.payload
    return found


class MqttClient:
    """It sends nothing by itself. `connect` makes one that has logged in."""

    def __init__(self, port, version=500, timeout=30, tls=None):
        self.version = version
        self.socket = socket.create_connection(("127.0.0.1", port), timeout)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls is not None:
            self.socket = tls.wrap_socket(self.socket, server_hostname="127.0.0.1")
        self._input = self.socket.makefile("rb")
        self._passed_over = deque()
        self._ids = itertools.cycle(range(1, 65536))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.cut()

    def cut(self):
        self._input.close()
        self.socket.close()

    def send(self, data):
        self.socket.sendall(data)

    def properties(self, **properties):
        return properties_in(self.version, **properties)

    def connect_packet(self, *arguments, **options):
        return connect_packet(self.version, *arguments, **options)

    def publish_packet(self, *arguments, **options):
        return publish_packet(self.version, *arguments, **options)

    def read(self):
        """Return the next packet, or None if the router has closed the connection."""
        if self._passed_over:
            return self._passed_over.popleft()
        return self._read()

    def expect(self, kind):
        """Return the next packet that is not a message, which must be of this kind."""
        while (found := self._read()) is not None and found.kind in (PUBLISH, PUBREL):
            if found.kind == kind:
                break
            self._passed_over.append(found)
        assert found is not None and found.kind == kind, found
        return found

    def publish(self, topic, payload=b"", qos=0, retain=False, **properties):
        """Go through the whole exchange, and return the reason code."""
        id = next(self._ids)
        self.send(self.publish_packet(topic, payload, qos, retain, id, **properties))
        if not qos:
            return 0
        answer = self.expect(PUBACK if qos == 1 else PUBREC)
        assert answer.id == id
        if qos == 2 and answer.reason < 128:
            self.answer(PUBREL, id)
            assert self.expect(PUBCOMP).id == id
        return answer.reason

    def subscribe(self, *filters, qos=2, options=0, **properties):
        """Return the reason codes."""
        id = next(self._ids)
        self.send(subscribe_packet(self.version, filters, qos, options, id, **properties))
        return list(self.expect(SUBACK).payload)

    def unsubscribe(self, *filters):
        self.send(unsubscribe_packet(self.version, filters, next(self._ids)))
        return list(self.expect(UNSUBACK).payload)

    def answer(self, kind, id, reason=None):
        self.send(packet(kind, struct.pack("!H", id) + (bytes([reason]) if reason else b"")))

    def receive(self):
        """Return the next message, and do the client's part of its exchange."""
        while (found := self.read()) is not None and found.kind == PUBREL:
            self.answer(PUBCOMP, found.id)
        assert found is not None and found.kind == PUBLISH, found
        if found.qos:
            self.answer(PUBACK if found.qos == 1 else PUBREC, found.id)
        return found

    def pending(self):
        """Return the packets that the router sends before it has answered two pings."""
        for _ in range(2):
            self.send(packet(PINGREQ))
            self.expect(PINGRESP)
        found, self._passed_over = list(self._passed_over), deque()
        return found

    def settle(self):
        """Complete the exchanges of QoS 2 that `receive` has begun. No message may be left."""
        for found in self.pending():
            assert found.kind == PUBREL, found
            self.answer(PUBCOMP, found.id)
        assert self.pending() == []

    def disconnect(self, reason=0, **properties):
        explained = bytes([reason]) + pack_properties(**properties)
        self.send(packet(DISCONNECT, explained if reason or properties else b""))
        while self._read() is not None:
            pass
        self.cut()

    def ending(self):
        """Wait for the close. Return the reason of a last DISCONNECT or CONNACK, or else None."""
        last = None
        while (found := self._read()) is not None:
            last = found
        self.cut()
        return last.reason if last and last.kind in (DISCONNECT, CONNACK) else None

    def _read(self):
        with contextlib.suppress(ConnectionResetError):
            return read_packet(self.version, self._input)
        return None


def connect(port, client_id=None, version=500, persistent=False, tls=None, **options):
    """Return a client whose `connack` tells how its login went."""
    client = MqttClient(port, version, tls=tls)
    if persistent:
        options = {"clean": False, "session_expiry": FOR_EVER} | options
    name = f"client{next(_numbers)}" if client_id is None else client_id
    try:
        client.send(client.connect_packet(name, **options))
        client.connack = client.expect(CONNACK)
    except BaseException:
        client.cut()
        raise
    return client
