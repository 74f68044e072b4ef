"""Targets for `parleymq trace`: capture files, and every stack's describer, in every output."""

import contextlib
import functools

import dpkt

from parleymq.cli.trace.capture import NotACapture
from parleymq.negotiation import Answer, offer
from parleymq.stacks.kit.table import TableStack
from testbed import amqp091, amqp10, stream
from testbed.captures import Trace, pcap_of, records_of, relinked, trace_of
from testbed.proxy import DOWN, UP
from tests.fuzz import hearers, seeds, seeds_10, seeds_stream, speakers
from tests.fuzz.client_targets import told_to_shovel
from tests.fuzz.edits import Script, chosen
from tests.fuzz.oddities import ODDITIES_10
from tests.fuzz.rig import REGISTRY
from tests.fuzz.target import raw, scripted

_TABLE_STACKS = [
    stack
    for family in ("smqp", "smqpr", "mgmt", "smqpha")
    for stack in REGISTRY.stacks(family, TableStack)
]
_LINKS = {
    1: bytes(12) + b"\x08\0",
    113: bytes(14) + b"\x08\0",
    276: b"\x08" + bytes(19),
    0: bytes(4),
}


def _real_captures():
    files = []
    for chunks, (link_type, header) in zip(
        hearers.real_conversations() * 2, _LINKS.items(), strict=False
    ):
        records = records_of(chunks, size=300)
        late = records[:2] + records[5:9] + records[10:][::-1]
        files += [pcap_of(records), pcap_of(late), pcap_of(records_of(chunks, host="::1"))]
        files.append(relinked(records, link_type, header.__add__, dpkt.pcapng.Writer))
    return files


@raw(_real_captures)
def captures(data):
    with contextlib.suppress(NotACapture):
        Trace(data)


def _amqp_091():
    up = speakers.OPENING_091 + seeds.AMQP_091
    opening = [(UP, amqp091.HEADER)]
    return opening, up, told_to_shovel("amqp091"), speakers.frame_091, [speakers.SPARES_091]


def _amqp_10():
    login = ["sasl-init", {"mechanism": "PLAIN", "initial_response": b"\0a\0b"}]
    up = [login, ["header", {"bytes": amqp10.AMQP}], *speakers.OPENING_10]
    up += [step for scene in seeds_10.SCENES[::-1] for step in scene]
    vocabulary = [speakers.SPARES_10, ODDITIES_10]
    return [(UP, amqp10.SASL)], up, told_to_shovel("amqp10"), speakers.frame_10, vocabulary


def _stream():
    first, *up = seeds_stream.OPENING + seeds_stream.STREAMS + seeds_stream.SUPER_STREAMS
    told = b"".join(data for way, data in hearers.recorded(*REGISTRY.stacks("stream")) if not way)
    down = list(map(list, stream.frames_in(told)))
    return [(UP, seeds_stream.frame(*first))], up, down, seeds_stream.frame, [seeds_stream.SPARES]


def _native(stack):
    opening = [(UP, offer(stack.family, [stack]).encode()), (DOWN, Answer(stack.version).encode())]
    up, down = (
        hearers.native_steps(stack, b"".join(d for w, d in hearers.recorded(stack) if w == way))
        for way in (True, False)
    )
    encode = functools.partial(speakers.native_frame, stack)
    return opening, up[:25], down[:25], encode, [speakers.native_spares(stack)]


_CONVERSATIONS = [_amqp_091, _amqp_10] * 5 + [_stream] * 2
_CONVERSATIONS += [functools.partial(_native, stack) for stack in _TABLE_STACKS]
_made = functools.cache(lambda conversation: conversation())


@scripted(len(_CONVERSATIONS))
def describers(data):
    """The same edits go to both directions, whose frames then take turns."""
    opening, up, down, encode, vocabulary = _made(chosen(_CONVERSATIONS, data))
    said = [
        (number, way, frame)
        for way, steps in ((UP, up), (DOWN, down))
        for number, frame in enumerate(Script(steps, data, *vocabulary).encoded(encode))
    ]
    trace_of(opening + [(way, frame) for _, way, frame in sorted(said)], size=60_000, step=0.3)
