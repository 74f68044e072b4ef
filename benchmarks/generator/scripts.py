"""These conversations are encoded in advance, so that playing them costs the client little."""

import socket
from typing import Final

from pika.spec import Channel, Connection

from testbed.amqp091 import HEADER, method_frame

Script = list[tuple[bytes, bytes]]
"""A script is a list of requests, each with bytes that its answer must contain."""


def call(method: object, answer: type, channel: int = 1) -> tuple[bytes, bytes]:
    return method_frame(method, channel), answer.INDEX.to_bytes(4)


GUEST: Final = b"\0guest\0guest"
LOG_IN: Final[Script] = [
    (HEADER, Connection.Start.INDEX.to_bytes(4)),
    call(Connection.StartOk({}, "PLAIN", GUEST), Connection.Tune, 0),
]
OPEN: Final[Script] = [
    (method_frame(Connection.TuneOk(2047, 131072, 0), 0), b""),
    call(Connection.Open("/"), Connection.OpenOk, 0),
    call(Channel.Open(), Channel.OpenOk),
]


def play(connection: socket.socket, script: Script) -> None:
    for request, wanted in script:
        connection.sendall(request)
        read_until(connection, wanted)


def read_until(connection: socket.socket, wanted: bytes) -> None:
    tail = b""
    while wanted not in tail:
        data = connection.recv(65536)
        assert data, f"the broker hung up after {tail[-200:]!r}"
        tail = tail[-len(wanted) :] + data
