# parleymq: compiled
"""The numbers of AMQP 1.0's type system (part 1, section 1.6) and its standard descriptors."""

from __future__ import annotations

from typing import Final

DESCRIBED: Final = 0x00
NULL: Final = 0x40
TRUE: Final = 0x41
FALSE: Final = 0x42
UINT0: Final = 0x43
ULONG0: Final = 0x44
LIST0: Final = 0x45
UBYTE: Final = 0x50
BYTE: Final = 0x51
SMALL_UINT: Final = 0x52
SMALL_ULONG: Final = 0x53
SMALL_INT: Final = 0x54
SMALL_LONG: Final = 0x55
BOOLEAN: Final = 0x56
USHORT: Final = 0x60
SHORT: Final = 0x61
UINT: Final = 0x70
INT: Final = 0x71
FLOAT: Final = 0x72
CHAR: Final = 0x73
DECIMAL32: Final = 0x74
ULONG: Final = 0x80
LONG: Final = 0x81
DOUBLE: Final = 0x82
TIMESTAMP: Final = 0x83
DECIMAL64: Final = 0x84
DECIMAL128: Final = 0x94
UUID: Final = 0x98
BINARY8: Final = 0xA0
STRING8: Final = 0xA1
SYMBOL8: Final = 0xA3
BINARY32: Final = 0xB0
STRING32: Final = 0xB1
SYMBOL32: Final = 0xB3
LIST8: Final = 0xC0
MAP8: Final = 0xC1
LIST32: Final = 0xD0
MAP32: Final = 0xD1
ARRAY8: Final = 0xE0
ARRAY32: Final = 0xF0

WIDE: Final = 0x10
"""This bit turns a code with a one-byte size into the code with a four-byte size."""

UNKNOWN: Final = -1
MAX_UINT: Final = 0xFFFFFFFF


def fixed_size(code: int) -> int:
    """Return how many bytes follow a fixed-width code, which is any code below `BINARY8`."""
    return (1 << ((code >> 4) - 4)) >> 1


def is_signed(code: int) -> bool:
    return code in (LONG, INT, SHORT, BYTE)


def _numbered(first: int, names: str) -> dict[str, int]:
    return {f"amqp:{name}": first + index for index, name in enumerate(names.split())}


def _lists(first: int, names: str) -> dict[str, int]:
    return {f"{name}:list": code for name, code in _numbered(first, names).items()}


_DESCRIPTORS: Final[dict[str, int]] = {
    **_lists(0x10, "open begin attach flow transfer disposition detach end close"),
    **_lists(0x1D, "error"),
    **_lists(0x23, "received accepted rejected released modified source target"),
    **_lists(0x2B, "delete-on-close delete-on-no-links delete-on-no-messages"),
    **_lists(0x2E, "delete-on-no-links-or-messages"),
    **_lists(0x30, "coordinator declare discharge declared transactional-state"),
    **_lists(0x40, "sasl-mechanisms sasl-init sasl-challenge sasl-response sasl-outcome"),
    **_numbered(0x70, "header:list delivery-annotations:map message-annotations:map"),
    **_numbered(0x73, "properties:list application-properties:map data:binary"),
    **_numbered(0x76, "amqp-sequence:list amqp-value:* footer:map"),
}


def code_of_symbol(symbol: str) -> int:
    return _DESCRIPTORS.get(symbol, UNKNOWN)
