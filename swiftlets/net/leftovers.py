"""Reads what a peer had sent before its connection ended, and the transport would discard.

uvloop's TLS layer reads on while it is paused, and drops its buffer when the peer closes. A plain
transport that fails to write closes its socket, with whatever is unread in it.
"""

import contextlib
import os
import ssl
from typing import Any, Final

_PIECE_BYTES: Final = 256 * 1024


def read_leftovers(transport: Any, tls: ssl.SSLObject | None, failed: bool) -> bytes:
    """Call it from `connection_lost`, while the transport still has its socket."""
    pieces = []
    # Both kinds of read raise once there is nothing left, unless the peer closed properly.
    with contextlib.suppress(OSError):
        if tls is not None:
            while piece := tls.read(_PIECE_BYTES):
                pieces.append(piece)
        elif failed and (socket := transport.get_extra_info("socket")) is not None:
            while piece := os.read(socket.fileno(), _PIECE_BYTES):
                pieces.append(piece)
    return b"".join(pieces)
