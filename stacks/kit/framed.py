# parleymq: compiled
"""The base class of both ends of every native family. It cuts and dispatches frames."""

from __future__ import annotations

from typing import Any, Final

from librt.strings import read_u32_be
from mypy_extensions import mypyc_attr

from parleymq.stacks.model.errors import LimitExceeded, ParleyError, ProtocolError
from parleymq.stacks.model.ports.wire import Endpoint, Wire

from .codec import LENGTH_BYTES, Codec, Decoded
from .message_codec import Batch
from .table import TableStack

MAX_LOGIN_FRAME_BYTES: Final = 16 * 1024
_LARGE_FRAME_BYTES: Final = 96 * 1024
FRAME_SLACK_BYTES: Final = 1024 * 1024
"""How many bytes a frame may hold besides its largest message."""


@mypyc_attr(allow_interpreted_subclasses=True)
class FramedEndpoint(Endpoint):
    """An end of a table's protocol. `dialled` is true for the one that sent the hello."""

    def __init__(self, wire: Wire, stack: TableStack, dialled: bool) -> None:
        super().__init__(wire)
        self.stack = stack
        self.codec = Codec(stack.table)
        self.max_frame_bytes = MAX_LOGIN_FRAME_BYTES
        self._dialled = dialled
        self._before_body = b""
        """A large frame up to its last body. That body is gathered apart, to be copied once."""
        self._body_bytes = 0

    def handle(self, frame: Decoded) -> None:
        """Act on one frame. A `ParleyError` ends the connection through `fail`."""
        raise NotImplementedError

    def send(self, name: str, fields: dict[str, Any], batch: Batch | None = None) -> None:
        """Write the frame of this name. A field that is left out is sent empty."""
        self.codec.encode(self.wire.out, name, fields, batch)
        self.wire.wrote()

    def parse(self, data: bytes, position: int) -> int:
        try:
            return self._parse_frames(data, position)
        except ParleyError as error:
            self.suspended = True
            self.fail(error)
            return len(data)

    def _parse_frames(self, data: bytes, position: int) -> int:
        now_ms = self.wire.now_ms()
        if self._body_bytes:
            end = position + self._body_bytes
            if end > len(data):
                return position
            before, self._before_body, self._body_bytes = self._before_body, b"", 0
            body = data if end - position == len(data) else data[position:end]
            position = end
            self._dispatch(self.codec.decode(before, 0, len(before), now_ms, body))
        self.needed = LENGTH_BYTES
        while not self.suspended and len(data) - position >= LENGTH_BYTES:
            size: int = read_u32_be(data, position)
            if size > self.max_frame_bytes:
                raise LimitExceeded(
                    f"a frame of {size} bytes is over the limit of {self.max_frame_bytes}"
                )
            end = position + LENGTH_BYTES + size
            if end > len(data):
                return self._await_rest(data, position, end)
            decoded = self.codec.decode(data, position + LENGTH_BYTES, end, now_ms)
            position = end
            self._dispatch(decoded)
        return position

    def _await_rest(self, data: bytes, position: int, end: int) -> int:
        start = position + LENGTH_BYTES
        body_at = (
            self.codec.last_body_at(data, start, end) if end - start > _LARGE_FRAME_BYTES else 0
        )
        if not body_at:
            self.needed = end - position
            return position
        self._before_body = data[start:body_at]
        self.needed = self._body_bytes = end - body_at
        return body_at

    def _dispatch(self, decoded: Decoded) -> None:
        if not (decoded.frame.goes_down if self._dialled else decoded.frame.goes_up):
            raise ProtocolError(f"{decoded.name} goes in the other direction")
        self.handle(decoded)
