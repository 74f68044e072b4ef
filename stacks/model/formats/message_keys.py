# parleymq: compiled
"""Reads a message's group and its key for duplicate detection, without decoding the rest.

A key is the value's text as UTF-8, so that it is the same in every format. Empty means none.
"""

from __future__ import annotations

from typing import Any, Final

from librt.strings import read_u16_be

from parleymq.stacks.model.message import AMQP091, AMQP10, Message

from .amqp091 import basic_properties as basic
from .amqp091.field_tables import FieldNames, FieldReader
from .amqp10 import codes, sections
from .amqp10.cursor import ValueCursor
from .amqp10.types import Decoder
from .conversion import describe
from .value_forms import as_text, plain

_LONG_STRING: Final = 83


class _Name:
    def __init__(self, text: str) -> None:
        self.text: Final = text
        self.encoded: Final = text.encode()
        self.in_table: Final = FieldNames([text])


_GROUP: Final = _Name("x-group-id")
_JMS_GROUP: Final = _Name("JMSXGroupID")
_DEDUPLICATION: Final = _Name("x-deduplication-header")


def group_of(message: Message) -> bytes:
    key = _header(message, _GROUP)
    if not len(key) and message.format == AMQP10:
        key = _amqp10_field(message.properties, sections.GROUP_ID)
    return key if len(key) else _header(message, _JMS_GROUP)


def deduplication_key_of(message: Message) -> bytes:
    key = _header(message, _DEDUPLICATION)
    if len(key):
        return key
    if message.format == AMQP091:
        reader = _amqp091_field(message.properties, basic.MESSAGE_ID)
        return b"" if reader is None else reader.short_bytes()
    if message.format == AMQP10:
        return _amqp10_field(message.properties, sections.MESSAGE_ID)
    return _as_key(describe(message).message_id)


def _header(message: Message, name: _Name) -> bytes:
    if message.format != AMQP091:
        if message.properties.find(name.encoded) < 0:
            return b""
        return _as_key((describe(message).properties or {}).get(name.text))
    reader = _amqp091_field(message.properties, basic.HEADERS)
    if reader is None:
        return b""
    size = reader.long()
    reader.end = reader.position + size
    if reader.seek_entry(name.in_table) is None:
        return b""
    if reader.data[reader.position] != _LONG_STRING:
        return _as_key(reader.value(1))
    reader.skip(1)
    return reader.long_bytes()


def _amqp091_field(properties: bytes, wanted: int) -> FieldReader | None:
    flags: int = read_u16_be(properties, 0)
    if not flags & (basic.FIRST_FLAG >> wanted):
        return None
    reader = FieldReader(properties, 2, len(properties))
    for index in range(wanted):
        if flags & (basic.FIRST_FLAG >> index):
            basic.skip_field(reader, index)
    return reader


def _amqp10_field(properties: bytes, wanted: int) -> bytes:
    start, end = sections.find_section(properties, sections.PROPERTIES), len(properties)
    cursor = ValueCursor(properties, start, end)
    if start == end or cursor.descriptor() != sections.PROPERTIES:
        return b""
    if cursor.enter_list() <= wanted:
        return b""
    for _ in range(wanted):
        cursor.skip()
    field = cursor.encoded()
    if len(field) and field[0] == codes.STRING8:
        return field[2:]
    return _as_key(plain(Decoder(field, 0, len(field)).value())) if len(field) else b""


def _as_key(value: Any) -> bytes:
    if value is None:
        return b""
    return value if isinstance(value, bytes) else as_text(value).encode()
