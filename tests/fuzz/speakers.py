"""Encoders of steps, and the logins that come before them."""

from parleymq.stacks.amqp091.methods import METHODS
from parleymq.stacks.amqp10 import performatives
from parleymq.stacks.kit.table import FRAME_KEY, Direction, FieldType, Layout, PayloadEncoding
from parleymq.stacks.model.formats.amqp091.field_tables import pack_entries
from parleymq.stacks.model.formats.amqp10.values import Described, ULong
from parleymq.stacks.model.formats.amqp10.writer import encode
from parleymq.stacks.model.values import pack_value
from testbed import amqp091, amqp10
from tests.fuzz.rig import Line

_METHODS = {
    name: (first, second, [field.split(":") for field in fields.split()])
    for first, second, name, fields in METHODS
}
_WIDTHS = {"octet": 1, "short": 2, "long": 4, "longlong": 8}
_EMPTY = {
    FieldType.BOOL: False,
    FieldType.TEXT: "",
    FieldType.BYTES: b"",
    FieldType.LIST: [],
    FieldType.MAP: {},
}
_USUAL = _EMPTY | {FieldType.BOOL: True, FieldType.TEXT: "q", FieldType.UINT: 1, FieldType.INT: 1}
_USUAL_091 = {"bit": False, "name": "q", "bytes": b"", "table": {}}
_USUAL_10 = {"boolean": True, "string": "q", "symbol": "q", "binary": b"0", "symbols": ["q"]}
_USUAL_10 |= {"fields": {"paired": True}, "states": {b"7": None}}
SPARES_091 = [
    [
        name,
        {field: _USUAL_091.get(kind, 1) for field, kind in fields} | {"channel": int(first != 10)},
    ]
    for name, (first, _, fields) in _METHODS.items()
]
SPARES_10 = [
    [kind.name, {f.name: _USUAL_10.get(f.type, 1) for f in kind.fields if f.type != "composite"}]
    for kind in performatives.COMPOSITE_TYPES
    if not 0x18 < kind.code < 0x40
]
_SYMBOLS = {
    f.name for kind in performatives.COMPOSITE_TYPES for f in kind.fields if f.type == "symbols"
}
_PROPERTIES = (
    "content_type:name content_encoding:name headers:table delivery_mode:octet priority:octet"
    " correlation_id:name reply_to:name expiration:name message_id:name timestamp:longlong"
    " type:name user_id:name app_id:name"
)


def sized(data, width=4):
    return len(data).to_bytes(width) + data


def _raw(value):
    return value if isinstance(value, bytes) else pack_value(value)


def _record(table, kinds, given):
    """A structure that is given for a field of bytes is packed."""
    values = {name: given.get(name, _EMPTY.get(kind, 0)) for name, kind in kinds.items()}
    values |= {
        name: _raw(value) for name, value in values.items() if kinds[name] is FieldType.BYTES
    }
    return values if table.layout is Layout.NAMED else list(values.values())


def native_frame(stack, name, fields, messages=()):
    assert isinstance(messages, list | tuple)
    table = stack.table
    frame = next(each for each in table.frames if each.name == name)
    opaque, tail = table.payload_encoding is PayloadEncoding.OPAQUE, b""
    carried = [_record(table, table.message, message) for message in messages]
    if opaque:
        kinds = {n: kind for n, kind in table.message.items() if n not in ("properties", "body")}
        for message in messages:
            parts = [_record(table, kinds, message), message["properties"], message["body"]]
            parts = list(map(_raw, parts))
            tail += b"".join(len(part).to_bytes(4) for part in parts) + b"".join(parts)
    for field, kind in frame.fields.items():
        if kind in (FieldType.MESSAGE, FieldType.MESSAGES):
            inline = carried if kind is FieldType.MESSAGES else carried[0]
            fields = fields | {field: len(messages) if opaque else inline}
    record = _record(table, frame.fields, fields)
    named = table.layout is Layout.NAMED
    head = pack_value({FRAME_KEY: name, **record} if named else [frame.code, *record])
    return sized(sized(head) + tail if opaque else head)


def carried_frame(stack, *step):
    return stack.version.to_bytes(4) + native_frame(stack, *step)


def native_spares(stack, going_up=True):
    other_way = Direction.DOWN if going_up else Direction.UP
    return [
        [frame.name, {name: _USUAL[kind] for name, kind in frame.fields.items() if kind in _USUAL}]
        for frame in stack.table.frames
        if frame.direction is not other_way
    ]


def _field(kind, value):
    if kind in _WIDTHS:
        return ((value or 0) % 256 ** _WIDTHS[kind]).to_bytes(_WIDTHS[kind])
    if kind == "table":
        return sized(pack_entries(value or {}))
    text = value if isinstance(value, bytes) else (value or "").encode()
    return sized(text, 1 if kind == "name" else 4)


def properties_091(given):
    if isinstance(given, bytes):
        return given
    flags, data = 0, b""
    for number, field in enumerate(_PROPERTIES.split()):
        name, kind = field.split(":")
        if name in given:
            flags |= 0x8000 >> number
            data += _field(kind, given[name])
    return flags.to_bytes(2) + data


def frame_091(name, fields, properties=None, body=b""):
    first, second, declared = _METHODS[name]
    data, bit = bytearray(first.to_bytes(2) + second.to_bytes(2)), 0
    for field, kind in declared:
        if kind == "bit":
            data += b"" if bit else b"\0"
            data[-1] |= bool(fields.get(field)) << bit
        else:
            data += _field(kind, fields.get(field))
        bit = bit + 1 if kind == "bit" else 0
    channel = fields.get("channel", int(first != 10))
    frames = amqp091.frame(amqp091.METHOD, channel, bytes(data))
    if properties is not None:
        frames += amqp091.content_frame(len(body), properties_091(properties), channel)
        frames += amqp091.frame(amqp091.BODY, channel, body) if body else b""
    return frames


def payload_10(sections):
    if isinstance(sections, bytes):
        return sections
    return b"".join(encode(Described(ULong(code), value)) for code, value in sections)


def frame_10(name, fields, sections=()):
    if name == "header":
        return b"" + fields["bytes"]
    # The writer would take each character, or byte, for a symbol.
    fields = fields | {n: [fields[n]] for n in _SYMBOLS if type(fields.get(n)) in (str, bytes)}
    body = performatives.encode(name, **fields) + payload_10(sections)
    frame = amqp10.framed(body, kind=name.startswith("sasl"))
    return frame[:6] + fields.get("channel", 0).to_bytes(2) + frame[8:]


OPENING_091 = [
    [
        "connection.start-ok",
        {
            "mechanism": "ANONYMOUS",
            "properties": {"product": "p", "capabilities": {"consumer_cancel_notify": True}},
        },
    ],
    ["connection.tune-ok", {"channel_max": 9, "frame_max": 131072, "heartbeat": 0}],
    ["connection.open", {"vhost": "/"}],
    ["channel.open", {}],
]
WINDOWS = {"next_outgoing_id": 0, "incoming_window": 1000, "outgoing_window": 1000}
OPENING_10 = [
    ["open", {"container_id": "peer", "max_frame_size": 65536, "idle_time_out": 0}],
    ["begin", WINDOWS],
]
CONNECT = {"vhost": "/", "mechanism": "ANONYMOUS", "heartbeat_ms": 600_000}


async def speak_091(rig, *steps):
    line = Line(rig)
    await line.say(amqp091.HEADER, b"".join(frame_091(*step) for step in [*OPENING_091, *steps]))
    return line


async def speak_10(rig, *steps):
    line = Line(rig)
    await line.say(amqp10.AMQP + b"".join(frame_10(*step) for step in [*OPENING_10, *steps]))
    return line


async def speak_native(rig, stack, *steps):
    line = Line(rig)
    await line.greet(stack)
    await line.say(native_frame(stack, "connect", CONNECT))
    await line.say(b"".join(native_frame(stack, *step) for step in steps))
    return line
