# parleymq: compiled
"""The transport for TCP, with or without TLS. It is the asyncio protocol of one socket."""

from __future__ import annotations

import asyncio
import contextlib
import os
import ssl
from collections.abc import Callable
from typing import Any, Final, cast

from .connection import Connection
from .transport import CONGESTED_BYTES, Transport

_READ_BYTES: Final = 256 * 1024


def protocol_for(connection: Connection) -> asyncio.Protocol:
    """Make the object that asyncio's `protocol_factory` must return for this connection."""
    # A compiled class cannot inherit from both Transport and asyncio.Protocol.
    return cast(asyncio.Protocol, TcpTransport(connection))


class TcpTransport(Transport):
    _stream: asyncio.Transport

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection
        self._tls: ssl.SSLObject | None = None

    def write(self, chunks: list[bytes | memoryview]) -> None:
        if len(chunks) == 1:
            self._stream.write(chunks[0])
        else:
            self._stream.writelines(chunks)

    def buffered_bytes(self) -> int:
        return self._stream.get_write_buffer_size()

    def limit_buffer(self, size: int) -> None:
        self._stream.set_write_buffer_limits(high=size, low=size // 2)

    def pause_reading(self) -> None:
        self._stream.pause_reading()

    def resume_reading(self) -> None:
        self._stream.resume_reading()

    def close(self) -> None:
        if self._tls is not None:
            # asyncio cannot close only the sending half of a TLS connection.
            self._stream.close()
            return
        # Closing with input unread would reset the connection, and lose the last output with it.
        self._stream.resume_reading()
        self._stream.write_eof()

    def abort(self) -> None:
        self._stream.abort()

    def is_closing(self) -> bool:
        return self._stream.is_closing()

    def addresses(self) -> tuple[Any, Any]:
        return self._stream.get_extra_info("sockname"), self._stream.get_extra_info("peername")

    # asyncio calls the methods from here on.

    def connection_made(self, stream: asyncio.Transport) -> None:
        self._stream = stream
        self._tls = stream.get_extra_info("ssl_object")
        if self._tls is not None:
            self.encrypted = True
            certificate = stream.get_extra_info("peercert") or {}
            names = [part for parts in certificate.get("subject", ()) for part in parts]
            self.certified_name = dict(names).get("commonName", "")
        self.limit_buffer(CONGESTED_BYTES)
        self._connection.opened(self)

    def data_received(self, data: bytes) -> None:
        self._connection.received(data)

    def eof_received(self) -> bool:
        return False

    def pause_writing(self) -> None:
        self._connection.peer_fell_behind()

    def resume_writing(self) -> None:
        self._connection.peer_caught_up()

    def connection_lost(self, error: Exception | None) -> None:
        unread = b"" if self._connection.closed else self._unread_input(error is not None)
        self._connection.disconnected(error, unread)

    def _unread_input(self, failed: bool) -> bytes:
        if self._tls is not None:
            # uvloop reads on while TLS is paused, and drops that input when the peer closes.
            return _read_all(self._tls.read)
        # When a write fails, asyncio closes the socket with whatever is still unread in it.
        socket = self._stream.get_extra_info("socket") if failed else None
        return b"" if socket is None else _read_all(lambda size: os.read(socket.fileno(), size))


def _read_all(read: Callable[[int], bytes]) -> bytes:
    pieces = []
    # A read raises once there is nothing left, unless the peer closed properly.
    with contextlib.suppress(OSError):
        while piece := read(_READ_BYTES):
            pieces.append(piece)
    return b"".join(pieces)
