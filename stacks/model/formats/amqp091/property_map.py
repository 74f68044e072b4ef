"""AMQP 0-9-1's content properties as a map by name, for tools and shovels."""

import re
from collections.abc import Mapping
from typing import Any, Final

from librt.strings import BytesWriter

from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.message import Message, moment_after, pack_name

from . import basic_properties as basic
from .field_tables import FieldReader, write_table

NAMES: Final = (
    *("content_type", "content_encoding", "headers", "delivery_mode", "priority"),
    *("correlation_id", "reply_to", "expiration", "message_id", "timestamp"),
    *("type", "user_id", "app_id", "cluster_id"),
)
"""The properties are in the order that they have on the wire."""
NO_PROPERTIES: Final = basic.join_fields([b""] * len(NAMES))
_NUMBER_BYTES: Final = {"delivery_mode": 1, "priority": 1, "timestamp": 8}


def set_properties(message: Message, properties: Mapping[str, Any], now_ms: int) -> None:
    """Replace some properties of a message of this format, and make its envelope agree."""
    for name in properties.keys() - NAMES:
        raise PreconditionFailed(f"{name!r} is no property; put it in headers")
    given = {name: value for name, value in properties.items() if value is not None}
    fields = zip(NAMES, basic.split_fields(message.properties), strict=True)
    message.properties = basic.join_fields(
        [_packed(name, given[name]) if name in given else field for name, field in fields]
    )
    if "delivery_mode" in given:
        message.durable = given["delivery_mode"] == basic.PERSISTENT
    message.priority = given.get("priority", message.priority)
    if "expiration" in given:
        if not re.fullmatch("[0-9]{1,15}", given["expiration"]):
            raise PreconditionFailed("expiration must be a number of milliseconds")
        message.arrived_at_ms = now_ms
        message.expires_at_ms = moment_after(now_ms, int(given["expiration"]))


def unpack_properties(data: bytes) -> dict[str, Any]:
    fields = zip(NAMES, basic.split_fields(data), strict=True)
    return {name: _unpacked(name, field) for name, field in fields if field}


def _packed(name: str, value: object) -> bytes:
    if name == "headers":
        if not isinstance(value, dict):
            raise PreconditionFailed("headers must be a map")
        table = BytesWriter()
        write_table(table, value)
        return table.getvalue()
    if size := _NUMBER_BYTES.get(name):
        if type(value) is not int or not 0 <= value < 256**size:
            raise PreconditionFailed(f"{name} must be a whole number below {256**size}")
        return value.to_bytes(size, "big")
    if not isinstance(value, str):
        raise PreconditionFailed(f"{name} must be text")
    return pack_name(value)


def _unpacked(name: str, field: bytes) -> Any:
    if name == "headers":
        return FieldReader(field, 0, len(field)).table()
    if name in _NUMBER_BYTES:
        return int.from_bytes(field, "big")
    return field[1:].decode("utf-8", "replace")
