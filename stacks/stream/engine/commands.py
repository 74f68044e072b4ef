"""The table of commands. A frame is its size, a key, a version and the fields that are listed here.

A response has its request's key with the top bit set. `[a,b]` is an array of records, and `start`
is a kind of offset that is followed by a number if it needs one.
"""

from typing import Final

import attrs

RESPONSE: Final = 0x8000
_REQUEST: Final = "correlation:u32 "
_ANSWER: Final = "correlation:u32 code:u16 "
_VERSIONS: Final = "commands:[u16,u16,u16]"
_TUNE: Final = "frame_max:u32 heartbeat:u32"
_CHUNK: Final = (
    "magic:u8 type:u8 entries:u16 records:u32 timestamp:i64 epoch:u64 offset:u64 crc:u32"
    " size:u32 trailer_size:u32 reserved:u32 data:rest"
)

_REQUESTS: Final = (
    (1, "declare_publisher", "publisher:u8 reference:text stream:text", ""),
    (5, "query_publisher_sequence", "reference:text stream:text", "sequence:u64"),
    (6, "delete_publisher", "publisher:u8", ""),
    (7, "subscribe", "subscription:u8 stream:text start:start credit:u16 properties:map", ""),
    (11, "query_offset", "reference:text stream:text", "offset:u64"),
    (12, "unsubscribe", "subscription:u8", ""),
    (13, "create", "stream:text arguments:map", ""),
    (14, "delete", "stream:text", ""),
    (17, "peer_properties", "properties:map", "properties:map"),
    (18, "sasl_handshake", "", "mechanisms:texts"),
    (19, "sasl_authenticate", "mechanism:text response:bytes", "challenge:optional"),
    (21, "open", "vhost:text", "properties:map"),
    (22, "close", "code:u16 reason:text", ""),
    (24, "route", "key:text super_stream:text", "streams:texts"),
    (25, "partitions", "super_stream:text", "streams:texts"),
    (26, "consumer_update", "subscription:u8 active:u8", "start:start"),
    (27, "exchange_command_versions", _VERSIONS, _VERSIONS),
    (28, "stream_stats", "stream:text", "stats:[text,i64]"),
    (29, "create_super_stream", "name:text partitions:texts binding_keys:texts arguments:map", ""),
    (30, "delete_super_stream", "name:text", ""),
    (31, "resolve_offset_spec", "stream:text start:start properties:map", "start:start"),
)
"""Each has a key, a name, the request's fields and the response's. All are at version 1."""

_OTHERS: Final = (
    (2, 1, "publish", "publisher:u8 count:u32 messages:rest"),
    (2, 2, "publish", "publisher:u8 count:u32 messages:rest"),
    (3, 1, "publish_confirm", "publisher:u8 count:u32 ids:rest"),
    (4, 1, "publish_error", "publisher:u8 count:u32 errors:rest"),
    (8, 1, "deliver", "subscription:u8 " + _CHUNK),
    (8, 2, "deliver", "subscription:u8 committed_chunk:u64 " + _CHUNK),
    (9, 1, "credit", "subscription:u8 credit:u16"),
    (9 | RESPONSE, 1, "credit_response", "code:u16 subscription:u8"),
    (10, 1, "store_offset", "reference:text stream:text offset:u64"),
    (15, 1, "metadata", _REQUEST + "streams:texts"),
    (
        15 | RESPONSE,
        1,
        "metadata_response",
        _REQUEST + "brokers:[u16,text,u32] streams:[text,u16,u16,u16s]",
    ),
    (16, 1, "metadata_update", "code:u16 stream:text"),
    (20, 1, "tune", _TUNE),
    (20 | RESPONSE, 1, "tune_response", _TUNE),
    (23, 1, "heartbeat", ""),
)
"""Each has a key, a version, a name and its fields."""


@attrs.frozen
class Command:
    key: int
    version: int
    name: str
    fields: tuple[tuple[str, str], ...]
    """The name and the type of each."""


def _command(key: int, version: int, name: str, fields: str) -> Command:
    pairs = (field.partition(":") for field in fields.split())
    return Command(key, version, name, tuple((name, kind) for name, _, kind in pairs))


COMMANDS: Final = (
    *(_command(key, 1, name, _REQUEST + fields) for key, name, fields, _ in _REQUESTS),
    *(
        _command(key | RESPONSE, 1, f"{name}_response", _ANSWER + fields)
        for key, name, _, fields in _REQUESTS
    ),
    *(_command(*row) for row in _OTHERS),
)
BY_KEY: Final = {(command.key, command.version): command for command in COMMANDS}
BY_NAME: Final = {(command.name, command.version): command for command in COMMANDS}


def version_ranges() -> list[tuple[int, int, int]]:
    """Return each command's key, with its lowest and its highest version."""
    versions: dict[int, list[int]] = {}
    for key, version in sorted(BY_KEY):
        if not key & RESPONSE:
            versions.setdefault(key, []).append(version)
    return [(key, each[0], each[-1]) for key, each in versions.items()]
