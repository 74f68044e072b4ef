"""Every composite type of the transport, SASL, messaging and transactions, in one table.

Each line is a descriptor code, a name, and the fields in order as `name:type`. A `!` marks a field
that is mandatory, and `=` gives a default. `symbols` is one symbol or an array of them, `fields` is
a map with symbols for keys, and `states` maps delivery tags to their states.
"""

from collections.abc import Mapping
from typing import Any, Final

import attrs

from parleymq.stacks.model import amqp10_values as values
from parleymq.stacks.model import amqp10_writer
from parleymq.stacks.model.amqp10_types import Decoder, descriptor_code
from parleymq.stacks.model.errors import ParleyError

from .conditions import DECODE_ERROR, INVALID_FIELD, Condition, condition_of, error_of

_OFFERS: Final = "offered_capabilities:symbols desired_capabilities:symbols properties:fields"
_TERMINUS: Final = (
    "address:string durable:uint=0 expiry_policy:symbol=session-end timeout:uint=0"
    " dynamic:boolean=0 dynamic_node_properties:fields"
)
_TABLE: Final = (
    (0x10, "open", "container_id:string! hostname:string max_frame_size:uint=4294967295"
        " channel_max:ushort=65535 idle_time_out:uint=0 outgoing_locales:symbols"
        f" incoming_locales:symbols {_OFFERS}"),
    (0x11, "begin", "remote_channel:ushort next_outgoing_id:uint! incoming_window:uint!"
        f" outgoing_window:uint! handle_max:uint=4294967295 {_OFFERS}"),
    (0x12, "attach", "name:string! handle:uint! role:boolean! snd_settle_mode:ubyte=2"
        " rcv_settle_mode:ubyte=0 source:composite target:composite unsettled:states"
        " incomplete_unsettled:boolean=0 initial_delivery_count:uint max_message_size:ulong=0"
        f" {_OFFERS}"),
    (0x13, "flow", "next_incoming_id:uint incoming_window:uint! next_outgoing_id:uint!"
        " outgoing_window:uint! handle:uint delivery_count:uint link_credit:uint available:uint"
        " drain:boolean=0 echo:boolean=0 properties:fields"),
    (0x14, "transfer", "handle:uint! delivery_id:uint delivery_tag:binary message_format:uint"
        " settled:boolean more:boolean=0 rcv_settle_mode:ubyte state:composite resume:boolean=0"
        " aborted:boolean=0 batchable:boolean=0"),
    (0x15, "disposition", "role:boolean! first:uint! last:uint settled:boolean=0 state:composite"
        " batchable:boolean=0"),
    (0x16, "detach", "handle:uint! closed:boolean=0 error:composite"),
    (0x17, "end", "error:composite"),
    (0x18, "close", "error:composite"),
    (0x1D, "error", "condition:symbol! description:string info:fields"),
    (0x23, "received", "section_number:uint! section_offset:ulong!"),
    (0x24, "accepted", ""),
    (0x25, "rejected", "error:composite"),
    (0x26, "released", ""),
    (0x27, "modified", "delivery_failed:boolean undeliverable_here:boolean"
        " message_annotations:fields"),
    (0x28, "source", f"{_TERMINUS} distribution_mode:symbol filter:fields"
        " default_outcome:composite outcomes:symbols capabilities:symbols"),
    (0x29, "target", f"{_TERMINUS} capabilities:symbols"),
    (0x30, "coordinator", "capabilities:symbols"),
    (0x31, "declare", "global_id:any"),
    (0x32, "discharge", "txn_id:binary! fail:boolean"),
    (0x33, "declared", "txn_id:binary!"),
    (0x34, "transactional-state", "txn_id:binary! outcome:composite"),
    (0x40, "sasl-mechanisms", "sasl_server_mechanisms:symbols!"),
    (0x41, "sasl-init", "mechanism:symbol! initial_response:binary hostname:string"),
    (0x42, "sasl-challenge", "challenge:binary!"),
    (0x43, "sasl-response", "response:binary!"),
    (0x44, "sasl-outcome", "code:ubyte! additional_data:binary"),
)  # fmt: skip

_UNSIGNED: Final[Mapping[str, tuple[type, int]]] = {
    "ubyte": (values.UByte, 8),
    "ushort": (values.UShort, 16),
    "uint": (values.UInt, 32),
    "ulong": (values.ULong, 64),
}
_PLAIN: Final[Mapping[str, type]] = {"boolean": bool, "string": str, "symbol": str, "binary": bytes}
_EXACT: Final = {name: kind for name, (kind, _) in _UNSIGNED.items()} | dict(_PLAIN)
"""A decoded value of just this type needs no further check."""
_KEYS: Final[Mapping[str, type]] = {"fields": str, "states": bytes}
_MAX_DESCRIPTION_BYTES: Final = 400
"""So that an error fits the smallest frame."""


@attrs.frozen
class Field:
    name: str
    type: str
    mandatory: bool
    default: Any


@attrs.frozen
class Kind:
    code: int
    name: str
    fields: tuple[Field, ...]


@attrs.frozen
class Composite:
    """A performative, a terminus, a delivery state or an error. Every field has an entry."""

    name: str
    fields: dict[str, Any]

    def __getitem__(self, field: str) -> Any:
        return self.fields[field]

    def but(self, /, **changes: Any) -> "Composite":
        return Composite(self.name, self.fields | changes)


def _field(text: str) -> Field:
    declared, _, default = text.partition("=")
    name, _, kind = declared.removesuffix("!").partition(":")
    value: Any = int(default) if default.isdecimal() else default or None
    if kind == "boolean" and default:
        value = bool(value)
    mandatory = declared.endswith("!")
    return Field(name, kind, mandatory, () if kind == "symbols" and not mandatory else value)


KINDS: Final = tuple(
    Kind(code, name, tuple(map(_field, text.split()))) for code, name, text in _TABLE
)
_BY_CODE: Final = {kind.code: kind for kind in KINDS}
_BY_NAME: Final = {kind.name: kind for kind in KINDS}
_DEFAULTS: Final = {kind.name: {f.name: f.default for f in kind.fields} for kind in KINDS}
_MANDATORY: Final = {kind.name: [f.name for f in kind.fields if f.mandatory] for kind in KINDS}


def make(name: str, /, **given: Any) -> Composite:
    return Composite(name, _DEFAULTS[name] | given)


def encode(name: str, /, **given: Any) -> bytes:
    return encode_composite(make(name, **given))


def encode_composite(composite: Composite) -> bytes:
    return amqp10_writer.encode(to_value(composite))


def decode(data: bytes, start: int = 0, end: int | None = None) -> tuple[Composite, int]:
    """The composite that begins at `start`, and where it ends."""
    decoder = Decoder(data, start, len(data) if end is None else end)
    return from_value(decoder.value()), decoder.position


def to_value(composite: Composite) -> values.Described:
    kind = _BY_NAME[composite.name]
    items = [_write(field, composite[field.name]) for field in kind.fields]
    while items and items[-1] is None:
        items.pop()
    return values.Described(values.ULong(kind.code), items)


def from_value(value: object) -> Composite:
    if not isinstance(value, values.Described) or not isinstance(value.value, list):
        raise Condition(DECODE_ERROR, "a described list was expected")
    kind = _BY_CODE.get(descriptor_code(value.descriptor))
    if kind is None:
        raise Condition(DECODE_ERROR, f"the descriptor {value.descriptor!r:.100} is not known")
    fields = _DEFAULTS[kind.name].copy()
    for field, item in zip(kind.fields, value.value, strict=False):
        if item is not None:
            fields[field.name] = _read(kind, field, item)
    for name in _MANDATORY[kind.name]:
        if fields[name] is None:
            raise Condition(INVALID_FIELD, f"{kind.name} lacks its {name.replace('_', '-')}")
    return Composite(kind.name, fields)


def error_field(error: ParleyError | None) -> Composite | None:
    if error is None:
        return None
    text = str(error).encode(errors="replace")[:_MAX_DESCRIPTION_BYTES].decode(errors="ignore")
    return make("error", condition=condition_of(error), description=text)


def error_in(composite: Composite) -> ParleyError | None:
    """What a detach, an end, a close or a rejection reports."""
    error = composite["error"]
    if error is None or error.name != "error":
        return None
    return error_of(error["condition"], error["description"] or "")


def _write(field: Field, value: Any) -> Any:
    if value is None or value == field.default:
        return None
    if field.type in _UNSIGNED:
        return _UNSIGNED[field.type][0](value)
    match field.type:
        case "symbol":
            return values.Symbol(value)
        case "symbols":
            return values.Array(values.Symbol, list(value))
        case "string":
            return str(value)
        case "fields":
            return {values.Symbol(key): item for key, item in value.items()}
        case "states":
            return {tag: state and to_value(state) for tag, state in value.items()}
        case "composite":
            return to_value(value)
    return value


def _read(kind: Kind, field: Field, value: Any) -> Any:
    is_exact = type(value) is _EXACT.get(field.type)
    if is_exact:
        return int(value) if field.type in _UNSIGNED else value
    if field.type == "composite":
        return from_value(value)
    if field.type == "symbols":
        value = tuple(value) if isinstance(value, values.Array | list) else (value,)
    if not _fits(field.type, value):
        name = field.name.replace("_", "-")
        raise Condition(DECODE_ERROR, f"the {name} of {kind.name} is not of type {field.type}")
    if field.type == "states":
        return {tag: None if state is None else from_value(state) for tag, state in value.items()}
    return int(value) if field.type in _UNSIGNED else value


def _fits(kind: str, value: Any) -> bool:
    if kind in _UNSIGNED:
        return isinstance(value, int) and 0 <= value < 1 << _UNSIGNED[kind][1]
    if kind == "symbols":
        return all(isinstance(item, str) for item in value)
    if kind in _KEYS:
        return isinstance(value, dict) and all(isinstance(key, _KEYS[kind]) for key in value)
    return isinstance(value, _PLAIN.get(kind, object))
