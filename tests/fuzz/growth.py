"""`python -m tests.fuzz.growth`: does eight times the input take about eight times the CPU?

A fuzzer's inputs are too small to show that, so each shape here is built at two sizes.
"""

import contextlib
import logging
import sys
import time
import uuid

from parleymq.negotiation import Answer, offer
from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.formats.amqp10.values import Array, Described, Pairs, Symbol
from parleymq.swiftlets.selectors.compiler import SelectorCompiler
from testbed import amqp091, mqtt, stomp
from testbed.captures import trace_of
from testbed.proxy import DOWN, UP
from tests.fuzz import seeds, seeds_10, speakers
from tests.fuzz.bystanders import CLIENT_STACKS, bystanders
from tests.fuzz.rig import Line, in_a_router
from tests.fuzz.speakers import frame_091, frame_10, native_frame
from tests.fuzz.targets import TARGETS

SIZES = (1000, 8000)
MOST_GROWTH = 20
_NOISE_SECONDS = 0.05
_NEWEST = CLIENT_STACKS[-1]
_COLLIDING = 2**61 - 1


@in_a_router
async def _routed(rig, speak, *steps):
    async with bystanders(rig):
        line = await speak(rig)
        await line.say(*steps)


def _through_091(*steps):
    frames = [step if isinstance(step, bytes) else frame_091(*step) for step in steps]
    _routed(speakers.speak_091, b"".join(frames))


def _through_10(*steps):
    frames = [frame_10(*step) for step in (seeds_10.attach(0, False, "q"), *steps)]
    _routed(speakers.speak_10, b"".join(frames))


def _sections(*sections):
    payload = speakers.payload_10(sections)
    starts = range(0, len(payload), 60_000)
    pieces = [seeds_10.transfer(0, 0, payload[at : at + 60_000], more=True) for at in starts]
    _through_10(*pieces, seeds_10.transfer(0, 0, b""))


def _native(properties, body=b"", count=1):
    message = seeds.native_message() | {"properties": properties, "body": body}
    send = native_frame(_NEWEST, "send", {"producer": 1, "sequence": 1}, [message] * count)
    _routed(lambda rig: speakers.speak_native(rig, _NEWEST, *seeds.NATIVE_SENDING), send)


async def _unknown_peer(rig):
    return Line(rig)


def _through_mqtt(*packets):
    _routed(_unknown_peer, mqtt.connect_packet(500, "c"), b"".join(packets))


def _through_stomp(*pieces):
    _routed(_unknown_peer, stomp.encode("CONNECT", accept_version="1.2"), *pieces)


def _headers(headers):
    _through_091(["basic.publish", {"key": "q"}, {"headers": headers}, b"x"])


def _wildcards(words):
    pattern, key = "#.a." * words + "b", "a." * 2 * words
    _through_091(
        ["queue.bind", {"queue": "q", "exchange": "amq.topic", "key": pattern}],
        ["basic.publish", {"exchange": "amq.topic", "key": key}, {}, b"x"],
    )


def _traced(data):
    greeting = [(UP, offer("smqp", [_NEWEST]).encode()), (DOWN, Answer(_NEWEST.version).encode())]
    trace_of([*greeting, (UP, data)], size=60_000)


def _false_starts(count, between=b""):
    start = between + (count * 50).to_bytes(4) + (count * 40).to_bytes(4) + b"\x91\x01"
    _traced(b"\xff" * 9 + start * count + bytes(count * 50))


def _selector(text):
    with contextlib.suppress(ParleyError):
        SelectorCompiler().compile(text)


def _names(count):
    return [f"{number:x}" for number in range(count)]


def _urls(count):
    return " ".join(f"a://u:{name}@h" for name in _names(count))


SHAPES = {
    "0-9-1 headers": lambda n: _headers(dict.fromkeys(_names(n), 1)),
    "0-9-1 CC": lambda n: _headers({"CC": _names(n)}),
    "0-9-1 x-death": lambda n: _headers({"x-death": [{"queue": q} for q in _names(n // 2)]}),
    "0-9-1 body frames": lambda n: _through_091(
        frame_091("basic.publish", {"key": "q"}) + amqp091.content_frame(n, b"\0\0", 1),
        amqp091.frame(amqp091.BODY, 1, b"x") * n,
    ),
    "0-9-1 consumers": lambda n: _through_091(*[["basic.consume", {"queue": "q"}]] * (n // 4)),
    "topic wildcards": lambda n: _wildcards(n // 130),
    "1.0 data sections": lambda n: _sections(*[[0x75, b"x"]] * n),
    "1.0 sequences": lambda n: _sections(*[[0x76, [1]]] * n),
    "1.0 annotations": lambda n: _sections([0x72, dict.fromkeys(map(Symbol, _names(n)), 1)]),
    "1.0 properties": lambda n: _sections([0x74, dict.fromkeys(_names(n), 1.5)], [0x77, 1]),
    "1.0 colliding keys": lambda n: _sections(
        [0x77, Pairs([(uuid.UUID(int=k * _COLLIDING), 0) for k in range(n // 2)])]
    ),
    "1.0 repeated keys": lambda n: _sections([0x77, Pairs([("k", k) for k in range(n)])]),
    "1.0 described array": lambda n: _sections(
        [0x77, [Described(Symbol("d" * n), 1), Array(Symbol, _names(n))]]
    ),
    "1.0 empty transfers": lambda n: _through_10(*[seeds_10.transfer(0, 0, b"", more=True)] * n),
    "1.0 links": lambda n: _through_10(*(seeds_10.attach(h, True, "q") for h in range(1, n // 8))),
    "MQTT filters": lambda n: _through_mqtt(
        mqtt.subscribe_packet(500, [f"{name}/#" for name in _names(n)]),
        mqtt.unsubscribe_packet(500, [f"{name}/#" for name in _names(n)[::-1]]),
    ),
    "MQTT levels": lambda n: _through_mqtt(
        mqtt.subscribe_packet(500, ["+/" * n + "#"]), mqtt.publish_packet(500, "a/" * n)
    ),
    "MQTT user properties": lambda n: _through_mqtt(
        mqtt.publish_packet(500, "t", user=[(name, "v") for name in _names(n // 8)])
    ),
    "MQTT retained topics": lambda n: _through_mqtt(
        *(mqtt.publish_packet(500, name, b"x", retain=True) for name in _names(n)),
        mqtt.subscribe_packet(500, ["+"]),
    ),
    "STOMP headers": lambda n: _through_stomp(
        stomp.encode("SEND", dict.fromkeys(_names(n // 5), "\\c"), destination="/amq/queue/q")
    ),
    "STOMP body in pieces": lambda n: _through_stomp(
        b"SEND\ndestination:/amq/queue/q\n\n", *[b"x" * 100] * (n // 4), b"\0"
    ),
    "native properties": lambda n: _native({"properties": dict.fromkeys(_names(n), 1)}),
    "native long names": lambda n: _native({"properties": {"n" * 255 + k: 1 for k in _names(n)}}),
    "native long number": lambda n: _native({"kind": 2, "message_id": 7 << 99 * n}, 7 << 99 * n),
    "native false lengths": lambda n: _native((b"\xdd" + (n * 9).to_bytes(4)) * (n // 8) * 20),
    "native batch": lambda n: _native(b"", count=n // 8),
    "trace false starts": _false_starts,
    "trace bad frames": lambda n: _false_starts(n, native_frame(_NEWEST, "heartbeat", {})),
    "trace passwords": lambda n: _traced(native_frame(_NEWEST, "connect", {"vhost": _urls(n)})),
    "selector brackets": lambda n: _selector("(" * n + "a" + ")" * n),
    "selector quotes": lambda n: _selector("a LIKE '" + "''" * n),
    "admin words": lambda n: TARGETS["admin"].run(b"a " * n),
    "URL hosts": lambda n: TARGETS["addresses"].run(b"smqp://" + b"a," * n + b"@" * n),
    "definitions comments": lambda n: TARGETS["definition_files"].run(b'/* "\\' * n * 9),
}


def _seconds(shape, size):
    began = time.process_time()
    shape(size)
    return time.process_time() - began


def main():
    logging.lastResort, is_linear = None, True
    for name, shape in SHAPES.items():
        if any(word in name for word in sys.argv[1:] or [""]):
            shape(10)
            small, large = (_seconds(shape, size) for size in SIZES)
            is_steep = large > MOST_GROWTH * small + _NOISE_SECONDS
            is_linear &= not is_steep
            print(f"{name}: {small:.3f} s, {large:.3f} s{' FAULT' * is_steep}", flush=True)
    return not is_linear


if __name__ == "__main__":
    sys.exit(main())
