"""This module has the load generator's sender and receiver for AMQP 0-9-1."""

import socket
import struct
from typing import Final

from pika.spec import Basic, BasicProperties

from testbed.amqp091 import BODY, CONTENT, Peer, content_frame, frame, method_frame

from . import connections
from .load import BrokerPorts, Workload

_MOST_BODY_BYTES: Final = 131072 - 8
_ACK: Final = struct.Struct(">BHIIQ?B")
_ACK_METHOD: Final = Basic.Ack.INDEX


def connect(ports: BrokerPorts, load: Workload) -> Peer:
    port, tls = ports.port_and_tls(load)
    peer = Peer(port)
    if tls is not None:
        peer.socket = tls.wrap_socket(peer.socket, server_hostname="127.0.0.1")
    return peer.greet().log_in(capabilities=()).open()


def message(exchange: str, key: str, body: bytes = bytes(100), **properties: object) -> bytes:
    starts = range(0, len(body), _MOST_BODY_BYTES)
    frames = [
        method_frame(Basic.Publish(exchange=exchange, routing_key=key)),
        content_frame(len(body), b"".join(BasicProperties(**properties).encode())),
        *(frame(BODY, 1, body[at : at + _MOST_BODY_BYTES]) for at in starts),
    ]
    return b"".join(frames)


def sender(ports: BrokerPorts, load: Workload, exchange: str, key: str) -> connections.Sender:
    body, mode = load.body(), 1 + load.persistent
    messages = [
        message(exchange, key, body, delivery_mode=mode, headers=table or None)
        for table in load.header_tables()
    ]
    return Sender(connect(ports, load), messages)


def receiver(ports: BrokerPorts, load: Workload, queue: str) -> connections.Receiver:
    return Receiver(connect(ports, load), [queue], load.prefetch)


class Sender(connections.Sender):
    def __init__(self, peer: Peer, messages: list[bytes]) -> None:
        peer.confirm()
        super().__init__(_socket_of(peer), messages)
        self._through = 0
        self._early: set[int] = set()

    def parse(self, data: memoryview) -> int:
        left = len(data) % _ACK.size
        for _, _, _, method, tag, multiple, _ in _ACK.iter_unpack(data[: len(data) - left]):
            assert method == _ACK_METHOD, f"the broker sent {bytes(data[:200])!r}"
            if multiple or tag == self._through + 1:
                self._through = max(self._through, tag)
            else:
                self._early.add(tag)
        if self._early:
            self._early = {tag for tag in self._early if tag > self._through}
            while self._through + 1 in self._early:
                self._through += 1
                self._early.remove(self._through)
        self.confirmed = self._through + len(self._early)
        return left


class Receiver(connections.Receiver):
    """All deliveries of a load have one size, so only the first is parsed.

    A wrong count shows: the broker refuses an unknown tag, and the run waits for every message.
    """

    def __init__(self, peer: Peer, queues: list[str], prefetch: int) -> None:
        peer.call(Basic.Qos(prefetch_count=prefetch))
        for number, queue in enumerate(queues):
            peer.send(Basic.Consume(queue=queue, consumer_tag=f"{number:04}", nowait=True))
        super().__init__(_socket_of(peer), prefetch)
        self._bytes = 0
        self._delivery_bytes = 0
        self._beginning = bytearray()

    def parse(self, data: memoryview) -> int:
        self._bytes += len(data)
        if not self._delivery_bytes:
            self._beginning += data
            self._delivery_bytes = _delivery_bytes(self._beginning)
        if self._delivery_bytes:
            self._beginning.clear()
            self.received = self._bytes // self._delivery_bytes
        return 0

    def acknowledgement(self, after: int) -> bytes:
        return _ACK.pack(1, 1, _ACK.size - 8, _ACK_METHOD, self.received, True, 0xCE)


def _socket_of(peer: Peer) -> socket.socket:
    peer._input.close()
    return peer.socket


def _delivery_bytes(data: bytearray) -> int:
    """Return the size of the first delivery with all its frames, or 0 until it has all arrived."""
    at, missing = 0, -1
    while missing:
        size = int.from_bytes(data[at + 3 : at + 7])
        if at + size + 8 > len(data):
            return 0
        if data[at] == CONTENT:
            missing = int.from_bytes(data[at + 11 : at + 19])
        elif data[at] == BODY:
            missing -= size
        else:
            assert int.from_bytes(data[7:11]) == Basic.Deliver.INDEX, bytes(data[:200])
        at += size + 8
    return at
