"""Targets that talk to a whole router, while other clients take whatever arrives."""

import contextlib
import functools
import itertools

from parleymq.negotiation import MAGIC, offer
from parleymq.stacks.kit.mgmt.client import ClientEnd
from parleymq.stacks.kit.scram import MECHANISM, ScramCaller
from parleymq.stacks.model.values import pack_value
from parleymq.stacks.model.wire import Wire
from tests.fuzz import seeds, speakers
from tests.fuzz.edits import Script, chosen
from tests.fuzz.rig import REGISTRY, Line, in_a_router
from tests.fuzz.speakers import frame_091, frame_10, native_frame, native_frames, sized
from tests.support import amqp091, amqp10

CLIENT_STACKS = REGISTRY.stacks("smqp")


@contextlib.asynccontextmanager
async def bystanders(rig):
    """Afterwards, what is in `q` goes out in every format, is dead-lettered, and goes out again."""
    dying = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    keeper = await speakers.speak_091(
        rig,
        ["queue.declare", {"queue": "q", "durable": True, "arguments": dying}],
        ["queue.declare", {"queue": "dead", "durable": True}],
    )
    assert not keeper.connection.closed
    yield
    await rig.settle(600)
    for line in rig.lines[1:]:
        line.close()
    for queue in ("q", "dead"):
        readers = [
            functools.partial(speakers.speak_10, rig, seeds.attach(0, True, queue), seeds.credit(0))
        ]
        for stack, fields in (
            (CLIENT_STACKS[1], {}),
            (CLIENT_STACKS[-1], {"selector": seeds.SELECTOR}),
        ):
            steps = [seeds.NATIVE_SENDING[0], *seeds.consumer(1, queue, **fields)]
            readers.append(functools.partial(speakers.speak_native, rig, stack, *steps))
        for read in readers:
            line = await read()
            assert not line.connection.closed, f"a reader was cut off: {line.heard[-200:]}"
            line.close()
        await keeper.say(
            frame_091("basic.consume", {"queue": queue}),
            frame_091("basic.nack", {"tag": 0, "multiple": True}),
        )
        assert not keeper.connection.closed, f"a reader was cut off: {keeper.heard[-200:]}"


@in_a_router
async def hello(rig, data):
    stack = chosen([s for f in REGISTRY.families() for s in REGISTRY.stacks(f)], data)
    fields = {"family": stack.family, "versions": [stack.version], "agent": "a", "marks": [""]}
    script = Script([["hello", fields] for _ in range(4)], data)
    for opening in [data, *script.encoded(lambda _, given: MAGIC + sized(pack_value(given)))]:
        await Line(rig).say(opening[:9], opening[9:], data)


@in_a_router
async def smqp(rig, data):
    stack = chosen(CLIENT_STACKS[::-1], data)
    async with bystanders(rig):
        line = Line(rig)
        await line.greet(stack)
        await line.say(*Script(seeds.NATIVE, data).encoded(functools.partial(native_frame, stack)))


@in_a_router
async def amqp_091(rig, data):
    async with bystanders(rig):
        script = Script(speakers.OPENING_091 + seeds.AMQP_091, data)
        await Line(rig).say(amqp091.HEADER, *script.encoded(frame_091))


@in_a_router
async def amqp_10(rig, data):
    async with bystanders(rig):
        script = Script(speakers.OPENING_10 + seeds.AMQP_10, data, seeds.VALUES_10)
        await Line(rig).say(amqp10.AMQP, *script.encoded(frame_10))


@in_a_router
async def messages(rig, data):
    """Each on a connection of its own, so that one refusal does not hide the others."""
    stack = CLIENT_STACKS[-1]
    native = ["send", {"producer": 1, "sequence": 1}, [seeds.native_message()]]
    step, speak, encode = chosen(
        [
            (["basic.publish", {"key": "q"}, *seeds.message_091()], speakers.speak_091, frame_091),
            (
                seeds.transfer(0, 0, seeds.message_10()),
                lambda rig: speakers.speak_10(rig, seeds.attach(0, False, "q")),
                frame_10,
            ),
            (
                native,
                lambda rig: speakers.speak_native(rig, stack, *seeds.NATIVE_SENDING),
                functools.partial(native_frame, stack),
            ),
        ],
        data,
    )
    async with bystanders(rig):
        for at in range(1, max(2, min(len(data), 960)), 12):
            script = Script([step], b"\0" + data[at : at + 12], seeds.VALUES_10)
            await (await speak(rig)).say(*script.encoded(encode))


class _ToolWire(Wire):
    def now_ms(self):
        return 0

    def wrote(self):
        pass


@in_a_router
async def mgmt(rig, data):
    stack = chosen(REGISTRY.stacks("mgmt"), data)
    publish = ["basic.publish", {"key": "q"}, *seeds.message_091()]
    await speakers.speak_091(rig, ["queue.declare", {"queue": "q", "durable": True}], publish)
    line, wire, ids = Line(rig), _ToolWire("tool", True), itertools.count(1)
    await line.greet(stack)
    tool = ClientEnd(wire, stack, "guest", "guest", "")
    for _ in range(2):
        await line.say(b"".join(wire.out.take()))
        tool.feed(line.take())
    assert tool.router

    def encode(name, fields):
        return native_frame(stack, name, {"id": next(ids)} | fields)[4:]

    for frame in Script(seeds.MANAGEMENT, data).encoded(encode):
        await line.say(native_frame(stack, "sealed", {"data": tool._ways[0].seal(frame)}))


async def linked(rig, stack):
    line, scram = Line(rig), ScramCaller("guest", "guest")
    await line.greet(stack)
    connect = {"mechanism": MECHANISM, "response": scram.opening, "router": "other", "cost": 1}
    connect |= {"identity": 5, "heartbeat_ms": 10_000, "release": 750}
    connect["route_hello"] = offer("route", REGISTRY.stacks("route")).encode()
    await line.say(native_frame(stack, "connect", connect))
    challenge = next(native_frames(stack, line.take())).fields["data"]
    await line.say(native_frame(stack, "response", {"data": scram.respond(challenge)}))
    assert not line.connection.closed
    return line


@in_a_router
async def smqpr(rig, data):
    stack = chosen(REGISTRY.stacks("smqpr")[::-1], data)
    async with bystanders(rig):
        line = await linked(rig, stack)
        await line.say(*Script(seeds.ROUTING, data).encoded(functools.partial(native_frame, stack)))
