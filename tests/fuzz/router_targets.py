"""Targets that talk to a whole router as its clients do."""

import contextlib
import functools
import itertools
import json

from parleymq.negotiation import MAGIC, offer
from parleymq.stacks.kit.scram import MECHANISM, ScramCaller
from parleymq.stacks.mgmt.engine.client import ClientEnd
from parleymq.stacks.model.formats.amqp091.field_tables import pack_entries
from parleymq.stacks.model.replies import NAMING_QUEUE
from parleymq.stacks.model.values import pack_value
from parleymq.swiftlets.auth.swiftlet import AuthSwiftlet
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet
from testbed import amqp091, amqp10, stream
from testbed.proxy import UP
from tests.fuzz import hearers, seeds, seeds_10, seeds_stream, speakers
from tests.fuzz.bystanders import CLIENT_STACKS, bystanders
from tests.fuzz.edits import Script, chosen
from tests.fuzz.oddities import ODDITIES_10
from tests.fuzz.rig import REGISTRY, Line, QuietWire, in_a_router
from tests.fuzz.speakers import frame_091, frame_10, native_frame, native_spares, sized
from tests.fuzz.target import raw, scripted


async def say_in_some_way(rig, line, parts, data):
    """A frame a read, all in one, in odd pieces, or to a full disk, as the first byte has it."""
    way = data[0] >> 6 if data else 0
    whole = b"".join(parts := list(parts))
    size = max(61, len(whole) // 100)
    pieces = [whole[at : at + size] for at in range(0, len(whole), size)]
    if way < 3:
        await line.say(*(parts, [whole], pieces)[way])
        return
    for reason, some in (("", parts[:3]), ("the disk is full", parts[3:]), ("", [])):
        for listener in rig.kernel.get(StoreSwiftlet).pressure_listeners:
            rig.kernel.turn.call(listener, reason)
        await line.say(*some, b"")


@scripted()
@in_a_router
async def hello(rig, data):
    stack = chosen([s for f in REGISTRY.families() for s in REGISTRY.stacks(f)], data)
    fields = {"family": stack.family, "versions": [stack.version], "agent": "a", "marks": [""]}
    script = Script([["hello", fields] for _ in range(4)], data)
    for opening in [data, *script.encoded(lambda _, given: MAGIC + sized(pack_value(given)))]:
        await Line(rig).say(opening[:9], opening[9:], data)


def _real_streams():
    said = [[data for way, data in each if way == UP] for each in hearers.real_conversations()]
    for stack in CLIENT_STACKS:
        frames = [data for up, data in hearers.recorded(stack) if up]
        plain = next(number for number, data in enumerate(frames) if b"PLAIN" in data)
        said.append([offer(stack.family, [stack]).encode(), *frames[plain:]])
    return [b"".join(each) for each in said]


@raw(_real_streams)
@in_a_router
async def streams(rig, data):
    """The very bytes of real clients, which tries the framing."""
    await Line(rig).say(*(data[at : at + 150] for at in range(0, len(data), 150)))


@scripted(len(CLIENT_STACKS))
@in_a_router
async def smqp(rig, data):
    stack = chosen(CLIENT_STACKS[::-1], data)
    steps = Script(seeds.NATIVE, data, native_spares(stack))
    again = Script(seeds.NATIVE_AGAIN, data[:1] + data[:0:-1], native_spares(stack))
    async with bystanders(rig):
        for script in (steps, again):
            line = Line(rig)
            await line.greet(stack)
            await say_in_some_way(
                rig, line, script.encoded(functools.partial(native_frame, stack)), data
            )
            line.leave()


@scripted(2)
@in_a_router
async def amqp_091(rig, data):
    steps = chosen([seeds.AMQP_091, seeds.AMQP_091_EXTRAS], data)
    async with bystanders(rig):
        script = Script(speakers.OPENING_091 + steps, data, speakers.SPARES_091)
        await say_in_some_way(rig, Line(rig), [amqp091.HEADER, *script.encoded(frame_091)], data)


@scripted(len(seeds_10.SCENES))
@in_a_router
async def amqp_10(rig, data):
    opening, begin = speakers.OPENING_10
    product = chosen(["p", "QpidJMS", "RabbitMQ"], data)
    steps = [["open", opening[1] | {"properties": {"product": product}}], begin]
    steps += chosen(seeds_10.SCENES, data)
    async with bystanders(rig):
        script = Script(steps, data, speakers.SPARES_10, ODDITIES_10)
        await say_in_some_way(rig, Line(rig), [amqp10.AMQP, *script.encoded(frame_10)], data)


@scripted(2)
@in_a_router
async def stream_protocol(rig, data):
    """Afterwards, another client must be able to read whatever was stored."""
    opening = seeds_stream.OPENING
    steps = chosen([seeds_stream.STREAMS, seeds_stream.SUPER_STREAMS], data)
    script = Script(opening + steps, data, seeds_stream.SPARES)
    await say_in_some_way(rig, Line(rig), script.encoded(seeds_stream.frame), data)
    reading = ["subscribe", {"stream": "s", "start": [1, 0], "credit": 999}]
    reader = Line(rig)
    await reader.say(*(seeds_stream.frame(*step) for step in [*opening, reading]))
    heard = {name for name, _ in stream.frames_in(reader.heard)}
    assert "subscribe_response" in heard and not heard & {"close", "metadata_update"}


@scripted(3)
@in_a_router
async def messages(rig, data):
    """Each on a connection of its own, so that one refusal does not hide the others."""
    stack = CLIENT_STACKS[-1]
    native = ["send", {"producer": 1, "sequence": 1}, [seeds.native_message()]]
    step, speak, encode = chosen(
        [
            (["basic.publish", {"key": "q"}, *seeds.message_091()], speakers.speak_091, frame_091),
            (
                seeds_10.transfer(0, 0, seeds.message_10()),
                lambda rig: speakers.speak_10(rig, seeds_10.attach(0, False, "q")),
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
        for at in range(1, max(2, len(data)), 12):
            script = Script([step], b"\0" + data[at : at + 12], extra_values=ODDITIES_10)
            await (await speak(rig)).say(*script.encoded(encode))


@functools.cache
def _logins():
    scram = ScramCaller("guest", "guest", "nonce").opening
    final = b"c=biws,r=noncerouter,p=" + b"A" * 43 + b"="
    table = pack_entries({"LOGIN": "guest", "PASSWORD": "guest"})
    return [
        [["first", MECHANISM, scram], ["next", final]],
        [["first", "PLAIN", b"\0guest\0guest"], ["next", b"guest\0guest\0guest"]],
        [["first", "AMQPLAIN", table]],
        [["first", "EXTERNAL", b""], ["first", "ANONYMOUS", b"me"]],
    ]


@scripted(4)
@in_a_router
async def sasl(rig, data):
    """One login through each protocol. An edit of bytes changes a response, and not its frame."""
    rig.kernel.get(AuthSwiftlet).authenticator.scram.new_nonce = lambda: "router"
    script = Script(chosen(_logins(), data), data)
    steps = [
        [*step[:-1], script.spoiled(number, step[-1])] if type(step[-1]) is bytes else step
        for number, step in enumerate(script.steps)
    ]
    smqp, smqpr, mgmt = (REGISTRY.stacks(family)[-1] for family in ("smqp", "smqpr", "mgmt"))
    for opening, encode, first, following in (
        (amqp091.HEADER, frame_091, "connection.start-ok", "connection.secure-ok"),
        (amqp10.SASL, frame_10, "sasl-init", "sasl-response"),
        *(
            (offer(s.family, [s]).encode(), functools.partial(native_frame, s), *names)
            for s, names in {mgmt: ["login"] * 2, smqp: _NATIVE_LOGIN, smqpr: _NATIVE_LOGIN}.items()
        ),
    ):
        frames = [
            [first if step[0] == "first" else following, _login_fields(step[1:] or [None])]
            for step in steps
        ]
        await Line(rig).say(opening, *Script(frames, b"").encoded(encode))


_NATIVE_LOGIN = ("connect", "response")


def _login_fields(given):
    response = dict.fromkeys(("response", "initial_response", "data"), given[-1])
    return response | {"mechanism": given[0], "vhost": "/"}


async def ask_names(rig, bodies):
    """Returns the bodies of the replies."""
    stack = CLIENT_STACKS[-1]
    line = await speakers.speak_native(rig, stack, ["create_temporary", {"id": 7}])
    queue = hearers.native_steps(stack, line.take())[-1][1]["name"]
    producer = ["open_producer", seeds.NATIVE_SENDING[1][1] | {"destination": NAMING_QUEUE}]
    steps = [seeds.NATIVE_SENDING[0], producer, *seeds.consumer(1, queue, no_ack=True)]
    for number, body in enumerate(bodies, 1):
        message = {"priority": 4, "properties": {"reply_to": queue}, "body": body}
        steps.append(["send", {"producer": 1, "sequence": number}, [message]])
    await line.say(*(native_frame(stack, *step) for step in steps))
    assert not line.connection.closed, f"a request cut off its sender: {line.heard[-200:]}"
    heard = hearers.native_steps(stack, line.take())
    return [message["body"] for _, _, messages in heard for message in messages]


@scripted(2)
@in_a_router
async def jndi(rig, data):
    stack = chosen(REGISTRY.stacks("jndi")[::-1], data)
    await speakers.speak_091(rig, ["queue.declare", {"queue": "q"}])
    script = Script(seeds.NAMING, data, native_spares(stack))
    bodies = script.encoded(functools.partial(speakers.carried_frame, stack))
    await ask_names(rig, [script.spoiled(0, offer("jndi", [stack]).encode()), *bodies])


async def manage(rig, stack, script):
    line, wire, ids = Line(rig), QuietWire(), itertools.count(1)
    await line.greet(stack)
    tool = ClientEnd(wire, stack, "guest", "guest", "")
    for _ in range(2):
        await line.say(wire.take())
        tool.feed(line.take())
    assert tool.router

    def encode(name, fields):
        return native_frame(stack, name, {"id": next(ids)} | fields)[4:]

    for frame in script.encoded(encode):
        await line.say(native_frame(stack, "sealed", {"data": tool._ciphers[0].seal(frame)}))
    await rig.settle(200)


@scripted(2)
@in_a_router
async def mgmt(rig, data):
    stack = chosen(REGISTRY.stacks("mgmt")[::-1], data)
    publish = ["basic.publish", {"key": "q"}, *seeds.message_091()]
    await speakers.speak_091(rig, ["queue.declare", {"queue": "q", "durable": True}], publish)
    await manage(rig, stack, Script(seeds.MANAGEMENT, data, native_spares(stack)))


@scripted()
@in_a_router
async def definitions(rig, data):
    script = Script([[key, items] for key, items in seeds.DOCUMENT.items()], data)
    document = {}
    for section in script.encoded(lambda key, items: json.dumps({key: items}).encode()):
        with contextlib.suppress(ValueError):
            document |= json.loads(section)
    steps = [seeds.run("/router", "import", document=document, skip_unsupported=True)] * 2
    steps.append(seeds.run("/router", "export"))
    await manage(rig, REGISTRY.stacks("mgmt")[-1], Script(steps, b""))
