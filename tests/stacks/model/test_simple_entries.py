"""Headers that are moved as bytes must read the same as those that go through the view."""

import itertools
import math

from hypothesis import given
from hypothesis import strategies as st

from parleymq.stacks.model.errors import ProtocolError
from parleymq.stacks.model.formats.amqp091.format import AMQP091_FORMAT
from parleymq.stacks.model.formats.amqp10 import values as amqp
from parleymq.stacks.model.formats.amqp10.format import AMQP10_FORMAT
from parleymq.stacks.model.formats.amqp10.payload import parse_message, payload_of
from parleymq.stacks.model.formats.amqp10.sections import read_sections
from parleymq.stacks.model.formats.amqp10.types import decode
from parleymq.stacks.model.formats.amqp10.writer import encode
from parleymq.stacks.model.formats.conversion import convert, describe, format_of
from parleymq.stacks.model.formats.native.format import NATIVE_FORMAT
from parleymq.stacks.model.formats.view import DATA, TEXT, View
from parleymq.stacks.model.message import AMQP091, AMQP10, NATIVE, NOWHERE, Message
from tests.support.amqp10_values import NAMES, SCALARS, section, seeded

FORMATS = {NATIVE: NATIVE_FORMAT, AMQP091: AMQP091_FORMAT, AMQP10: AMQP10_FORMAT}
NUMBERS = [int, float, amqp.Byte, amqp.UByte, amqp.Short, amqp.UShort, amqp.Int, amqp.UInt]
SIMPLE = st.one_of(
    *(SCALARS[kind].filter(lambda number: not math.isnan(number)) for kind in NUMBERS),
    st.none() | st.booleans() | st.text(max_size=9) | st.binary(max_size=9),
    st.sampled_from(["é" * 200, b"\xff" * 70_000, "a" * 40]),
)
HEADERS = st.dictionaries(
    NAMES | st.sampled_from(["x-a", "é" * 20, "n" * 255, "", "x"]),
    st.one_of(SIMPLE, SIMPLE, SIMPLE, st.just([1])),
    max_size=20,
)


def through_view(view, format):
    message = Message(format, b"", b"", NOWHERE)
    FORMATS[format].write(view, message)
    return message


def contents(message):
    view = format_of(message).read(message)
    maps = [
        encode(list((entries or {}).items())) for entries in (view.properties, view.annotations)
    ]
    return maps, view.body, view.type, view.content_type


@seeded
@given(HEADERS, st.booleans())
def test_both_ways_agree_in_every_direction(headers, is_text):
    view = View()
    view.kind, view.body = (TEXT, "body") if is_text else (DATA, b"body")
    view.properties, view.type = headers, "news"
    for source, target in itertools.permutations(FORMATS, 2):
        sent = through_view(view, source)
        slowly = through_view(format_of(sent).read(sent), target)
        quickly = convert(sent, target)
        shown = [describe(message).properties or {} for message in (quickly, slowly)]
        assert len({repr([i for i in s.items() if "parleymq" not in i[0]]) for s in shown}) == 1
        if source != AMQP10:
            assert contents(quickly) == contents(slowly)


@seeded
@given(st.dictionaries(NAMES.filter(lambda name: not name.startswith("x-")), SIMPLE, min_size=1))
def test_application_properties_come_back_in_order_and_with_their_types(headers):
    sent = parse_message(section(0x74, headers) + section(0x75, b""), NOWHERE, 0)
    for format in (NATIVE, AMQP091):
        assert encode(read_sections(payload_of(convert(sent, format)))[0x74]) == encode(headers)


def test_a_changed_number_keeps_its_type_only_if_it_fits():
    headers = {"tries": amqp.Byte(1), "grown": amqp.Byte(1), "ratio": 1.0, "flag": amqp.Int(0)}
    relayed = convert(parse_message(section(0x74, headers), NOWHERE, 0), AMQP091)
    format_of(relayed).annotate(relayed, {"tries": 2, "grown": 300, "ratio": 2, "flag": True})
    expected = {"tries": amqp.Byte(2), "grown": 300, "ratio": 2.0, "flag": True}
    assert encode(read_sections(payload_of(relayed))[0x74]) == encode(expected)


def is_refused(read, data):
    try:
        read(data)
    except ProtocolError:
        return True
    return False


@seeded
@given(st.dictionaries(NAMES, SIMPLE, max_size=4), st.randoms(use_true_random=False))
def test_damaged_application_properties_are_never_taken_for_simple(headers, random):
    data = bytearray(section(0x74, headers))
    for _ in range(20):
        damaged = data.copy()
        damaged[random.randrange(3, min(len(data), 80))] = random.choice([0, 1, 0xA1, 0xC3, 0xFF])
        if not is_refused(lambda payload: parse_message(payload, NOWHERE, 0), bytes(damaged)):
            assert not is_refused(decode, bytes(damaged))
