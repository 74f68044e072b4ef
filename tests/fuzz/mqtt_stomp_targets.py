"""Targets that talk to a whole router in MQTT and STOMP."""

import contextlib
import functools
import io
import secrets
from unittest import mock

from testbed import mqtt
from testbed.captures import trace_of
from testbed.proxy import DOWN, UP
from tests.fuzz import seeds_mqtt, seeds_stomp
from tests.fuzz.bystanders import bystanders
from tests.fuzz.edits import Script, chosen
from tests.fuzz.rig import Line, in_a_router
from tests.fuzz.router_targets import say_in_some_way
from tests.fuzz.seeds_mqtt import ODDITIES_MQTT, packet_of
from tests.fuzz.seeds_stomp import ODDITIES_STOMP, frame_of
from tests.fuzz.speakers import frame_091
from tests.fuzz.target import raw, scripted

_BETWEEN = b"<>"
_MQTT_SCENES = [
    (version, scenes)
    for version in (500, 311, 500, 310)
    for scenes in ([seeds_mqtt.CLEAN], [seeds_mqtt.PERSISTENT, seeds_mqtt.RESUMED])
]


def known_session_ids():
    """A STOMP client acknowledges with an id that holds its session's."""
    return mock.patch.object(secrets, "token_hex", lambda size: "ab" * size)


def mqtt_steps(version):
    """Return the packets of each of a few connections."""
    scenes = (seeds_mqtt.CLEAN, seeds_mqtt.PERSISTENT, seeds_mqtt.RESUMED)
    return [[packet_of(version, *step) for step in steps] for steps in scenes]


def stomp_steps(version):
    return [[frame_of(*step) for step in seeds_stomp.conversation(version)]]


@in_a_router
async def converse(rig, *connections):
    """Return each thing that the connections say, one after another, with the router's answer."""
    said = []
    with known_session_ids():
        async with bystanders(rig):
            for steps in connections:
                line = Line(rig)
                for data in filter(None, steps):
                    await line.say(data)
                    said.append((data, line.take()))
                line.leave()
                await rig.settle()
    return said


@contextlib.asynccontextmanager
async def _subscribers(rig):
    """All that is published also reaches `q`, and subscribers whose packets must be well-formed."""
    async with bystanders(rig):
        await rig.lines[0].say(
            frame_091("queue.bind", {"queue": "q", "exchange": "amq.topic", "key": "#"})
        )
        lines = {version: Line(rig) for version in (311, 500)}
        for version, line in lines.items():
            login = mqtt.connect_packet(version, f"bystander {version}", clean=version == 500)
            await line.say(login, mqtt.subscribe_packet(version, ["#"]))
        stomp = Line(rig)
        subscription = {"destination": "/topic/#", "id": "1"}
        await stomp.say(frame_of("CONNECT", {}), frame_of("SUBSCRIBE", subscription))
        yield
        await rig.settle(600)
        for line in [*lines.values(), stomp]:
            assert not line.connection.closed, f"a subscriber was cut off: {line.heard[-200:]}"
        for version, line in lines.items():
            heard = io.BytesIO(line.heard)
            while heard.tell() < len(line.heard):
                found = mqtt.read_packet(version, heard)
                assert found.kind != mqtt.PUBLISH or found.topic
                assert not set(found.topic) & set("+#\0")


@scripted(len(_MQTT_SCENES))
@in_a_router
async def mqtt_packets(rig, data):
    version, scenes = chosen(_MQTT_SCENES, data)
    async with _subscribers(rig):
        for steps, edits in zip(scenes, (data, data[:1] + data[:0:-1]), strict=False):
            script = Script(steps, edits, seeds_mqtt.SPARES, ODDITIES_MQTT)
            packets = script.encoded(functools.partial(packet_of, version))
            await say_in_some_way(rig, Line(rig), packets, data)


@scripted(len(seeds_stomp.VERSIONS))
@in_a_router
async def stomp_frames(rig, data):
    steps = seeds_stomp.conversation(chosen(seeds_stomp.VERSIONS, data))
    with known_session_ids():
        async with _subscribers(rig):
            script = Script(steps, data, seeds_stomp.SPARES, ODDITIES_STOMP)
            await say_in_some_way(rig, Line(rig), script.encoded(frame_of), data)


def _whole_conversations():
    said = [each for version in mqtt.VERSIONS for each in mqtt_steps(version)]
    said += [each for version in seeds_stomp.VERSIONS for each in stomp_steps(version)]
    return [b"".join(each) for each in said]


@raw(_whole_conversations)
@in_a_router
async def mqtt_and_stomp_bytes(rig, data):
    """Bytes are changed directly, which tries the framing."""
    with known_session_ids():
        async with _subscribers(rig):
            await Line(rig).say(*(data[at : at + 97] for at in range(0, len(data), 97)))


@functools.cache
def _traced_conversations():
    scenes = [(mqtt_steps, version) for version in mqtt.VERSIONS]
    scenes += [(stomp_steps, version) for version in seeds_stomp.VERSIONS]
    both_ways = [converse(steps(version)[0]) for steps, version in scenes]
    return [_BETWEEN.join(map(b"".join, zip(*each, strict=True))) for each in both_ways]


@raw(_traced_conversations)
def mqtt_and_stomp_traces(data):
    """What the client said comes first, and then what the router answered."""
    up, _, down = data.partition(_BETWEEN)
    trace_of([(way, said) for way, said in ((UP, up), (DOWN, down)) if said], size=300)
