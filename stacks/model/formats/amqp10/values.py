"""The AMQP 1.0 types that Python lacks. A plain `int` is a long, and a plain `float` a double.

Each scalar is a subclass of the nearest built-in type, and compares equal to it.
"""

import uuid
from collections.abc import Iterator
from typing import Any, Final

import attrs

from . import codes

HASHABLE: Final = (str, int, bytes, float, type(None))
"""A map is read as a dict if its keys have these types.

UUIDs are left out because a peer can choose their hashes.
"""


class Symbol(str):
    __slots__ = ()


class Char(str):
    __slots__ = ()


class UByte(int):
    __slots__ = ()


class UShort(int):
    __slots__ = ()


class UInt(int):
    __slots__ = ()


class ULong(int):
    __slots__ = ()


class Byte(int):
    __slots__ = ()


class Short(int):
    __slots__ = ()


class Int(int):
    __slots__ = ()


class Timestamp(int):
    """Milliseconds since 1970, over a wider range than `datetime` has."""

    __slots__ = ()


class Float(float):
    """A float that is 32 bits wide."""

    __slots__ = ()


class Decimal32(bytes):
    """IEEE 754 decimals are kept as their bytes."""

    __slots__ = ()


class Decimal64(bytes):
    __slots__ = ()


class Decimal128(bytes):
    __slots__ = ()


@attrs.frozen
class Described:
    descriptor: Any
    value: Any


@attrs.frozen
class Array:
    """An array holds values of one type. `kind` is the Python type of its items."""

    kind: type
    items: list[Any]
    descriptors: tuple[Any, ...] = ()
    """The descriptors that every item shares, outermost first."""

    def __iter__(self) -> Iterator[Any]:
        return iter(self.items)


@attrs.frozen
class Pairs:
    """A map that no dict can hold: a key is not a plain scalar, or equals another in Python."""

    items: list[tuple[Any, Any]]


KINDS: Final[dict[type, tuple[int, ...]]] = {
    type(None): (codes.NULL,),
    bool: (codes.TRUE, codes.FALSE, codes.BOOLEAN),
    UByte: (codes.UBYTE,),
    UShort: (codes.USHORT,),
    UInt: (codes.UINT0, codes.SMALL_UINT, codes.UINT),
    ULong: (codes.ULONG0, codes.SMALL_ULONG, codes.ULONG),
    Byte: (codes.BYTE,),
    Short: (codes.SHORT,),
    Int: (codes.SMALL_INT, codes.INT),
    int: (codes.SMALL_LONG, codes.LONG),
    Float: (codes.FLOAT,),
    float: (codes.DOUBLE,),
    Decimal32: (codes.DECIMAL32,),
    Decimal64: (codes.DECIMAL64,),
    Decimal128: (codes.DECIMAL128,),
    Char: (codes.CHAR,),
    Timestamp: (codes.TIMESTAMP,),
    uuid.UUID: (codes.UUID,),
    bytes: (codes.BINARY8, codes.BINARY32),
    str: (codes.STRING8, codes.STRING32),
    Symbol: (codes.SYMBOL8, codes.SYMBOL32),
    list: (codes.LIST0, codes.LIST8, codes.LIST32),
    dict: (codes.MAP8, codes.MAP32),
    Array: (codes.ARRAY8, codes.ARRAY32),
}
"""The codes of each type. The last code is the widest, and can hold any value of the type."""

COMPOUNDS: Final = frozenset({list, dict, Array, Pairs, Described})
