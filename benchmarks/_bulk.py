"""These helpers fill a router quickly, with AMQP 0-9-1 frames that are made from templates."""

import socket
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any, Final

from pika.spec import Basic, Exchange, Queue

from benchmarks.generator.scripts import LOG_IN, OPEN, read_until
from testbed.amqp091 import Peer, connect, method_frame
from testbed.bystander import cpu_seconds
from testbed.processes import RouterProcess

NUMBER: Final = "NNNNNNN"
"""This placeholder, in a name or a routing key, is replaced by each number in turn."""
_FRAMES_A_WRITE: Final = 2000
_TIMEOUT_SECONDS: Final = 300
_QUIET_SECONDS: Final = 0.2
_QUIET_SHARE: Final = 0.4
_SYNC: Final = Exchange.Declare(exchange="amq.direct", passive=True)
_SYNCED: Final = method_frame(Exchange.DeclareOk())
_OPENING: Final = b"".join(request for request, _ in OPEN)


def connect_for_long_jobs(router: RouterProcess, vhost: str = "/") -> Peer:
    peer: Peer = connect(router.port, vhost=vhost)
    peer.socket.settimeout(_TIMEOUT_SECONDS)
    return peer


def numbered(template: bytes, count: int) -> Iterable[bytes]:
    mark = NUMBER.encode()
    return (template.replace(mark, b"%07d" % number) for number in range(count))


def send_frames(peer: Peer, frames: Iterable[bytes]) -> None:
    """Send the frames in batches, and return once the router has read them all."""
    remaining = iter(frames)
    while batch := b"".join(islice(remaining, _FRAMES_A_WRITE)):
        peer.socket.sendall(batch)
    peer.sync()


def repeat(peer: Peer, count: int, *methods: Any) -> None:
    """Send the methods once for each number below `count`. They must ask for no answer."""
    send_frames(peer, numbered(b"".join(map(method_frame, methods)), count))


def declare(name: str = f"q{NUMBER}", **flags: Any) -> Queue.Declare:
    return Queue.Declare(queue=name, nowait=True, **{"durable": True} | flags)


def bind(exchange: str, queue: str = f"q{NUMBER}") -> Queue.Bind:
    return Queue.Bind(queue=queue, exchange=exchange, routing_key=f"k.{NUMBER}", nowait=True)


def consume(queue: str, **flags: Any) -> Basic.Consume:
    return Basic.Consume(queue=queue, nowait=True, **flags)


def open_connections(
    router: RouterProcess, count: int, then: Callable[[int], bytes] = lambda _: b""
) -> list[socket.socket]:
    """Return connections that have logged in, opened a channel, and sent `then(number)`."""
    sockets: list[socket.socket] = []
    while len(sockets) < count:
        numbers = range(len(sockets), min(count, len(sockets) + 100))
        wave = [socket.create_connection(("127.0.0.1", router.port), 60) for _ in numbers]
        for request, wanted in LOG_IN:
            for each in wave:
                each.sendall(request)
            for each in wave:
                read_until(each, wanted)
        for number, each in zip(numbers, wave, strict=True):
            each.sendall(_OPENING + then(number))
        synchronise(wave)
        sockets += wave
    return sockets


def synchronise(sockets: Sequence[socket.socket], before: bytes = b"") -> None:
    for each in sockets:
        each.sendall(before + method_frame(_SYNC))
    for each in sockets:
        read_until(each, _SYNCED)


def until_quiet(router: RouterProcess) -> None:
    """Wait until the router's CPU use shows that its background work has ended."""
    used = -1.0
    while (now := cpu_seconds(router.process.pid)) - used > _QUIET_SHARE * _QUIET_SECONDS:
        used = now
        time.sleep(_QUIET_SECONDS)
