"""Every composite type of the transport, SASL, messaging and transactions, in one table.

Each line is a descriptor code, a name, and the fields in order as `name:type`. A `!` marks a field
that is mandatory, and `=` gives a default. `symbols` is one symbol or an array of them, `fields` is
a map with symbols for keys, and `states` maps delivery tags to their states.
"""

from typing import Any, Final

import attrs

from parleymq.stacks.model.formats.amqp10 import values

_CAPABILITY_FIELDS: Final = (
    "offered_capabilities:symbols desired_capabilities:symbols properties:fields"
)
_TERMINUS: Final = (
    "address:string durable:uint=0 expiry_policy:symbol=session-end timeout:uint=0"
    " dynamic:boolean=0 dynamic_node_properties:fields"
)
_TABLE: Final = (
    (0x10, "open", "container_id:string! hostname:string max_frame_size:uint=4294967295"
        " channel_max:ushort=65535 idle_time_out:uint=0 outgoing_locales:symbols"
        f" incoming_locales:symbols {_CAPABILITY_FIELDS}"),
    (0x11, "begin", "remote_channel:ushort next_outgoing_id:uint! incoming_window:uint!"
        f" outgoing_window:uint! handle_max:uint=4294967295 {_CAPABILITY_FIELDS}"),
    (0x12, "attach", "name:string! handle:uint! role:boolean! snd_settle_mode:ubyte=2"
        " rcv_settle_mode:ubyte=0 source:composite target:composite unsettled:states"
        " incomplete_unsettled:boolean=0 initial_delivery_count:uint max_message_size:ulong=0"
        f" {_CAPABILITY_FIELDS}"),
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

UNSIGNED: Final[dict[str, tuple[type, int]]] = {
    "ubyte": (values.UByte, 8),
    "ushort": (values.UShort, 16),
    "uint": (values.UInt, 32),
    "ulong": (values.ULong, 64),
}
PLAIN: Final[dict[str, type]] = {"boolean": bool, "string": str, "symbol": str, "binary": bytes}


@attrs.frozen
class CompositeField:
    name: str
    type: str
    mandatory: bool
    default: Any


@attrs.frozen
class CompositeType:
    code: int
    name: str
    fields: tuple[CompositeField, ...]


def _field(text: str) -> CompositeField:
    declared, _, default = text.partition("=")
    name, _, kind = declared.removesuffix("!").partition(":")
    value: Any = int(default) if default.isdecimal() else default or None
    if kind == "boolean" and default:
        value = bool(value)
    mandatory = declared.endswith("!")
    return CompositeField(
        name, kind, mandatory, () if kind == "symbols" and not mandatory else value
    )


COMPOSITE_TYPES: Final = tuple(
    CompositeType(code, name, tuple(map(_field, text.split()))) for code, name, text in _TABLE
)
