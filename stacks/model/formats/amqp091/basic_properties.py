# parleymq: compiled
"""The properties of AMQP 0-9-1's basic class: 16 flags, then the fields that they announce."""

from __future__ import annotations

from typing import Any, Final

from librt.strings import BytesWriter, write_u16_be

from parleymq.stacks.model.errors import ProtocolError

from .field_tables import FieldNames, FieldReader, pack_entries, write_long_bytes

# The fields in wire order. The flag of each is `FIRST_FLAG >> index`.
CONTENT_TYPE: Final = 0
CONTENT_ENCODING: Final = 1
HEADERS: Final = 2
DELIVERY_MODE: Final = 3
PRIORITY: Final = 4
CORRELATION_ID: Final = 5
REPLY_TO: Final = 6
EXPIRATION: Final = 7
MESSAGE_ID: Final = 8
TIMESTAMP: Final = 9
TYPE: Final = 10
USER_ID: Final = 11
APP_ID: Final = 12
CLUSTER_ID: Final = 13
FIELD_COUNT: Final = 14

FIRST_FLAG: Final = 0x8000
PERSISTENT: Final = 2


def skip_field(reader: FieldReader, index: int) -> None:
    if index == HEADERS:
        reader.skip(reader.long())
    elif index in (DELIVERY_MODE, PRIORITY):
        reader.skip(1)
    elif index == TIMESTAMP:
        reader.skip(8)
    else:
        reader.skip(reader.octet())


def split_fields(properties: bytes) -> list[bytes]:
    """Return the encoded bytes of each field, which are empty for an absent one."""
    reader = FieldReader(properties, 0, len(properties))
    flags = reader.short()
    fields = []
    for index in range(FIELD_COUNT):
        start = reader.position
        if flags & (FIRST_FLAG >> index):
            skip_field(reader, index)
        fields.append(properties[start : reader.position])
    if reader.position != len(properties):
        raise ProtocolError("bytes are left over after the content properties")
    return fields


def join_fields(fields: list[bytes]) -> bytes:
    flags = 0
    for index, field in enumerate(fields):
        if field:
            flags |= FIRST_FLAG >> index
    out = BytesWriter()
    write_u16_be(out, flags)
    for field in fields:
        out.write(field)
    return out.getvalue()


def with_field(properties: bytes, index: int, encoded: bytes) -> bytes:
    fields = split_fields(properties)
    fields[index] = encoded
    return join_fields(fields)


def with_headers(properties: bytes, added: dict[str, Any], removed: str | None = None) -> bytes:
    """Add and remove headers. The others keep their bytes, and so their exact types."""
    return _rewrite_headers(properties, {removed, *added}, pack_entries(added))


def without_headers(properties: bytes, names: set[Any]) -> bytes:
    return _rewrite_headers(properties, names, b"")


def pick_headers(properties: bytes, names: FieldNames) -> dict[str, Any]:
    """Decode only the named headers."""
    reader = FieldReader(properties, 0, len(properties))
    flags = reader.short()
    picked: dict[str, Any] = {}
    if flags & (FIRST_FLAG >> HEADERS):
        for index in range(HEADERS):
            if flags & (FIRST_FLAG >> index):
                skip_field(reader, index)
        start = reader.skip(reader.long())
        table = FieldReader(properties, start, reader.position)
        while (name := table.seek_entry(names)) is not None:
            picked[name] = table.value(1)
    return picked


def header_sizes(properties: bytes) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for name, entry in _entries(split_fields(properties)[HEADERS]):
        sizes[name] = sizes.get(name, 0) + len(entry)
    return sizes


def _entries(headers: bytes) -> list[tuple[str, bytes]]:
    return FieldReader(headers, 0, len(headers)).entries() if headers else []


def _rewrite_headers(properties: bytes, removed: set[Any], appended: bytes) -> bytes:
    fields = split_fields(properties)
    kept = [entry for name, entry in _entries(fields[HEADERS]) if name not in removed]
    out = BytesWriter()
    write_long_bytes(out, b"".join(kept) + appended)
    fields[HEADERS] = out.getvalue()
    return join_fields(fields)
