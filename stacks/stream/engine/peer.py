# parleymq: compiled
"""Writes to the client of an open connection."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Final

from librt.strings import BytesWriter, write_u32_be

from parleymq.stacks.model.errors import ConnectionForced, NotFound, ParleyError
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.ports.wire import Wire

from .codec import encode
from .codes import code_of

_CONFIRM: Final = 3 << 16 | 1
_CONFIRM_HEAD_BYTES: Final = 9
_MAX_REASON_CHARACTERS: Final = 1000


def write(wire: Wire, frame: bytes) -> None:
    wire.out.add(frame)
    wire.wrote()


class Peer:
    """All but deliveries are sent in order, once what the client did before them is on disk."""

    def __init__(self, wire: Wire, client: Client, frame_max: int) -> None:
        self.wire: Final = wire
        self.client: Final = client
        self.frame_max: Final = frame_max
        self.deliver_version = 1
        self.is_open = True

    def send(self, name: str, fields: dict[str, Any]) -> None:
        self.send_frame(encode(name, fields))

    def send_frame(self, frame: bytes) -> None:
        self.client.when_safe(functools.partial(self._write, frame))

    def confirm(self, publisher: int, ids: bytes) -> None:
        """Confirm messages by their publishing ids, which are eight bytes each."""
        frame = BytesWriter()
        write_u32_be(frame, _CONFIRM_HEAD_BYTES + len(ids))
        write_u32_be(frame, _CONFIRM)
        frame.append(publisher)
        write_u32_be(frame, len(ids) // 8)
        self.send_frame(frame.getvalue() + ids)

    def then(self, callback: Callable[[], None]) -> None:
        """Call back once all that was sent so far has been written."""
        self.client.when_safe(callback)

    def close_with(self, error: ParleyError) -> None:
        """Ask the client to close, after the confirms that it is owed, so it resends no more.

        The wire ends the connection if the client does not.
        """
        reason = str(error)[:_MAX_REASON_CHARACTERS]
        self.send("close", {"correlation": 1, "code": code_of(error), "reason": reason})
        self.then(self._stop_writing)
        self.wire.closing(str(error))
        if isinstance(error, ConnectionForced):
            # rstream never answers, and begins to recover only once the socket is closed.
            self.then(self.wire.close)

    def refusal(self, what: str, error: ParleyError) -> int:
        """Return the error's code. A response has no room for the reason, so that is logged."""
        if not isinstance(error, NotFound):
            self.wire.note(f"{what} was refused: {error}")
        return int(code_of(error))

    def _stop_writing(self) -> None:
        self.is_open = False

    def _write(self, frame: bytes) -> None:
        if self.is_open:
            write(self.wire, frame)
