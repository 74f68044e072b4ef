import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from parleymq.stacks.model.errors import ProtocolError
from parleymq.stacks.model.formats.amqp10 import values as amqp
from parleymq.stacks.model.formats.amqp10.payload import (
    PayloadReader,
    PayloadWriter,
    addressing,
    find_bare_body,
    parse_message,
    parse_span,
    payload_of,
    split_bare_body,
)
from parleymq.stacks.model.formats.amqp10.sections import read_sections
from parleymq.stacks.model.formats.amqp10.writer import encode
from parleymq.stacks.model.formats.conversion import describe, format_of
from parleymq.stacks.model.message import NOWHERE
from tests.support.amqp10_values import payloads, section, seeded

NOW = 1_700_000_000_000
DATA = section(0x75, b"x")


def parse(*sections):
    return parse_message(b"".join(sections), NOWHERE, NOW)


@seeded
@given(payloads())
def test_the_bytes_are_untouched(payload):
    message = parse_span(b"ab" + payload + b"c", 2, len(payload) + 2, NOWHERE, NOW)
    assert payload_of(message) == payload


def test_long_encodings_are_untouched_too():
    payload = b"\0\xa3\x10amqp:header:list\xd0\0\0\0\6\0\0\0\1\x56\1"
    payload += b"\0\x80" + (0x75).to_bytes(8) + b"\xb0\0\0\0\2hi"
    message = parse(payload)
    assert (message.durable, message.body, payload_of(message)) == (True, b"hi", payload)


def test_the_envelope_is_filled():
    message = parse(
        section(0x70, [True, amqp.UByte(7), amqp.UInt(500)]),
        section(0x72, {amqp.Symbol("x-opt-delivery-time"): NOW + 9}),
        section(0x73, [None, b"ann", "/queues/q", "news"]),
    )
    assert (message.durable, message.priority) == (True, 7)
    assert (message.expires_at_ms, message.deliver_at_ms) == (NOW + 500, NOW + 9)
    found = addressing(message)
    assert (found.user_id, found.to, found.subject) == (b"ann", "/queues/q", "news")
    assert parse(section(0x73, [None] * 8 + [amqp.Timestamp(NOW + 1)])).expires_at_ms == NOW + 1
    assert addressing(parse(DATA)) is None


def test_delivery_annotations_end_at_the_router():
    header = section(0x70, [True])
    assert payload_of(parse(header, section(0x71, {}), DATA)) == header + DATA


@pytest.mark.parametrize(
    "sections",
    [
        [DATA, section(0x70, [])],
        [section(0x73, []), section(0x73, [])],
        [section(0x77, 1), section(0x77, 2)],
        [DATA, section(0x76, [])],
        [section(0x78, {}), DATA],
        [section(0x79, 1)],
        [section(0x75, "text")],
        [section(0x70, ["yes"])],
        [section(0x73, [None, "a user as text"])],
        [section(0x74, [1])],
        [DATA[:-1]],
        [b"\x40"],
    ],
)
def test_malformed_messages_are_refused(sections):
    with pytest.raises(ProtocolError):
        parse(*sections)


def test_a_redelivery_changes_only_the_header():
    message = parse(section(0x70, [True, None, None, True, amqp.UInt(1)]), DATA)
    message.deliveries = 2
    writer = PayloadWriter()
    writer.prepare(message, 2, NOW)
    assert writer.head + writer.body == section(0x70, [True, None, None, None, amqp.UInt(3)]) + DATA


@pytest.mark.parametrize(("waited_ms", "left_ms"), [(999, 5000), (1500, 3500), (6000, 1)])
def test_the_ttl_is_passed_on_less_the_time_in_the_queue(waited_ms, left_ms):
    message, writer = parse(section(0x70, [True, None, amqp.UInt(5000)]), DATA), PayloadWriter()
    message.arrived_at_ms = NOW
    writer.prepare(message, 0, NOW + waited_ms)
    assert writer.head + writer.body == section(0x70, [True, None, amqp.UInt(left_ms)]) + DATA


def outcome_of(read, payload):
    try:
        message = read(payload + b"\1\1", 0, len(payload), NOWHERE, NOW)
    except ProtocolError:
        return None
    envelope = message.durable, message.priority, message.expires_at_ms, message.deliver_at_ms
    return message.properties, message.body, envelope


@seeded
@given(payloads(), st.sampled_from([DATA, section(0x75, bytes(300))]), st.integers(1, 6))
def test_a_reader_that_remembers_agrees_with_a_fresh_parse(payload, more, cut):
    reader = PayloadReader()
    for whole in (payload, more):
        for sent in (whole, whole, whole[:-cut], whole + more, whole, whole[:-1] + b"\0"):
            assert outcome_of(reader.read, sent) == outcome_of(parse_span, sent)


@seeded
@given(payloads(), st.sampled_from([0x75, 0x77]), st.integers(0, 400))
def test_a_body_that_is_taken_apart_is_the_same(payload, code, split):
    properties = section(0x74, {"a": "b"})
    bare = properties + section(code, bytes(300))
    for sent in (payload, bare, bare + section(0x78, {}), bare[:-1]):
        body_at = find_bare_body(sent, 0, min(split, len(sent)))
        emptied, body = split_bare_body(sent[:body_at], sent[body_at:])
        assert bool(body) == (split >= len(bare) - 300) or sent is not bare
        apart, whole = outcome_of(parse_span, emptied), outcome_of(parse_span, sent)
        assert (apart and (apart[0], body or apart[1], apart[2])) == whole


def test_a_dead_letter_gets_its_history_and_loses_its_expiry():
    rest = section(0x74, {"n": amqp.Short(1)}) + DATA
    message = parse(section(0x70, [True, None, amqp.UInt(5)]), rest)
    death = [{"count": 1, "time": datetime.datetime.fromtimestamp(NOW // 1000, datetime.UTC)}]
    format_of(message).annotate(message, {"x-death": death})
    format_of(message).clear_expiry(message)
    assert describe(message).properties == {"n": 1, "x-death": death}
    payload = payload_of(message)
    assert payload.startswith(section(0x70, [True]))
    assert payload.endswith(rest)
    expected = {amqp.Symbol("x-death"): [{"count": 1, "time": amqp.Timestamp(NOW)}]}
    assert encode(read_sections(payload)[0x72]) == encode(expected)
