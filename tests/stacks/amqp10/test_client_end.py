"""The client's end, which the shovel and `perf` use, against the router and against RabbitMQ."""

import asyncio

import attrs
import pytest

from parleymq.cli.load.dialling import dial
from parleymq.stacks.kit.urls import Url
from parleymq.stacks.model.errors import AccessRefused, NotFound, PreconditionFailed
from parleymq.stacks.model.formats.amqp10.payload import parse_message
from parleymq.stacks.model.formats.amqp10.sections import DATA, PROPERTIES
from parleymq.stacks.model.message import address_of
from parleymq.stacks.model.ports.commands import DeclareQueue
from parleymq.stacks.model.ports.remote import Terminus
from testbed import amqp091
from testbed.amqp10 import section
from testbed.rabbitmq import RabbitMQ
from testbed.stacks import REGISTRY


@pytest.fixture(scope="module")
def rabbitmq(tmp_path_factory):
    with RabbitMQ(tmp_path_factory.mktemp("rabbitmq")) as running:
        yield running


@pytest.fixture(params=["router", "rabbitmq"])
def talk(request):
    broker = request.getfixturevalue(request.param)

    def talk(conversation, **changes):
        async def run():
            url = attrs.evolve(Url.parse(broker.amqp_url, "amqp"), **changes)
            async with dial(REGISTRY.stacks("amqp10")[0], url) as call:
                return await conversation(call)

        return asyncio.run(run())

    talk.port = broker.port
    return talk


async def until(call, condition):
    while not condition():
        if call.error is not None:
            raise call.error
        await asyncio.sleep(0.005)


async def send(call, terminus, bodies, key=lambda body: ""):
    """Returns whether each was accepted. Each claims to be another user's."""
    outcomes = []
    call.on_confirmed = lambda first, last, accepted: outcomes.extend(
        (number, accepted) for number in range(first, last + 1)
    )
    if terminus is not None:
        call.remote.open_sender(terminus)
    await until(call, call.remote.can_publish)
    for body in bodies:
        payload = section(PROPERTIES, [None, b"stranger"]) + section(DATA, body)
        call.remote.publish(parse_message(payload, address_of("", key(body)), 0))
    await until(call, lambda: len(outcomes) >= len(bodies))
    return [accepted for _, accepted in sorted(outcomes)]


def test_it_declares_publishes_consumes_and_deletes(talk):
    bodies = [b"%d" % number for number in range(300)] + [bytes(3_000_000)]

    async def publish(call):
        call.remote.declare(DeclareQueue(name="a/b"))
        return await send(call, Terminus(queue="a/b"), bodies)

    async def consume(call):
        delivered = {}
        call.on_delivered = delivered.__setitem__
        call.remote.open_receiver(Terminus(queue="a/b"), 200)
        await until(call, lambda: len(delivered) == 200)
        call.remote.inspect("a/b")
        assert ((await call.answer()).messages, len(delivered)) == (101, 200)
        for tag in [*range(100, 201), *range(2, 100)]:
            call.remote.ack(tag)
        await until(call, lambda: len(delivered) == len(bodies))
        call.remote.release(1)
        await until(call, lambda: len(delivered) > len(bodies))
        call.remote.delete("a/b")
        return [message.body for message in delivered.values()]

    assert talk(publish) == [True] * len(bodies)
    assert talk(consume) == [*bodies, b"0"]


def test_it_keeps_the_order_and_each_of_many_routing_keys(talk):
    bodies = [b"key.%d" % (number % 140) for number in range(160)]
    with amqp091.connect(talk.port) as peer:
        peer.bind(peer.queue("keyed"), "amq.topic", "key.*")
        terminus = Terminus(exchange="amq.topic")
        assert all(talk(lambda call: send(call, terminus, [b"unbound", *bodies], bytes.decode)))
        assert peer.drain("keyed") == bodies


def test_a_queue_that_goes_ends_a_sender_before_anything_is_confirmed(talk):
    async def conversation(call):
        call.remote.declare(DeclareQueue(name="brief"))
        await send(call, Terminus(queue="brief"), [])
        await call.answer()
        call.remote.delete("brief")
        await call.answer()
        await send(call, None, [b"1"])

    with pytest.raises(NotFound, match="brief"):
        talk(conversation)


def test_refusals_name_their_cause(talk):
    async def redeclare(call):
        for auto_delete in (False, True):
            call.remote.declare(DeclareQueue(name="twice", auto_delete=auto_delete))
            await call.answer()

    with pytest.raises(AccessRefused):
        talk(redeclare, password="wrong")
    with pytest.raises(PreconditionFailed, match="auto_delete"):
        talk(redeclare)
    with pytest.raises(NotFound, match="missing"):
        talk(lambda call: send(call, Terminus(queue="missing"), []))
