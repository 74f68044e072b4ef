"""Structured values as msgpack, with extensions for what msgpack lacks.

These bytes are stored and sent between releases, so an extension's code never changes.
"""

import datetime
import decimal
import uuid
from typing import Any, Final

import msgpack

from parleymq.negotiation.unpacking import TRUSTED_ITEMS, unpack_untrusted

_DECIMAL: Final = 1
_UUID: Final = 2
_BIG_INTEGER: Final = 3


def pack_value(value: object) -> bytes:
    """Pack a value. Raise TypeError or ValueError for one that a message cannot carry."""
    packed: bytes = msgpack.packb(value, default=_to_extension, datetime=True)
    return packed


def unpack_value(data: bytes, max_items: int | None = None) -> Any:
    """Unpack a value. Raise ValueError unless the bytes are exactly one value."""
    if max_items is not None and len(data) > max_items:
        return _unpack_untrusted(data, max_items)
    try:
        return msgpack.unpackb(
            data, ext_hook=_from_extension, timestamp=3, max_array_len=TRUSTED_ITEMS
        )
    except (ValueError, ArithmeticError):
        # The fast path also refuses long arrays and keys that are not text, which are valid.
        return _unpack_untrusted(data, max_items)


def _unpack_untrusted(data: bytes, max_items: int | None) -> Any:
    try:
        return unpack_untrusted(data, max_items, ext_hook=_from_extension, timestamp=3)
    except ValueError as error:
        raise ValueError(f"not a valid value: {error}") from error


def _to_extension(value: object) -> msgpack.ExtType | msgpack.Timestamp:
    if isinstance(value, decimal.Decimal):
        return msgpack.ExtType(_DECIMAL, str(value).encode())
    if isinstance(value, uuid.UUID):
        return msgpack.ExtType(_UUID, value.bytes)
    if isinstance(value, int):
        size = value.bit_length() // 8 + 1
        return msgpack.ExtType(_BIG_INTEGER, value.to_bytes(size, "big", signed=True))
    if isinstance(value, datetime.datetime):
        if value.tzinfo is not None:
            # msgpack itself takes no subclass, such as pendulum's or pandas'.
            return msgpack.Timestamp.from_datetime(value)
        raise TypeError("a message cannot carry a datetime that has no time zone")
    raise TypeError(f"a message cannot carry a value of type {type(value).__name__}")


def _from_extension(code: int, data: bytes) -> object:
    if code == _DECIMAL:
        return decimal.Decimal(data.decode())
    if code == _UUID:
        return uuid.UUID(bytes=data)
    if code == _BIG_INTEGER:
        return int.from_bytes(data, "big", signed=True)
    return msgpack.ExtType(code, data)
