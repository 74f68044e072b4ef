"""These non-blocking connections send messages or count them. Each protocol subclasses them."""

import socket
import ssl
from typing import Final

_WOULD_BLOCK: Final = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_BUFFER: Final = memoryview(bytearray(2**20))


class NonBlockingConnection:
    """This class buffers what a socket could not yet send, and what could not yet be parsed."""

    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        self.unsent: bytes | memoryview = b""
        self._is_encrypted = isinstance(connected, ssl.SSLSocket)
        self._rest = b""
        connected.setblocking(False)

    def parse(self, data: memoryview) -> int:
        """Parse what was read, and return how many bytes at its end must be passed in again."""
        raise NotImplementedError

    def read(self) -> None:
        while True:
            held = len(self._rest)
            _BUFFER[:held] = self._rest
            try:
                end = held + self.socket.recv_into(_BUFFER[held:])
            except _WOULD_BLOCK:
                return
            assert end > held, "the broker hung up"
            left = self.parse(_BUFFER[:end])
            self._rest = bytes(_BUFFER[end - left : end]) if left else b""
            # A TLS socket returns one record for each call, and may have buffered more, which
            # polling would not report. So it is read until it would block.
            if not self._is_encrypted:
                return

    def write(self, data: bytes | memoryview = b"") -> None:
        if data:
            self.unsent = bytes(self.unsent) + data if self.unsent else data
        try:
            sent = self.socket.send(self.unsent)
        except _WOULD_BLOCK:
            return
        self.unsent = memoryview(self.unsent)[sent:] if sent < len(self.unsent) else b""


class Sender(NonBlockingConnection):
    """A sender cycles through a ring of encoded messages, which all have the same size."""

    def __init__(self, connected: socket.socket, messages: list[bytes]) -> None:
        super().__init__(connected)
        self.sent = 0
        self.confirmed = 0
        self.ring = bytearray().join(messages)
        self.stride = len(messages[0])
        self._view = memoryview(self.ring)
        self._count = len(messages)

    def ready(self, first: int, count: int) -> int:
        """Prepare up to `count` messages from index `first` of the ring. Return how many may go."""
        return count

    def send_up_to(self, total: int) -> None:
        while self.sent < total and not self.unsent:
            first = self.sent % self._count
            count = self.ready(first, min(total - self.sent, self._count - first))
            if count <= 0:
                return
            self.sent += count
            self.write(self._view[first * self.stride : (first + count) * self.stride])


class Receiver(NonBlockingConnection):
    """A receiver counts deliveries, and acknowledges them in batches."""

    def __init__(self, connected: socket.socket, prefetch: int) -> None:
        super().__init__(connected)
        self.received = 0
        self.prefetch = prefetch
        self._acknowledged = 0

    def acknowledgement(self, after: int) -> bytes:
        """Return the frames that acknowledge every delivery but the first `after`."""
        raise NotImplementedError

    def acknowledge(self, at_once: bool = False) -> None:
        """Acknowledge once a tenth of the prefetch is waiting or, with `at_once`, whatever is."""
        waiting = self.received - self._acknowledged
        if waiting and (at_once or 10 * waiting >= self.prefetch):
            self.write(self.acknowledgement(self._acknowledged))
            self._acknowledged = self.received
