"""Targets that speak as another router, or as another instance of an HA group."""

import functools
from unittest import mock

from parleymq.negotiation import Answer, offer
from parleymq.stacks.kit.scram import MECHANISM, ScramCaller
from parleymq.stacks.model.notice import notice_for
from parleymq.stacks.model.route import Route
from parleymq.stacks.model.values import unpack_value
from parleymq.stacks.smqpr.engine.link import CallingEnd, DialOptions
from parleymq.swiftlets.routing.swiftlet import RoutingSwiftlet
from tests.fuzz import seeds, speakers
from tests.fuzz.bystanders import bystanders
from tests.fuzz.edits import Script, chosen
from tests.fuzz.hearers import native_steps
from tests.fuzz.rig import REGISTRY, Line, in_a_router, no_tracebacks
from tests.fuzz.speakers import native_frame, native_spares
from tests.fuzz.target import scripted
from tests.support import ha_world

_LINK_STACKS = REGISTRY.stacks("smqpr")[::-1]
_INTRODUCTION = {"router": "other", "identity": 5, "heartbeat_ms": 10_000, "release": 750}


async def linked(rig, stack):
    line, scram = Line(rig), ScramCaller("guest", "guest")
    await line.greet(stack)
    connect = _INTRODUCTION | {"mechanism": MECHANISM, "response": scram.opening, "cost": 1}
    connect["route_hello"] = offer("route", REGISTRY.stacks("route")).encode()
    await line.say(native_frame(stack, "connect", connect))
    challenge = native_steps(stack, line.take())[0][1]["data"]
    await line.say(native_frame(stack, "response", {"data": scram.respond(challenge)}))
    assert not line.connection.closed
    return line


@scripted(len(_LINK_STACKS))
@in_a_router
async def smqpr(rig, data):
    stack = chosen(_LINK_STACKS, data)
    async with bystanders(rig):
        line = await linked(rig, stack)
        script = Script(seeds.ROUTING, data, native_spares(stack))
        await line.say(script.spoiled(0, native_frame(stack, *seeds.ROUTING[0])))
        await speakers.speak_091(rig, *[["basic.publish", {"key": "q@other"}, {}, b"out"]] * 3)
        await line.say(*script.encoded(functools.partial(native_frame, stack)))


def _on_the_wire(stack, *values):
    return list(map(REGISTRY.converter(stack.family, stack.version).to_wire, values))


@scripted(3)
@in_a_router
async def datagrams(rig, data):
    """The router is the one that dialled. Routes and notices come in each of their versions."""
    stack, line = _LINK_STACKS[0], Line(rig)
    routes, notices = (chosen(REGISTRY.stacks(family), data) for family in ("route", "notice"))
    node = rig.kernel.get(RoutingSwiftlet).node
    line.connection.endpoint = CallingEnd(line.connection, stack, node, DialOptions(scram=None))
    ways = Route(("other",), 5, 0, 750, (("a", "b"),)), Route(("other", "far"), 6, 2)
    steps = [
        ["connected", _INTRODUCTION | {"route_answer": Answer(routes.version).encode()}],
        ["routes", {"announced": _on_the_wire(routes, *ways), "withdrawn": []}],
    ]
    encode = functools.partial(native_frame, stack)
    await line.say(*Script(steps, data[:7] if data[1:2] < b"\x50" else b"").encoded(encode))
    await speakers.speak_091(rig, *seeds.SUBSCRIBING)
    heard = [fields for name, fields, _ in native_steps(stack, line.take()) if name == "datagram"]
    asks = [unpack_value(each["payload"]) for each in heard if each["router"] == "other"]
    wanted = notice_for("/", "a.#", True, seeds.SELECTOR), notice_for("/", "#", False)
    update = {"kind": "update", "boot": 1, "token": asks[0]["token"] if asks else 0}
    update |= {"version": notices.version, "complete": True, "added": [], "removed": []}
    payloads = [
        {"kind": "ask", "boot": 1, "token": 1, "hello": offer("notice", [notices]).encode()},
        {"kind": "taken", "boot": 1, "token": 1, "number": 1},
        update | {"number": 1, "added": _on_the_wire(notices, *wanted)},
        update | {"number": 2, "removed": _on_the_wire(notices, wanted[1])},
    ]
    steps = [["datagram", seeds.DATAGRAM | {"service": "notice", "payload": p}] for p in payloads]
    steps.append(["routes", {"announced": _on_the_wire(routes, ways[1]), "withdrawn": ["far"]}])
    await line.say(*Script(steps, data).encoded(encode))
    publish = ["basic.publish", {"exchange": "amq.topic", "key": "a.b"}, *seeds.message_091()]
    assert not (await speakers.speak_091(rig, publish)).connection.closed
    await rig.settle(600)


@scripted(4)
def smqpha(data):
    """Changes bytes of the frames between instances. The group must become whole again."""
    edits = {data[at] % 96: data[at + 1 : at + 3] for at in range(1, min(len(data) - 2, 18), 3)}
    world, sent, transmit = ha_world.World(chosen(range(4), data)), 0, ha_world.Pipe.transmit
    world.etcd_failure_rate = 0

    def spoiling(pipe, frames):
        nonlocal sent
        sent += 1
        if frames and sent in edits:
            frames = bytearray(frames)
            frames[edits[sent][0] % len(frames)] = edits[sent][1]
        transmit(pipe, frames and bytes(frames))

    with no_tracebacks(), mock.patch.object(ha_world.Pipe, "transmit", spoiling):
        world.run(10_000, lambda: sent > 96)
        edits.clear()
        # A length that was made larger leaves its reader waiting, so the links begin anew.
        for node in world.nodes.values():
            for pipe in list(node.pipes):
                pipe.turn.call(pipe.close)
        world.heal()
        assert world.run(30_000, world.is_whole), "the group does not become whole"
