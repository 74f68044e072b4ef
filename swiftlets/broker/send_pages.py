# parleymq: compiled
"""Packs a transaction's sends into bytes, which take less memory and can be written to disk."""

from __future__ import annotations

from typing import Any, Final

import msgpack

from parleymq.stacks.model.message import NOWHERE, Message, unpack_address
from parleymq.stacks.model.ports.publishing import Target
from parleymq.stacks.model.ports.sends import Send

_SEPARATE_BODY_BYTES: Final = 64 * 1024
_TEXT_ERRORS: Final = "surrogatepass"


class Page:
    """Its bytes are the packed sends, and then the last one's body if that is large."""

    def __init__(self, sends: list[Send], targets: dict[Target, int]) -> None:
        """A target that is not yet among the `targets` is given the next number."""
        last = sends[-1].message.body
        body = last if len(last) >= _SEPARATE_BODY_BYTES else b""
        rows = [_row(send, targets.setdefault(send.target, len(targets))) for send in sends]
        if body:
            rows[-1][0] = b""
        packed: bytes = msgpack.packb(rows, unicode_errors=_TEXT_ERRORS)
        self.packed_bytes: Final = len(packed)
        self.body_bytes: Final = len(body)
        self.chunks: list[bytes] = [packed, body]
        """These are empty while the page is in a file."""
        self.file = 0
        self.offset = 0

    def size(self) -> int:
        return self.packed_bytes + self.body_bytes


def unpack_sends(packed: bytes, last_body: bytes, targets: list[Target]) -> list[Send]:
    sends: list[Send] = []
    address = NOWHERE
    for unpacked in msgpack.unpackb(packed, unicode_errors=_TEXT_ERRORS):
        row: list[Any] = unpacked
        if row[1] != address.packed:
            address = unpack_address(row[1])
        message = Message(row[2], row[3], row[0], address)
        message.durable, message.priority, message.extra = row[4], row[5], row[6]
        message.expires_at_ms, message.deliver_at_ms, message.stepped_ms = row[7], row[8], row[9]
        message.deliveries, message.may_repeat = row[10], row[11]
        sends.append(Send(targets[row[12]], message, row[13], row[14]))
    if last_body:
        sends[-1].message.body = last_body
    return sends


def _row(send: Send, target: int) -> list[Any]:
    message = send.message
    return [
        message.body,
        message.address.packed,
        message.format,
        message.properties,
        message.durable,
        message.priority,
        message.extra,
        message.expires_at_ms,
        message.deliver_at_ms,
        message.stepped_ms,
        message.deliveries,
        message.may_repeat,
        target,
        send.keys,
        send.mandatory,
    ]
