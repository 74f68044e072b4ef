# parleymq: compiled
"""A message's CC and BCC keys, kept in its envelope for when it is routed again.

No consumer may see BCC, so the keys are taken out for as long as the message is delivered.
"""

from __future__ import annotations

from typing import Any, Final

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.values import pack_value, unpack_value

DEAD_LETTER_FIELD: Final = "dead-letter-keys"
"""This envelope field holds a dead letter's CC keys. `x-death` is trusted only where it is present,
since a dead letter that a client publishes again must not be taken for a cycle."""
_FIELD: Final = "blind-keys"
_PACKED_FIELD: Final = b"blind-keys"


def envelope(message: Message) -> dict[str, Any]:
    fields: dict[str, Any] = unpack_value(message.extra) if message.extra else {}
    return fields


def is_dead_letter(message: Message) -> bool:
    return len(message.extra) > 0 and DEAD_LETTER_FIELD in envelope(message)


def string_keys(keys: object) -> list[str]:
    """Return the keys that are strings. A publisher may have written anything in their place."""
    return [key for key in keys if isinstance(key, str)] if isinstance(keys, list) else []


def may_have_bcc_keys(message: Message) -> bool:
    return len(message.extra) > 0 and _PACKED_FIELD in message.extra


def bcc_keys(message: Message) -> list[str]:
    return string_keys(envelope(message).get(_FIELD)) if may_have_bcc_keys(message) else []


def put_bcc_keys(message: Message, keys: list[str]) -> None:
    message.extra = pack_value(envelope(message) | {_FIELD: keys})


def take_bcc_keys(message: Message) -> list[str]:
    fields = envelope(message)
    keys = fields.pop(_FIELD, None)
    message.extra = pack_value(fields) if fields else b""
    return string_keys(keys)
