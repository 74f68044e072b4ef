import base64
import datetime
import decimal
import functools
import json
import uuid
import zlib

import pika
import proton
import pytest
from hypothesis import given
from hypothesis import strategies as st

from parleymq.stacks.model.errors import ProtocolError
from parleymq.stacks.model.formats.amqp10 import values as amqp
from parleymq.stacks.model.formats.amqp10.payload import parse_message, payload_of
from parleymq.stacks.model.formats.amqp10.sections import read_sections
from parleymq.stacks.model.formats.amqp10.types import decode
from parleymq.stacks.model.formats.amqp10.writer import encode
from parleymq.stacks.model.formats.conversion import FormatConverter, convert, describe, format_of
from parleymq.stacks.model.formats.native.format import kind_of, pack_body, pack_properties
from parleymq.stacks.model.formats.view import IMPLIED_TYPES, View
from parleymq.stacks.model.message import AMQP091, AMQP10, NATIVE, NOWHERE, Message, address_of
from tests.support.amqp10_values import NAMES, VALUES, payloads, section, seeded

NOW = 1_700_000_000_000
RESERVED = "x-parleymq-original"
FORMATS = [NATIVE, AMQP091, AMQP10]


def from_10(*sections):
    message = parse_message(b"".join(sections), NOWHERE, NOW)
    message.arrived_at_ms = NOW
    return message


def from_091(body, properties=None, **fields):
    encoded = b"".join((properties or pika.BasicProperties(**fields)).encode())
    return Message(AMQP091, encoded, body, NOWHERE)


def from_native(body, **fields):
    view = View()
    view.kind = kind_of(body)
    for name, value in fields.items():
        setattr(view, name, value)
    return Message(NATIVE, pack_properties(view), pack_body(view.kind, body), NOWHERE)


def by_pika(message, limit=1 << 30):
    converted = FormatConverter(AMQP091, limit).convert(message)
    assert len(converted.properties) <= limit
    return converted.body, pika.BasicProperties().decode(converted.properties)


def by_proton(message):
    received = proton.Message()
    received.decode(payload_of(message))
    return received


def meaning(payload):
    """Every section with its types, apart from what an encoder may leave out or reorder."""
    found = read_sections(payload)
    header = found.pop(0x70, [None] * 3)
    found[0x70] = [bool(header[0]), *header[1:3]]
    found.setdefault(0x73, [None] * 13)
    for code in (0x72, 0x74):
        found[code] = sorted(encode(list(entry)) for entry in found.get(code, {}).items())
    return {code: encode(value) for code, value in found.items()}


@seeded
@given(payloads())
def test_amqp10_survives_the_other_formats(payload):
    for way in ([AMQP091], [NATIVE], [AMQP091, NATIVE], [NATIVE, AMQP091]):
        message = from_10(payload)
        for format in way:
            message = convert(message, format)
        assert meaning(payload_of(message)) in (meaning(payload), *as_marked(payload, way)), way


def as_marked(payload, way):
    """A native client's flat structure is a MapMessage or StreamMessage, whoever made it first."""
    found = read_sections(payload)
    if NATIVE in way and not found.get(0x72) and isinstance(found.get(0x77), dict | list):
        mark = amqp.Byte(2 if isinstance(found[0x77], dict) else 4)
        yield meaning(payload) | {
            0x72: meaning(section(0x72, {amqp.Symbol("x-opt-jms-msg-type"): mark}))[0x72]
        }


PLAIN = st.recursive(
    st.one_of(
        st.none(),
        st.booleans(),
        st.integers(-(1 << 63), (1 << 63) - 1),
        st.floats(allow_nan=False),
        st.text(max_size=8),
        st.binary(max_size=8),
        st.uuids(),
        st.decimals(-1000, 1000, places=3),
        st.integers(0, 1 << 41).map(
            lambda ms: (
                datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
                + datetime.timedelta(milliseconds=ms)
            )
        ),
    ),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)


@seeded
@given(
    PLAIN,
    st.dictionaries(NAMES, PLAIN, min_size=1, max_size=3),
    st.none() | NAMES | st.uuids() | st.integers(0, 1 << 62),
    st.none() | NAMES,
    st.none() | st.integers(0, 1 << 41),
)
def test_native_survives_the_other_formats(body, properties, identifier, text, moment):
    fields = {"properties": properties, "message_id": identifier, "timestamp_ms": moment}
    fields |= {"reply_to": text, "type": text, "app_id": text}
    for format in (AMQP091, AMQP10):
        back = convert(convert(from_native(body, **fields), format), NATIVE)
        view = format_of(back).read(back)
        assert {name: getattr(describe(back), name) for name in fields if name != "properties"} == {
            name: value for name, value in fields.items() if name != "properties"
        }
        shown = describe(back).properties
        shown.pop(RESERVED, None)
        assert (shown, back.body) == (properties, pack_body(view.kind, body))


SHORT = st.none() | st.text(min_size=1, max_size=20)
FIELD_VALUES = st.recursive(
    st.one_of(
        st.none(),
        st.booleans(),
        st.integers(-(1 << 63), (1 << 63) - 1),
        st.text(max_size=8),
        st.binary(max_size=8),
        st.decimals(-1000, 1000, places=3),
        st.integers(0, 1 << 33).map(lambda at: datetime.datetime.fromtimestamp(at, datetime.UTC)),
    ),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)
HEADER_NAMES = NAMES | st.sampled_from(["x-death", "x-exchange", "x-opt-a", "é" * 127])
BASIC_PROPERTIES = st.fixed_dictionaries(
    dict.fromkeys(["content_encoding", "correlation_id", "message_id", "type", "app_id"], SHORT)
    | {
        "content_type": SHORT | st.sampled_from(["text/html", *IMPLIED_TYPES]),
        "reply_to": SHORT | st.sampled_from(["/queues/a", "topic:a", "queue:a", "a@b"]),
        "timestamp": st.none() | st.integers(0, 1 << 50),
        "user_id": st.none() | st.just("guest"),
        "headers": st.none() | st.dictionaries(HEADER_NAMES, FIELD_VALUES, min_size=1, max_size=5),
    }
)


@seeded
@given(st.binary(max_size=8) | st.text(max_size=300).map(str.encode), BASIC_PROPERTIES)
def test_any_amqp091_message_survives_the_other_formats(body, fields):
    sent = from_091(body, delivery_mode=1, **fields)
    for way in ([AMQP10], [NATIVE], [AMQP10, NATIVE], [NATIVE, AMQP10]):
        received, properties = by_pika(functools.reduce(convert, way, sent))
        headers = properties.headers or {}
        headers.pop(RESERVED, None)
        properties.headers = headers or None
        assert (received, vars(properties)) == (body, vars(by_pika(sent)[1])), way


@pytest.mark.parametrize("format", [NATIVE, AMQP10])
def test_amqp091_survives_the_other_formats(format):
    headers = {"n": 1, "big": 1 << 40, "d": decimal.Decimal("1.5"), "x-a": b"\xff", "t": {"a": [1]}}
    headers["at"] = datetime.datetime(2024, 1, 2, tzinfo=datetime.UTC)
    fields = {"content_type": "text/html", "content_encoding": "utf-8", "correlation_id": "c"}
    fields |= {"reply_to": "a/b c", "message_id": "m", "timestamp": 5, "type": "t", "app_id": "a"}
    sent = from_091(b"<p>", headers=headers, user_id="guest", **fields)
    body, properties = by_pika(convert(sent, format))
    properties.headers.pop(RESERVED, None)
    assert (body, properties.headers) == (b"<p>", by_pika(sent)[1].headers)
    assert {name: getattr(properties, name) for name in fields} == fields
    assert properties.user_id == "guest"


@pytest.mark.parametrize(
    ("sections", "body", "content_type"),
    [
        ([(0x77, '{"a": "é"}')], '{"a": "é"}'.encode(), "text/plain; charset=utf-8"),
        ([(0x77, b"\0\xff")], b"\0\xff", "application/octet-stream"),
        ([(0x75, b"ab")], b"ab", None),
        ([(0x75, b"ab"), (0x75, b"cd")], b"abcd", "application/octet-stream"),
        ([(0x77, {"a": amqp.Int(1), 2: b"hi"})], b'{"a":1,"2":"aGk="}', "application/json"),
        ([(0x76, [1, "a"]), (0x76, [float("inf")])], b'[1,"a","Infinity"]', "application/json"),
        ([(0x77, amqp.Timestamp(0))], b'"1970-01-01T00:00:00+00:00"', "application/json"),
        ([(0x77, None)], b"", None),
        ([], b"", None),
    ],
)
def test_bodies_are_readable_in_amqp091_and_come_back(sections, body, content_type):
    payload = b"".join(section(*pair) for pair in sections)
    received, properties = by_pika(from_10(payload))
    assert (received, properties.content_type) == (body, content_type)
    assert meaning(payload_of(from_091(received, properties))) == meaning(payload)


@pytest.mark.parametrize("body", [section(0x75, b"a"), section(0x77, "a")])
def test_an_ordinary_message_needs_no_reserved_header(body):
    sent = from_10(section(0x73, ["id", None, None, "news"]), section(0x74, {"a": "b"}), body)
    properties = by_pika(sent)[1]
    assert (properties.headers, properties.type, properties.message_id) == (
        {"a": "b"},
        "news",
        "id",
    )
    assert describe(convert(sent, NATIVE)).properties == {"a": "b"}


TYPED = (
    section(0x72, {amqp.Symbol("x-opt-jms-msg-type"): amqp.Byte(2)})
    + section(0x73, [uuid.UUID(int=5), b"guest", "/queues/q"])
    + section(0x74, {"long": 1, "short": amqp.Short(2), "symbol": amqp.Symbol("s")})
    + section(0x77, {"a": amqp.UByte(1)})
)


def test_a_message_that_pika_publishes_again_has_its_types():
    assert meaning(payload_of(from_091(*by_pika(from_10(TYPED))))) == meaning(TYPED)


def test_what_was_changed_meanwhile_wins():
    _, properties = by_pika(from_10(TYPED))
    properties.message_id = "new"
    properties.headers |= {"short": "two", "added": True}
    del properties.headers["symbol"]
    received = by_proton(from_091(b'{"a":300}', properties))
    assert (bytes(received.body), received.content_type) == (b'{"a":300}', "application/json")
    assert received.properties == {"long": 1, "short": "two", "added": True}
    assert (received.id, received.address, received.annotations) == ("new", "/queues/q", None)


def forged(items):
    return from_091(b"1", headers={RESERVED: base64.b64encode(encode(items)).decode(), "a": 1})


def test_the_reserved_header_never_sets_the_user():
    _, properties = by_pika(from_10(TYPED))
    properties.user_id = None
    assert not by_proton(from_091(b"", properties)).user_id
    claim = forged([[0, 0, False], True, None, {1: b"admin", 2: "there"}])
    assert (by_proton(claim).address, by_proton(claim).user_id) == ("there", b"")
    for number in range(-12, 12):
        assert (
            describe(convert(forged([[0, 0, False], True, {number: "a"}]), NATIVE)).user_id is None
        )


def assert_converts(message):
    for format in FORMATS:
        converted = FormatConverter(format, 4076).convert(message) if format == AMQP091 else message
        converted = convert(converted, format)
        describe(converted)
        assert converted.format == format
    from_10(payload_of(message))


@seeded
@given(payloads(), VALUES, st.randoms(use_true_random=False))
def test_a_forged_header_does_no_harm(payload, value, random):
    converted = convert(from_10(payload), AMQP091)
    header = (describe(converted).properties or {}).get(RESERVED, "RQ==")
    data = base64.b64decode(header)
    items = decode(zlib.decompress(data) if data[0] == 0x78 else data) + [None] * 9
    target = random.choice(
        [item for item in [items, *items] if item and type(item) in (list, dict)]
    )
    target[random.choice(list(range(len(target)) if type(target) is list else target))] = value
    format_of(converted).annotate(converted, {RESERVED: base64.b64encode(encode(items)).decode()})
    assert_converts(converted)


@pytest.mark.parametrize(
    "header",
    ["too-large", "", 5, None, base64.b64encode(zlib.compress(b"\xb0\4\0\0\0" + bytes(1 << 26)))],
    ids=lambda header: str(header)[:10],
)
def test_a_header_that_makes_no_sense_is_an_ordinary_one(header):
    received = by_proton(from_091(b"a", headers={RESERVED: header}))
    assert (bytes(received.body), list(received.annotations)) == (b"a", [RESERVED])


@seeded
@given(payloads(), st.randoms(use_true_random=False))
def test_whatever_is_accepted_converts(payload, random):
    data = bytearray(payload or b"\0")
    data[random.randrange(len(data))] = random.randrange(256)
    try:
        message = from_10(bytes(data))
    except ProtocolError:
        return
    assert_converts(message)


def nested(depth):
    return [nested(depth - 1)] if depth else []


@pytest.mark.parametrize(
    "message",
    [
        from_native(nested(500)),
        from_native(10**5000, message_id={"a": [10**5000]}, timestamp_ms=-(10**30)),
        from_native({1: 2, "1": 3, None: decimal.Decimal("sNaN")}, properties={"é" * 200: 1 << 70}),
        from_native(
            b"", properties={"d": decimal.Decimal("1e999999"), "s": decimal.Decimal("sNaN")}
        ),
        Message(NATIVE, from_native("").properties, b"\xff", NOWHERE),
        Message(NATIVE, from_native([]).properties, b"\xc7\1\x63x", NOWHERE),
        from_091(b"\xff", content_type="text/plain", message_id=b"\xff", timestamp=(1 << 64) - 1),
        from_10(b"\0\x53\x77\xa1\1\xff"),
        from_10(bytes.fromhex("005377f000000005ffffffff40")),
    ],
)
def test_odd_messages_convert(message):
    assert_converts(message)


@pytest.mark.parametrize("format", FORMATS)
def test_a_long_body_converts_like_a_short_one(format):
    for piece in (b"a", "é".encode(), b"\xff"):
        converted = []
        for body in (piece * 300, piece * 40_000):
            sent = [from_091(body), from_091(body, content_type="text/plain"), from_native(body)]
            sent += [Message(NATIVE, from_native("").properties, body, NOWHERE)]
            sent += [from_10(b"\0\x53\x77\xb1" + len(body).to_bytes(4) + body)]
            results = [convert(message, format) for message in sent]
            assert [result.body for result in results] == [body] * len(sent)
            converted.append([result.properties for result in results])
        assert converted[0] == converted[1]
    rows = ["row"] * 20_000
    assert json.loads(convert(convert(from_native(rows), format), AMQP091).body) == rows


def test_a_native_body_of_too_many_values_is_passed_on_as_its_bytes():
    sent = from_native([None] * (1 << 21))
    body, properties = by_pika(sent)
    assert (body, properties.content_type) == (sent.body, "application/msgpack")


def test_nested_headers_reach_amqp10_as_annotations():
    headers = {"eta": None, "timelimit": [None, None], "x-tree": {"a": [1]}, "n": 1}
    received = by_proton(from_091(b"", headers=headers))
    assert received.properties == {"eta": None, "n": 1}
    assert type(received.properties["n"]) is proton.int32
    assert received.annotations == {"x-opt-header-timelimit": [None, None], "x-tree": {"a": [1]}}


@pytest.mark.parametrize(
    ("content_type", "is_text"),
    [
        ("text/plain", True),
        ('Text/CSV; charset="UTF-8"', True),
        ("text/plain; charset=utf-16", False),
        ("application/json", False),
        (None, False),
    ],
)
def test_text_is_known_by_its_content_type(content_type, is_text):
    assert isinstance(by_proton(from_091(b"a\0", content_type=content_type)).body, str) == is_text


def test_the_header_stays_small_for_a_large_body():
    rows = [{"id": amqp.Int(n), "tag": amqp.Symbol(f"t{n}")} for n in range(20_000)]
    payload = section(0x77, rows)
    body, properties = by_pika(from_10(payload), 4076)
    assert json.loads(body) == rows
    assert meaning(payload_of(from_091(body, properties))) == meaning(payload)


def test_a_small_header_says_what_did_not_fit():
    noise = b"".join(uuid.uuid5(uuid.NAMESPACE_OID, str(n)).bytes for n in range(500))
    hidden = from_10(section(0x74, {"a": "b"}), section(0x78, {amqp.Symbol("x-f"): noise}))
    assert by_pika(hidden, 4076)[1].headers == {"a": "b", RESERVED: "too-large"}
    headers = {"a": "b", "large": noise}
    for message in from_10(section(0x74, headers)), from_091(b"", headers=headers):
        received = by_pika(message, 4076)[1].headers
        assert received == {"a": "b", RESERVED: "too-large; headers were left out"}
        assert describe(message).properties == headers


@pytest.mark.parametrize("format", FORMATS)
def test_a_remembered_conversion_equals_a_fresh_one(format):
    messages = []
    for body in (b"a", b"b" * 300, b"\xff", b"c"):
        messages += [from_091(body), from_091(body, content_type="text/plain"), from_native(body)]
        messages += [
            Message(NATIVE, from_native("").properties, body, NOWHERE),
            from_native([body]),
        ]
        messages += [from_10(section(0x75, body)), from_10(section(0x77, body))]
        messages += [from_10(b"\0\x53\x77\xb1" + len(body).to_bytes(4) + body)]
    changes = [("id", 1), ("durable", True), ("priority", 3), ("address", address_of("x", "k"))]
    changes += [("expires_at_ms", NOW + 5), ("expires_at_ms", NOW + (1 << 40))]
    converter = FormatConverter(format)
    for name, value in changes:
        for message in messages:
            setattr(message, name, value)
            remembered, fresh = converter.convert(message), convert(message, format)
            assert (remembered.properties, remembered.body) == (fresh.properties, fresh.body)
    if format != NATIVE:
        first, second = (converter.convert(from_native(body, type="t")) for body in (b"a", b"b"))
        assert first.properties is second.properties


@pytest.mark.parametrize("format", FORMATS)
def test_the_reply_queue_can_be_changed(format):
    message = convert(from_native("body", properties={"a": "b"}), format)
    assert format_of(message).reply_to(message) is None
    for name in ("replies", "amq.remote.r1/a b"):
        format_of(message).set_reply_to(message, name)
        view = format_of(message).read(message)
        assert (format_of(message).reply_to(message), view.reply_to) == (name, name)
        assert (view.body, view.properties) == ("body", {"a": "b"})
