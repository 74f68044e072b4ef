"""Turns what was really said back into steps, which can be edited and encoded again."""

import functools
import re
from pathlib import Path

import parleymq
from parleymq.stacks.amqp091 import codec as codec_091
from parleymq.stacks.amqp10 import performatives
from parleymq.stacks.kit.codec import Codec
from parleymq.stacks.model.formats.amqp10.types import Decoder
from parleymq.stacks.model.values import unpack_value
from testbed import amqp091, captures

_RECORDINGS = Path(__file__).parents[1] / "stacks/recordings"


def native_steps(stack, data):
    codec, at, steps = Codec(stack.table), 0, []
    while at < len(data):
        start, at = at + 4, at + 4 + int.from_bytes(data[at : at + 4])
        frame = codec.decode(data, start, at, 0)
        steps.append([frame.name, frame.fields, list(map(_native_message, frame.messages))])
    return steps


def _native_message(message):
    envelope = {"durable": message.durable, "priority": message.priority, "ttl_ms": 0}
    envelope |= {"exchange": message.address.exchange, "routing_key": message.address.key}
    properties = message.properties and unpack_value(message.properties)
    return envelope | {"deliveries": 0, "properties": properties, "body": message.body}


def steps_091(data):
    at, steps = 0, []
    while at < len(data):
        kind, channel, start = data[at], int.from_bytes(data[at + 1 : at + 3]), at + 7
        end = start + int.from_bytes(data[at + 3 : start])
        if kind == amqp091.METHOD:
            method, fields = codec_091.decode(data, start, end)
            steps.append([method.name, fields | {"channel": channel}])
        else:
            steps[-1].append(data[start if kind == amqp091.BODY else start + 12 : end])
        at = end + 1
    return steps


def steps_10(data):
    at, steps = 0, []
    while at < len(data):
        start, at = at, at + 8
        if data.startswith(b"AMQP", start):
            steps.append(["header", {"bytes": data[start:at]}])
            continue
        at = start + int.from_bytes(data[start : start + 4])
        composite, payload_at = performatives.decode(data, start + 8, at)
        fields = {name: value for name, value in composite.fields.items() if value is not None}
        decoder, sections = Decoder(data, payload_at, at), []
        while decoder.position < at:
            section = decoder.value()
            sections.append([int(section.descriptor), section.value])
        channel = int.from_bytes(data[start + 6 : start + 8])
        steps.append([composite.name, fields | {"channel": channel}, sections])
    return steps


@functools.cache
def recorded(stack):
    """A stack's recording, as whether each frame goes up, and its bytes."""
    text = (_RECORDINGS / f"{stack.family}-{stack.version}.txt").read_text()
    lines = re.findall(r"^([<>]) \w+ (\w+)$", text, re.MULTILINE)
    return [(way == ">", bytes.fromhex(data)) for way, data in lines]


def real_conversations():
    """What Proton, pika and the native client say to a real router, and its answers."""
    with parleymq.Router() as router:
        return [captures.overheard(router.port, client) for client in captures.HELLOS]
