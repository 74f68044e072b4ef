"""A valid conversation in the stream protocol that has every command, and its encoder."""

import struct

from parleymq.stacks.stream.engine.codec import encode
from parleymq.stacks.stream.engine.commands import COMMANDS
from testbed.stream import SINGLE, entry, publish_frame
from tests.fuzz.seeds import message_10
from tests.fuzz.speakers import payload_10

_USUAL = {"text": "s", "texts": ["s"], "map": {"name": "c"}, "start": [4, 1], "rest": b"\0"}
SPARES = [
    [
        command.name,
        {name: _USUAL.get(kind, 1 if kind[1:].isdigit() else []) for name, kind in command.fields},
    ]
    for command in COMMANDS
]


def _entry(message):
    if "batch" not in message:
        return entry(payload_10(message["sections"]))
    data = b"".join(entry(payload_10(each)) for each in message["batch"])
    return struct.pack(">BHII", message["kind"], message["count"], len(data), len(data)) + data


def frame(name, fields, messages=None):
    if messages is None:
        return encode(name, {"correlation": 7} | fields)
    entries = list(map(_entry, messages))
    return publish_frame(fields["publisher"], entries, fields["id"], fields.get("filter_values"))


_SIMPLE = {"sections": [[0x75, b"body"]]}
_BATCH = {"kind": 0x80, "count": 2, "batch": [_SIMPLE["sections"], [[0x77, "text"]]]}
_LOGIN = ["sasl_authenticate", {"mechanism": "ANONYMOUS", "response": b""}]
_LIMITS = {"max-age": "1h", "max-length-bytes": "99999", "stream-filter-size-bytes": "16"}
_FILTER = {"filter.0": "red", "match-unfiltered": "false"}
OPENING = [
    ["peer_properties", {"properties": {"product": "p", "connection_name": "n"}}],
    ["sasl_handshake", {}],
    _LOGIN,
    ["tune_response", {"frame_max": 2**20, "heartbeat": 0}],
    ["open", {"vhost": "/"}],
]
STREAMS = [
    ["exchange_command_versions", {"commands": [[8, 1, 2]]}],
    ["create", {"stream": "s", "arguments": _LIMITS}],
    ["metadata", {"streams": ["s", "none"]}],
    ["declare_publisher", {"publisher": 0, "reference": "p", "stream": "s"}],
    ["subscribe", {"subscription": 0, "stream": "s", "start": [3, 0], "credit": 1}],
    ["publish", {"publisher": 0, "id": 1}, [{"sections": message_10()}, _BATCH]],
    ["publish", {"publisher": 0, "id": 2, "filter_values": [b"blue", b"red"]}, [_SIMPLE] * 2],
    ["publish", {"publisher": 9, "id": 1}, [_SIMPLE]],
    ["credit", {"subscription": 0, "credit": 5}],
    ["credit", {"subscription": 9, "credit": 1}],
    ["query_publisher_sequence", {"reference": "p", "stream": "s"}],
    ["store_offset", {"reference": "c", "stream": "s", "offset": 2}],
    ["query_offset", {"reference": "c", "stream": "s"}],
    ["stream_stats", {"stream": "s"}],
    ["resolve_offset_spec", {"stream": "s", "start": [5, 1], "properties": {}}],
    [
        "subscribe",
        {"subscription": 1, "stream": "s", "start": [1, 0], "credit": 9, "properties": _FILTER},
    ],
    ["unsubscribe", {"subscription": 0}],
    ["delete_publisher", {"publisher": 0}],
    ["heartbeat", {}],
]
_MEMBER = {"stream": "o-1", "start": [3, 0], "credit": 2}
_MEMBER |= {"properties": SINGLE | {"super-stream": "o"}}
SUPER_STREAMS = [
    [
        "create_super_stream",
        {"name": "o", "partitions": ["o-0", "o-1"], "binding_keys": ["a", "b"], "arguments": {}},
    ],
    ["partitions", {"super_stream": "o"}],
    ["route", {"super_stream": "o", "key": "b"}],
    ["declare_publisher", {"publisher": 1, "reference": "", "stream": "o-1"}],
    ["publish", {"publisher": 1, "id": 0}, [_SIMPLE]],
    ["subscribe", _MEMBER | {"subscription": 2}],
    ["consumer_update_response", {"correlation": 1, "code": 1, "start": [1, 0]}],
    ["subscribe", _MEMBER | {"subscription": 3}],
    ["consumer_update_response", {"correlation": 2, "code": 1, "start": [0, 0]}],
    ["consumer_update_response", {"correlation": 3, "code": 1, "start": [4, 0]}],
    ["delete", {"stream": "o-0"}],
    ["delete_super_stream", {"name": "o"}],
    ["close", {"code": 1, "reason": "done"}],
]
