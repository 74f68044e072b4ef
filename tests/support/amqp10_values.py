"""Hypothesis strategies for AMQP 1.0 values and messages, and the same values as Proton's."""

import functools
import os
import uuid

import proton
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from parleymq.stacks.model.formats.amqp10 import values as amqp
from parleymq.stacks.model.formats.amqp10.writer import encode

seeded = settings(
    max_examples=int(os.environ.get("SOAK_EXAMPLES", "120")),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def sized(kind, bits, signed):
    low = -(1 << bits - 1) if signed else 0
    return (st.integers(low, low + (1 << bits) - 1) | st.integers(0, 127)).map(kind)


def exactly(kind, size):
    return st.binary(min_size=size, max_size=size).map(kind)


TEXT = st.text(max_size=12) | st.text("ab", min_size=250, max_size=260)
NAMES = st.text("abcx-", max_size=5)
SCALARS = {
    bool: st.booleans(),
    amqp.UByte: sized(amqp.UByte, 8, False),
    amqp.UShort: sized(amqp.UShort, 16, False),
    amqp.UInt: sized(amqp.UInt, 32, False),
    amqp.ULong: sized(amqp.ULong, 64, False),
    amqp.Byte: sized(amqp.Byte, 8, True),
    amqp.Short: sized(amqp.Short, 16, True),
    amqp.Int: sized(amqp.Int, 32, True),
    int: sized(int, 64, True),
    amqp.Timestamp: sized(amqp.Timestamp, 64, True) | sized(amqp.Timestamp, 42, True),
    amqp.Float: st.floats(width=32, allow_nan=False).map(amqp.Float),
    float: st.floats(allow_nan=False),
    amqp.Decimal32: exactly(amqp.Decimal32, 4),
    amqp.Decimal64: exactly(amqp.Decimal64, 8),
    amqp.Decimal128: exactly(amqp.Decimal128, 16),
    amqp.Char: st.characters(codec="utf-8").map(amqp.Char),
    uuid.UUID: st.uuids(),
    bytes: st.binary(max_size=12) | st.binary(min_size=250, max_size=260),
    str: TEXT,
    amqp.Symbol: NAMES.map(amqp.Symbol),
}
SIMPLE = st.none() | st.one_of(*SCALARS.values())
DESCRIPTORS = SCALARS[amqp.Symbol] | SCALARS[amqp.ULong]


def arrays(kind, items):
    described = st.lists(DESCRIPTORS, max_size=1).map(tuple)
    return st.builds(functools.partial(amqp.Array, kind), st.lists(items, max_size=3), described)


def compounds(inner):
    lists = st.lists(inner, max_size=4)
    maps = st.dictionaries(NAMES | SIMPLE, inner, max_size=4)
    return st.one_of(
        lists,
        maps,
        st.lists(st.tuples(inner, inner), min_size=1, max_size=3).map(amqp.Pairs),
        # Proton miscounts a list that holds a value with two descriptors.
        st.builds(amqp.Described, DESCRIPTORS, SIMPLE | lists | maps),
        st.sampled_from(list(SCALARS)).flatmap(lambda kind: arrays(kind, SCALARS[kind])),
        arrays(list, lists),
        arrays(dict, maps),
    )


_NESTED = st.recursive(SIMPLE, compounds, max_leaves=8)


@st.composite
def values(draw):
    """Under a name of its own, since a failure's report would spell out the whole strategy."""
    return draw(_NESTED)


VALUES = values()


def section(code, value):
    return encode(amqp.Described(amqp.ULong(code), value))


def optional(strategy):
    return st.none() | strategy


@st.composite
def payloads(draw):
    """A legal message, with any of the sections."""
    text, symbol, moment = optional(TEXT), SCALARS[amqp.Symbol], SCALARS[amqp.Timestamp]
    identifier = optional(st.one_of(TEXT, SCALARS[bytes], SCALARS[amqp.ULong], st.uuids()))
    address = text | st.sampled_from(["/queues/a%20b", "/queue/a", "/exchanges/x/k", "queue:a"])
    media = st.sampled_from(["text/plain", "text/plain; charset=utf-8", "application/json"])
    fields = [identifier, optional(st.just(b"guest")), text, text, address, identifier]
    fields += [optional(media.map(amqp.Symbol)), optional(symbol), st.none(), optional(moment)]
    fields += [text, optional(SCALARS[amqp.UInt]), text]
    prefixes = st.sampled_from(["x-", "x-opt-", "x-opt-jms-", "x-opt-header-", ""])
    keys = st.builds(lambda *parts: amqp.Symbol("".join(parts)), prefixes, NAMES)
    annotations = st.dictionaries(keys | SCALARS[amqp.ULong], VALUES, min_size=1, max_size=3)
    header = [st.booleans(), optional(SCALARS[amqp.UByte]), optional(SCALARS[amqp.UInt])]
    body = st.one_of(
        st.lists(st.tuples(st.just(0x75), SCALARS[bytes]), max_size=3),
        st.lists(st.tuples(st.just(0x76), st.lists(VALUES, max_size=3)), min_size=1, max_size=3),
        (VALUES | TEXT).map(lambda value: [(0x77, value)]),
    )
    sections = [
        (0x70, draw(optional(st.tuples(*header)))),
        (0x72, draw(optional(annotations))),
        (0x73, draw(optional(st.tuples(*fields)))),
        (0x74, draw(optional(st.dictionaries(NAMES | TEXT, SIMPLE, min_size=1, max_size=4)))),
    ]
    sections = [pair for pair in sections if pair[1] is not None] + draw(body)
    sections += draw(st.lists(st.tuples(st.just(0x78), annotations), max_size=1))
    return b"".join(section(code, value) for code, value in sections)


PROTON_TYPES = {
    type(None): "null",
    bool: "bool",
    int: "long",
    float: "double",
    bytes: "binary",
    str: "string",
    dict: "map",
    amqp.Pairs: "map",
}


def proton_name(kind):
    return PROTON_TYPES.get(kind, kind.__name__.lower())


def put(data, value):
    """Give a value to Proton's encoder, type for type."""
    name = proton_name(type(value))
    if name == "array":
        data.put_array(
            bool(value.descriptors), getattr(proton.Data, proton_name(value.kind).upper())
        )
        children = [*value.descriptors, *value.items]
    elif name in ("list", "map", "described"):
        getattr(data, f"put_{name}")()
        children = parts_of(value)
    else:
        arguments = [] if value is None else [value]
        if name in ("decimal32", "decimal64"):
            arguments = [int.from_bytes(value)]
        getattr(data, f"put_{name}")(*arguments)
        return
    data.enter()
    for child in children:
        put(data, child)
    data.exit()


def parts_of(value):
    if isinstance(value, amqp.Described):
        return [value.descriptor, value.value]
    if isinstance(value, list):
        return value
    pairs = value.items if isinstance(value, amqp.Pairs) else value.items()
    return [part for pair in pairs for part in pair]
