# parleymq: compiled
"""The body and footer of an AMQP 1.0 message, to and from the neutral view."""

from __future__ import annotations

from typing import Any, Final

from librt.strings import BytesWriter

from parleymq.stacks.model.errors import ProtocolError
from parleymq.stacks.model.formats.value_forms import text_or_bytes, typed
from parleymq.stacks.model.formats.view import (
    BINARY_VALUE,
    DATA,
    SEQUENCES,
    TEXT,
    USUAL,
    VALUE,
    View,
)
from parleymq.stacks.model.message import Message

from . import codes, sections
from .writer import write_descriptor, write_value

ENCODED_TYPE: Final = "application/x-amqp-1.0-sections"


def read_body(message: Message, view: View) -> None:
    properties = message.properties
    start = sections.find_section(properties, sections.DATA)
    view.body = message.body
    if start == len(properties):
        _read_encoded(message.body, view)
    elif properties[-1] | codes.WIDE == codes.STRING32:
        view.body = text_or_bytes(message.body)
        view.bare = isinstance(view.body, str)
        view.kind = TEXT if view.bare else DATA
    else:
        view.bare = True
        if sections.section_code(properties, start, len(properties)) == sections.VALUE:
            view.section = BINARY_VALUE


def write_body(view: View, properties: BytesWriter) -> bytes:
    """Return the body's bytes. For a bare body, append its section's start to the properties."""
    sizes = view.section_sizes
    code = sections.DATA if view.kind == DATA and view.section == USUAL else sections.VALUE
    is_string = view.kind == TEXT and type(view.body) is str
    if (is_string or view.kind == DATA) and sizes is None and not view.footer:
        body: bytes = view.body.encode() if is_string else view.body
        wide = codes.STRING32 if is_string else codes.BINARY32
        write_descriptor(properties, code)
        properties.append(wide if len(body) > 255 else wide - codes.WIDE)
        return body
    out = BytesWriter()
    for part in _parts(typed(view.body), sizes):
        write_descriptor(out, sections.SEQUENCE if view.section == SEQUENCES else code)
        write_value(out, part)
    sections.write_map_section(out, sections.FOOTER, view.footer)
    return out.getvalue()


def _parts(body: Any, sizes: list[int] | None) -> list[Any]:
    if sizes is None:
        return [body]
    parts = []
    start = 0
    for size in sizes:
        parts.append(body[start : start + size])
        start += size
    return parts


def _read_encoded(body: bytes, view: View) -> None:
    try:
        found = sections.read_sections(body)
    except ProtocolError:
        # The router never looks into a body on its way in, so it may be malformed.
        view.content_type = ENCODED_TYPE
        return
    view.footer = found.get(sections.FOOTER)
    if sections.VALUE in found:
        view.body = value = found[sections.VALUE]
        if type(value) is bytes:
            view.section = BINARY_VALUE
        else:
            view.kind = TEXT if isinstance(value, str) else VALUE
        return
    parts = found.get(sections.SEQUENCE)
    if parts is None:
        parts = found.get(sections.DATA, [])
        view.body = b"".join(parts)
    else:
        view.kind = VALUE
        view.section = SEQUENCES
        view.body = [item for part in parts for item in part]
    view.section_sizes = None if len(parts) == 1 else [len(part) for part in parts]
