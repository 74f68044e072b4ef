"""Targets for the three message formats: whatever one accepts, every consumer can be given."""

import contextlib
import functools

import pika.spec

from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.formats.amqp10 import payload
from parleymq.stacks.model.formats.amqp10.types import Decoder
from parleymq.stacks.model.formats.amqp10.writer import encode
from parleymq.stacks.model.formats.conversion import FormatConverter, convert, describe, format_of
from parleymq.stacks.model.formats.native.format import check_properties
from parleymq.stacks.model.message import AMQP091, AMQP10, NATIVE, NOWHERE, Message
from parleymq.stacks.model.values import pack_value, unpack_value
from parleymq.swiftlets.selectors.compiler import SelectorCompiler
from tests.fuzz import seeds
from tests.fuzz.edits import Script, chosen
from tests.fuzz.oddities import ODDITIES_10
from tests.fuzz.speakers import payload_10, properties_091, sized
from tests.fuzz.target import raw, scripted

_FORMATS = (NATIVE, AMQP091, AMQP10)
_SMALLEST_FRAME_BYTES = 4096 - 20
_SELECTORS = SelectorCompiler()


def _accepted(format, data):
    """The message, if a stack would take it. Before flat properties stands their length."""
    if format == AMQP10:
        return payload.parse_message(data, NOWHERE, 0)
    split = 4 + int.from_bytes(data[:4])
    message = Message(format, data[4:split], data[split:], NOWHERE)
    (check_properties(message.properties) if format == NATIVE else describe(message))
    return message


def _as_sent(message):
    if message.format == AMQP10:
        return payload.payload_of(message)
    return sized(message.properties) + message.body


def _pass_on(format, data):
    try:
        message = _accepted(format, data)
    except ParleyError:
        return
    _SELECTORS.compile(f"{seeds.SELECTOR} OR JMSXGroupID = 'g'").matches(message)
    for other in _FORMATS:
        # A shovel or a client publishes what it was given, so that must be acceptable too.
        again = _accepted(other, _as_sent(convert(message, other)))
        _as_sent(convert(again, format))
    small = FormatConverter(AMQP091, _SMALLEST_FRAME_BYTES).convert(message)
    assert len(small.properties) <= _SMALLEST_FRAME_BYTES
    payload.PayloadWriter().prepare(message, 1, 0)
    own = format_of(message)
    own.reply_to(message)
    own.set_reply_to(message, "elsewhere")
    own.clear_user_id(message)
    own.clear_expiry(message)
    own.annotate(message, {"x-death": [{"count": 1}]})
    assert own.reply_to(_accepted(format, _as_sent(message))) == "elsewhere"


def _encode(format, *parts):
    if format == AMQP10:
        return payload_10(*parts)
    if format == AMQP091:
        return sized(properties_091(parts[0])) + parts[1]
    return sized(pack_value(parts[0])) + pack_value(parts[1])


@functools.cache
def _steps():
    """Each format's own message, and each other's in it, with the header that keeps the rest."""
    native = seeds.native_message()
    steps = [
        [NATIVE, native["properties"], native["body"]],
        [AMQP091, *seeds.message_091()],
        [AMQP10, seeds.message_10()],
        *(
            [AMQP10, [*seeds.message_10()[:4], *body]]
            for body in ([[0x75, b"a"], [0x75, b"b"]], [[0x76, [1]], [0x76, []]], [[0x77, "t"]])
        ),
    ]
    for step in steps[1:]:
        message = _accepted(step[0], _encode(*step))
        flat = convert(message, NATIVE)
        steps.append([NATIVE, unpack_value(flat.properties), flat.body])
        flat, fields = convert(message, AMQP091), pika.spec.BasicProperties()
        given = vars(fields.decode(flat.properties))
        steps.append([AMQP091, {k: v for k, v in given.items() if v is not None}, flat.body])
    return steps


@scripted(16)
def conversions(data):
    step = chosen(_steps(), data)
    for encoded in Script([step], data, extra_values=ODDITIES_10).encoded(_encode):
        _pass_on(step[0], encoded)


def _encoded_messages():
    odd_keys = [NATIVE, {"kind": 2}, {(1, (2,)): 3, None: 4}]
    every_type = [AMQP10, [[0x74, {"a": ODDITIES_10}], [0x77, ODDITIES_10]]]
    return [bytes([step[0]]) + _encode(*step) for step in [*_steps(), odd_keys, every_type]]


@raw(_encoded_messages)
def formats(data):
    _pass_on(chosen(_FORMATS, data), data[1:])


@raw(lambda: [encode(ODDITIES_10), pack_value(seeds.headers())])
def values(data):
    """One value of AMQP 1.0, or of msgpack. What is read can be written and read again."""
    for read, write, refusal in (
        (lambda data: Decoder(data, 0, len(data)).value(), encode, ParleyError),
        (unpack_value, pack_value, ValueError),
    ):
        read_once = []
        with contextlib.suppress(refusal):
            read_once.append(read(data))
        for value in read_once:
            read(write(value))
