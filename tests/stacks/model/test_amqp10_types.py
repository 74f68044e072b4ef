import decimal
import tracemalloc

import proton
import pytest
from hypothesis import given
from hypothesis import strategies as st

from parleymq.stacks.model.errors import ProtocolError
from parleymq.stacks.model.formats.amqp10 import values as amqp
from parleymq.stacks.model.formats.amqp10.cursor import skip
from parleymq.stacks.model.formats.amqp10.decimals import read_decimal, write_decimal
from parleymq.stacks.model.formats.amqp10.types import Decoder, decode
from parleymq.stacks.model.formats.amqp10.writer import encode
from tests.support.amqp10_values import VALUES, put, seeded


def by_proton(value):
    data = proton.Data()
    put(data, value)
    return bytes(data.encode())


def through_proton(encoded):
    data = proton.Data()
    assert data.decode(encoded) == len(encoded)
    return bytes(data.encode())


@seeded
@given(VALUES)
def test_a_value_keeps_its_types(value):
    encoded = encode(value)
    assert encode(decode(encoded)) == encoded
    assert skip(encoded + b"\x40", 0, len(encoded) + 1) == len(encoded)


@seeded
@given(VALUES)
def test_proton_agrees_in_both_directions(value):
    ours, theirs = encode(value), by_proton(value)
    assert encode(decode(theirs)) == ours
    assert through_proton(ours) == theirs
    assert len(ours) <= len(theirs)


@pytest.mark.parametrize(
    ("value", "encodings"),
    [
        (True, "41 5601"),
        (amqp.UInt(0), "43 5200 7000000000"),
        (amqp.ULong(7), "5307 800000000000000007"),
        (amqp.Int(-1), "54ff 71ffffffff"),
        (-128, "5580 81ffffffffffffff80"),
        ("a", "a10161 b10000000161"),
        (amqp.Symbol("a"), "a30161 b30000000161"),
        (b"", "a000 b000000000"),
        (amqp.Described(None, amqp.Described(None, True)), "0040004041"),
        ([], "45 c00100 d00000000400000000"),
        ({"a": None}, "c10502a1016140 d10000000800000002a1016140"),
        (amqp.Array(amqp.UInt, [amqp.UInt(0)]), "e003015200 e0020143 f000000009000000017000000000"),
    ],
)
def test_every_encoding_is_read_and_the_shortest_is_sent(value, encodings):
    for encoding in encodings.split():
        decoded = decode(bytes.fromhex(encoding))
        assert (decoded, type(decoded)) == (value, type(value))
    assert encode(value).hex() == encodings.split()[0]


@pytest.mark.parametrize(
    "descriptor", [b"\x53\x10", b"\x80" + (0x10).to_bytes(8), b"\xa3\x0eamqp:open:list"]
)
def test_a_descriptor_has_three_spellings(descriptor):
    assert Decoder(b"\0" + descriptor, 0, len(descriptor) + 1).descriptor() == 0x10


def test_keys_that_are_equal_only_in_python_stay_apart():
    pairs = amqp.Pairs([(amqp.UInt(1), "a"), (amqp.Int(1), "b"), ([1], "c")])
    assert decode(encode(pairs)) == pairs


def nested_lists(depth):
    data = b"\x45"
    for _ in range(depth):
        data = b"\xd0" + (len(data) + 4).to_bytes(4) + b"\0\0\0\1" + data
    return data


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (bytes.fromhex("d000000004ffffffff"), "counts"),
        (bytes.fromhex("d100000004fffffffe"), "counts"),
        (bytes.fromhex("f000000005ffffffff70"), "counts"),
        (bytes.fromhex("f000000005ffffffff40"), "no size"),
        (bytes.fromhex("f000000005ffffffff45"), "no size"),
        (bytes.fromhex("e0f250e0") + b"\x02\xff\x45" * 80, "no size"),
        (bytes.fromhex("b0ffffffff00"), "past the end"),
        (bytes.fromhex("d0ffffffff00000001"), "past the end"),
        (bytes(100_000), "deeper"),
        (b"\0\x40" * 50_000, "deeper"),
        (nested_lists(1000), "deeper"),
        (bytes.fromhex("c1020140"), "key without a value"),
        (bytes.fromhex("c003014040"), "longer than its items"),
        (bytes.fromhex("a101ff"), "UTF-8"),
        (bytes.fromhex("730000d800"), "Unicode"),
        (bytes.fromhex("57"), "not the code"),
    ],
    ids=lambda value: value[:8].hex() if isinstance(value, bytes) else "",
)
def test_bad_values_are_refused_in_little_memory(data, cause):
    tracemalloc.start()
    try:
        with pytest.raises(ProtocolError, match=cause):
            decode(data)
        assert tracemalloc.get_traced_memory()[1] < 500_000
    finally:
        tracemalloc.stop()


def test_the_items_of_all_lists_count_towards_one_limit():
    half = b"\xd0" + (600_004).to_bytes(4) + (600_000).to_bytes(4) + b"\x40" * 600_000
    with pytest.raises(ProtocolError, match="limit of 1048576 items"):
        decode(b"\xd0" + (2 * len(half) + 4).to_bytes(4) + b"\0\0\0\2" + half * 2)


@seeded
@given(VALUES, st.randoms(use_true_random=False))
def test_damage_gives_a_value_or_a_protocol_error(value, random):
    data = bytearray(encode(value))
    data[random.randrange(len(data))] = random.randrange(256)
    try:
        decoded = decode(bytes(data))
    except ProtocolError:
        return
    assert skip(bytes(data), 0, len(data)) == len(data)
    assert decode(encode([decoded])) is not None


@pytest.mark.parametrize(
    ("encoded", "text"),
    [
        ("32800001", "1"),
        ("b18002ee", "-7.50"),
        ("77f8967f", "9.999999E+96"),
        ("31c0000000000001", "1"),
        ("f800000000000000", "-Infinity"),
        ("30400000000000000000000000000001", "1"),
    ],
)
def test_decimals_are_read_as_ieee_754_says(encoded, text):
    assert str(read_decimal(bytes.fromhex(encoded))) == text
    assert str(read_decimal(write_decimal(decimal.Decimal(text)))) == text
