"""Sends a frame whose `data` is large, without the copies that packing it would make."""

from typing import Any, Final

import msgpack

from parleymq.stacks.kit.codec import LENGTH_BYTES
from parleymq.stacks.kit.framed import FramedEndpoint
from parleymq.stacks.kit.table import PayloadEncoding
from parleymq.stacks.model.buffers import Outbox

BULK_BYTES: Final = 1 << 16
"""From this size on, msgpack prefixes bytes with `_BIN_32` and their length."""
_BIN_32: Final = b"\xc6"
_PLACEHOLDER: Final = b"the data goes here"


def send_bulk(end: FramedEndpoint, name: str, fields: dict[str, Any], data: Outbox) -> None:
    """Send the same bytes as `end.send` would. The fields besides `data` must be numbers."""
    size = data.size()
    if size < BULK_BYTES or end.stack.table.payload_encoding is PayloadEncoding.OPAQUE:
        end.send(name, fields | {"data": b"".join(data.take())})
        return
    frame, out = Outbox(), end.wire.out
    end.codec.encode(frame, name, fields | {"data": _PLACEHOLDER})
    before, after = b"".join(frame.take())[LENGTH_BYTES:].split(msgpack.packb(_PLACEHOLDER))
    before += _BIN_32 + size.to_bytes(4)
    out.add((len(before) + size + len(after)).to_bytes(LENGTH_BYTES) + before)
    out.absorb(data)
    out.add(after)
    end.wire.wrote()
