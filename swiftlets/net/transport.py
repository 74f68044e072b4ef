# parleymq: compiled
"""The interface between a connection and whatever carries its bytes."""

from __future__ import annotations

from typing import Any, Final

from mypy_extensions import mypyc_attr

CONGESTED_BYTES: Final = 1024 * 1024
"""A connection is congested once this much output waits to be sent."""


@mypyc_attr(allow_interpreted_subclasses=True)
class Transport:
    """Carries the bytes of one connection, in order: over TCP, TLS, WebSocket or the relay.

    A transport reports to its `Connection` from the event loop, never from within a turn. It calls
    `opened` first, `received` for each read, and `disconnected` last. One that buffers output also
    calls `peer_fell_behind` at `CONGESTED_BYTES`, and `peer_caught_up` when it has room again.

    This base class carries nothing. A connection has it before it opens and after it has ended.
    """

    def __init__(self) -> None:
        self.encrypted = False
        self.certified_name = ""
        """The common name in the peer's certificate, if it has a verified one."""

    def write(self, chunks: list[bytes | memoryview]) -> None:
        """Send the chunks, or buffer them. This never blocks."""

    def buffered_bytes(self) -> int:
        """How much of what was written is still in this process."""
        return 0

    def limit_buffer(self, size: int) -> None:
        """Call `peer_fell_behind` at this size from now on."""

    def pause_reading(self) -> None:
        """Stop reading, if the transport can. Calls do not nest."""

    def resume_reading(self) -> None:
        """Read again."""

    def close(self) -> None:
        """End the connection after sending all that was written."""

    def abort(self) -> None:
        """End the connection at once, and drop the output that is buffered."""

    def is_closing(self) -> bool:
        """Whether it is too late to write."""
        return False

    def addresses(self) -> tuple[Any, Any]:
        """The socket addresses of this side and of the peer. Each is None if it is not known."""
        return None, None
