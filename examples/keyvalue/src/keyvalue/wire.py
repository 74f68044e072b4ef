"""Gives a blocking socket to the kit, which does no I/O itself."""

import socket
from collections.abc import Callable
from typing import TypeVar

from parleymq.negotiation import Registry
from parleymq.plugin import Wire

T = TypeVar("T")

MAX_FRAME_BYTES = 2**20


def installed() -> Registry:
    registry = Registry()
    registry.scan("keyvalue")
    return registry


class SocketWire(Wire):
    def __init__(self, connection: socket.socket) -> None:
        super().__init__("", True)
        self.socket = connection

    def read(self) -> bytes:
        if not (data := self.socket.recv(2**16)):
            raise ConnectionError("the other side has closed the connection")
        return data

    def read_handshake(self, decode: Callable[[bytes], T | None]) -> T:
        """Read until `decode` finds a whole hello or answer, and return what it gives."""
        data = self.read()
        while (decoded := decode(data)) is None:
            data += self.read()
        return decoded

    def now_ms(self) -> int:
        """The kit needs the time only for message expiry, which this protocol lacks."""
        return 0

    def wrote(self) -> None:
        self.socket.sendall(b"".join(self.out.take()))

    def close(self, problem: str = "") -> None:
        raise ConnectionError(problem)
