"""Prepares a message of the stream protocol, so that AMQP 0-9-1 shows it as RabbitMQ does.

A stream's readers may have come with it from RabbitMQ, where a few values convert differently.
"""

import re
import uuid
from typing import Any, Final

from librt.strings import BytesWriter

from parleymq.stacks.model.formats.amqp10 import sections
from parleymq.stacks.model.formats.amqp10.format import AMQP10_FORMAT, set_field
from parleymq.stacks.model.formats.value_forms import text_or_bytes
from parleymq.stacks.model.message import AMQP10, Message

_MAY_DIFFER: Final = re.compile(rb"[\x98\xa0\xb0\xb1]")
"""These are the type codes of a UUID, of binaries and of a long string."""
_HEADERS: Final = {sections.MESSAGE_ID: "x-message-id", sections.CORRELATION_ID: "x-correlation-id"}
_FIELD_BYTES: Final = 255


def prepare_for_amqp091(message: Message) -> None:
    if message.format == AMQP10 and _MAY_DIFFER.search(message.properties):
        _prepare_identifiers(message)
        _prepare_properties(message)


def _prepare_identifiers(message: Message) -> None:
    fields = sections.read_section(message.properties, sections.PROPERTIES)
    for index, header in _HEADERS.items():
        value = None if fields is None else fields[index]
        if isinstance(value, uuid.UUID):
            set_field(message, sections.PROPERTIES, index, value.urn)
        elif _needs_header(value):
            set_field(message, sections.PROPERTIES, index, None)
            AMQP10_FORMAT.annotate(message, {header: value})


def _needs_header(identifier: Any) -> bool:
    if isinstance(identifier, str):
        return len(identifier.encode()) > _FIELD_BYTES
    return isinstance(identifier, bytes)


def _prepare_properties(message: Message) -> None:
    code = sections.APPLICATION_PROPERTIES
    found = sections.read_section(message.properties, code) or {}
    texts = {name: text_or_bytes(each) for name, each in found.items() if type(each) is bytes}
    if texts:
        out = BytesWriter()
        sections.write_map_section(out, code, found | texts)
        message.properties = sections.replace_section(message.properties, code, out.getvalue())
