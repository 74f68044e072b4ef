"""Targets for the calling ends. Each hears an edited form of what a real router told it."""

import contextlib
import functools

from parleymq.naming.core import ContextCore
from parleymq.negotiation import Answer, NegotiationError
from parleymq.stacks.jndi.engine.bindings import Binding, Factories
from parleymq.stacks.kit.scram import ScramCaller, SharedSecret
from parleymq.stacks.mgmt.engine import client as mgmt
from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.formats.conversion import convert
from parleymq.stacks.model.message import AMQP091, AMQP10, NATIVE, NOWHERE, Message
from parleymq.stacks.model.ports.commands import DeclareQueue
from parleymq.stacks.model.ports.remote import Credentials, RemoteEvents, Terminus
from parleymq.stacks.smqp.engine.client import SmqpClientEnd
from parleymq.stacks.smqp.engine.conversation import SmqpConversation
from parleymq.stacks.smqp.engine.features import RECONNECT
from parleymq.stacks.smqp.engine.receiver import SmqpReceiver
from parleymq.stacks.smqp.engine.send_window import Receipt
from parleymq.swiftlets.auth.swiftlet import AuthSwiftlet
from tests.fuzz import hearers, seeds, speakers
from tests.fuzz.bystanders import CLIENT_STACKS
from tests.fuzz.edits import Script, chosen
from tests.fuzz.oddities import ODDITIES_10
from tests.fuzz.rig import REGISTRY, Line, QuietWire, in_a_router
from tests.fuzz.router_targets import ask_names
from tests.fuzz.speakers import native_frame, native_spares
from tests.fuzz.target import scripted

_SENT = 3


def _message():
    message = Message(NATIVE, b"\x81\xaaproperties\x81\xa1n\x02", b"body", NOWHERE)
    message.durable = True
    return message


class _Shovel(RemoteEvents):
    """Declares a queue, sends to it and receives from it. It holds the stack to its promises."""

    def __init__(self, stack):
        self.wire = QuietWire()
        self.unconfirmed, self.sent, self.tags, self.endings = set(), 0, 0, 0
        self.end = stack.connect(self.wire, Credentials("guest", "guest"), self)

    def opened(self):
        self.end.declare(DeclareQueue(name="q", durable=True))
        self.end.open_sender(Terminus(queue="q"))
        self.end.open_receiver(Terminus(queue="q"), 2)

    def writable(self):
        while self.sent < _SENT and self.end.can_publish():
            self.sent += 1
            self.unconfirmed.add(self.end.publish(_message()))

    def confirmed(self, first, last, accepted):
        for number in range(first, last + 1):
            self.unconfirmed.remove(number)

    def delivered(self, tag, message):
        self.tags += 1
        assert tag == self.tags
        for format in (NATIVE, AMQP091, AMQP10):
            convert(message, format)
        (self.end.release if tag == 2 else self.end.ack)(tag)
        if tag == _SENT + 1:
            self.end.delete("q")

    def deleted(self, queue):
        self.end.close()

    def closed(self, error):
        self.endings += 1

    def hear(self, data):
        if not self.wire.closed:
            self.end.feed(data)
            self.end.flush()


async def _overhear(line, caller):
    heard = b""
    while said := caller.wire.take():
        await line.say(said)
        heard += line.heard
        caller.hear(line.take())
    return heard


@functools.cache
@in_a_router
async def told_to_shovel(rig, family):
    shovel = _Shovel(REGISTRY.stacks(family)[-1])
    heard = await _overhear(Line(rig), shovel)
    assert shovel.tags > _SENT
    return {"amqp091": hearers.steps_091, "amqp10": hearers.steps_10}[family](heard)


def _tell_shovel(family, data, encode, *vocabulary):
    shovel = _Shovel(REGISTRY.stacks(family)[-1])
    for frame in Script(told_to_shovel(family), data, *vocabulary).encoded(encode):
        shovel.hear(frame)
    shovel.end.lost()
    assert shovel.endings == 1


@scripted()
def client_091(data):
    _tell_shovel("amqp091", data, speakers.frame_091, speakers.SPARES_091)


@scripted()
def client_10(data):
    _tell_shovel("amqp10", data, speakers.frame_10, speakers.SPARES_10, ODDITIES_10)


class _Application:
    def __init__(self, stack):
        self._stack = stack
        self._talk = SmqpConversation(CLIENT_STACKS, "client")
        self._receiver = None
        self.dial()

    def dial(self):
        if self._receiver and RECONNECT not in self._stack.features:
            return
        self.wire, login = QuietWire(), ScramCaller("guest", "guest", "nonce")
        self._end = SmqpClientEnd(self.wire, self._stack, self._talk, login, "/", 0)
        self._talk.interrupt()

    def hear(self, data):
        if self.wire.closed:
            return
        self._end.feed(data)
        if self._talk.up and self._receiver is None:
            self._begin()
        while self._receiver and (message := self._receiver.take()):
            self._receiver.ack(message.id)
        self._end.flush()

    def _begin(self):
        talk = self._talk
        talk.request("open_session", {"session": 1})
        talk.request("open_producer", {"session": 1, "producer": 2, "destination": "q"})
        self._receiver = talk.receivers[3] = SmqpReceiver(talk.writer(), 3, 0, True, False)
        talk.request("open_consumer", {"session": 1, "consumer": 3, "destination": "q"})
        self._receiver.start(talk.writer())
        for _ in range(_SENT):
            talk.publish(_message(), Receipt(2), 0)
        talk.request("commit", {"session": 1})


@functools.cache
@in_a_router
async def _told_to_application(rig, stack):
    """On a first connection, and on the one that follows a break."""
    rig.kernel.get(AuthSwiftlet).authenticator.scram.new_nonce = lambda: "router"
    application, steps = _Application(stack), []
    for _ in range(1 + (RECONNECT in stack.features)):
        line = Line(rig)
        await line.greet(stack)
        steps += [*hearers.native_steps(stack, await _overhear(line, application)), ["break", {}]]
        line.leave()
        application.dial()
    return steps


@scripted(len(CLIENT_STACKS))
def client_smqp(data):
    stack = chosen(CLIENT_STACKS[::-1], data)
    application = _Application(stack)
    script = Script(_told_to_application(stack), data, native_spares(stack, going_up=False))
    for frame in script.encoded(lambda n, *x: b"" if n == "break" else native_frame(stack, n, *x)):
        if frame:
            application.hear(frame)
        else:
            application.dial()


_SECRET = functools.cache(SharedSecret)
_ANSWERS = [
    ["welcome", {"router": "r", "release": 750}],
    ["part", {"id": 1, "value": [{"name": "q"}]}],
    ["reply", {"id": 1, "value": [{"name": "r"}], "unsaved": False}],
    ["update", {"id": 2, "value": {"changed": []}}],
    ["error", {"id": 2, "code": "not-found", "reason": "r"}],
]


@scripted(2)
def client_mgmt(data):
    stack, wire = chosen(REGISTRY.stacks("mgmt")[::-1], data), QuietWire()
    tool, login = (
        mgmt.ClientEnd(wire, stack, "guest", "guest", "r"),
        _SECRET("guest").login("guest"),
    )
    script = Script(_ANSWERS, data, native_spares(stack, going_up=False))
    for number, name, field in ((0, "challenge", "data"), (1, "accepted", "proof")):
        login.step(hearers.native_steps(stack, wire.take())[0][1]["data"], lambda: None)
        if login.error is not None:
            return
        with contextlib.suppress(ParleyError):
            tool.feed(native_frame(stack, name, {field: script.spoiled(number, login.reply)}))
        if tool.error or len(tool.transcript) < 4 + number:
            return
    tool.request("list", "/", "/queues", {}, 1000)
    tool.request("list", "/", "/queues", {}, 1000)
    with contextlib.suppress(ParleyError):
        for frame in script.encoded(functools.partial(native_frame, stack)):
            inner = tool.codec.decode(frame, 4, len(frame), 0)
            tool.handle_sealed(inner.name, inner.fields)


@functools.cache
@in_a_router
async def _told_of_names(rig, stack):
    asked = [*seeds.NAMING[:5], seeds.NAMING[-2]]
    replies = await ask_names(rig, [speakers.carried_frame(stack, *step) for step in asked])
    return hearers.native_steps(stack, b"".join(body[4:] for body in replies[2:]))


@scripted()
def client_jndi(data):
    stack, context = REGISTRY.stacks("jndi")[-1], ContextCore("smqp://here", registry=REGISTRY)
    script = Script(_told_of_names(stack), data, native_spares(stack, going_up=False))
    replies = script.encoded(functools.partial(speakers.carried_frame, stack))
    replies, client = iter([Answer(stack.version).encode(), *replies]), context._new_client()
    for exchange in (
        client.bind(Binding("d", "destination", "q"), False),
        client.lookup("a"),
        client.lookup("f"),
        client.bindings(""),
    ):
        with contextlib.suppress(ParleyError, NegotiationError):
            try:
                next(exchange)
                for reply in replies:
                    exchange.send(reply)
            except StopIteration as done:
                if isinstance(done.value, Factories):
                    context._choose(done.value)
