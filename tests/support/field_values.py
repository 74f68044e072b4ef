"""Values of AMQP 0-9-1 tables in the types that pika does not write."""

import decimal
import struct
from typing import Any, NamedTuple

import pika.data
import pytest

_LAYOUTS = {"b": ">b", "B": ">B", "s": ">h", "u": ">H", "i": ">I", "l": ">q", "f": ">f", "d": ">d"}


class Field(NamedTuple):
    code: str
    value: Any


SCALARS = (
    *("pdf", b"pdf", "1", "", b"\xff", "é", "é".encode(), None, True, False, 0, 1, 2),
    *(Field(code, 1) for code in _LAYOUTS),
    *(Field(code, number) for code in "fd" for number in (0.0, -0.0, 0.1, 0.5)),
    *(Field("D", decimal.Decimal(text)) for text in ("1", "1.0", "0.5")),
)


def _encoded(field):
    if field.code != "D":
        return field.code.encode() + struct.pack(_LAYOUTS[field.code], field.value)
    scale = -field.value.as_tuple().exponent
    return struct.pack(">cBi", b"D", scale, int(field.value.scaleb(scale)))


@pytest.fixture
def tables_with_fields(monkeypatch):
    """Lets pika write a `Field` wherever a table has a value."""
    encode_value = pika.data._encode_value

    def encode(pieces, value, depth):
        if not isinstance(value, Field):
            return encode_value(pieces, value, depth)
        pieces.append(_encoded(value))
        return len(pieces[-1])

    monkeypatch.setattr(pika.data, "_encode_value", encode)
