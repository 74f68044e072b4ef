"""The client's end, which the shovel and `perf` use."""

import asyncio
import random

import attrs
import pytest
from pika.spec import Queue

from parleymq.cli.load.dialling import dial
from parleymq.stacks.amqp091.settled_numbers import SettledNumbers
from parleymq.stacks.kit.urls import Url
from parleymq.stacks.model.errors import AccessRefused, NotFound, PreconditionFailed
from parleymq.stacks.model.message import AMQP091, Message, address_of
from parleymq.stacks.model.ports.commands import DeclareQueue
from parleymq.stacks.model.ports.remote import Terminus
from testbed.stacks import REGISTRY

STACK = REGISTRY.stacks("amqp091")[0]


def talk(broker, conversation, **changes):
    async def run():
        url = attrs.evolve(Url.parse(broker.amqp_url, "amqp"), **changes)
        async with dial(STACK, url) as call:
            return await conversation(call)

    return asyncio.run(run())


async def until(call, condition):
    while not condition():
        if call.error is not None:
            raise call.error
        await asyncio.sleep(0.005)


async def send(call, terminus, messages):
    """Returns whether each was accepted."""
    outcomes = []
    call.on_confirmed = lambda first, last, accepted: outcomes.extend(
        (number, accepted) for number in range(first, last + 1)
    )
    if terminus is not None:
        call.remote.open_sender(terminus)
    await until(call, call.remote.can_publish)
    numbers = [call.remote.publish(message) for message in messages]
    await until(call, lambda: len(outcomes) >= len(numbers))
    assert [number for number, _ in sorted(outcomes)] == numbers
    return [accepted for _, accepted in sorted(outcomes)]


def message_of(body, key="", properties=b"\0\0"):
    return Message(AMQP091, properties, body, address_of("", key))


def test_it_declares_publishes_inspects_and_deletes(broker):
    async def conversation(call):
        limits = {"x-max-length": 2, "x-overflow": "reject-publish"}
        call.remote.declare(DeclareQueue(name="q", arguments=limits))
        await call.answer()
        outcomes = [
            *await send(call, Terminus(queue="q"), [message_of(b""), message_of(bytes(300_000))]),
            *await send(call, None, [message_of(b"3")]),
        ]
        call.remote.inspect("q")
        call.remote.delete("q")
        return outcomes, (await call.answer()).messages, await call.answer()

    assert talk(broker, conversation) == ([True, True, False], 2, "q")


def test_it_keeps_each_key_and_drops_a_strangers_user_id(broker, peer):
    peer.bind(peer.queue(), peer.exchange(), "b")
    messages = [message_of(key.encode(), key, b"\0\x10\5other") for key in "ab"]
    assert talk(broker, lambda call: send(call, Terminus(exchange="x"), messages)) == [True] * 2
    assert peer.drain() == [b"b"]


@pytest.mark.parametrize("seed", range(3))
def test_it_settles_in_any_order(broker, peer, seed):
    chance = random.Random(seed)
    peer.queue()
    peer.fill(*(b"%d" % number for number in range(1, 41)), delivery_mode=2, priority=7)
    acknowledged = sorted(chance.sample(range(1, 41), 30), key=lambda n: n + 4 * chance.random())
    released, *_ = left = sorted(set(range(1, 41)) - set(acknowledged))

    async def conversation(call):
        delivered = {}
        call.on_delivered = delivered.__setitem__
        call.remote.open_receiver(Terminus(queue="q"), 100)
        call.remote.inspect("q")
        await call.answer()
        await until(call, lambda: len(delivered) == 40)
        for tag in acknowledged:
            call.remote.ack(tag)
        call.remote.release(released)
        await until(call, lambda: 41 in delivered)
        return delivered[41]

    again = talk(broker, conversation)
    assert (int(again.body), again.deliveries) == (released, 1)
    assert (again.durable, again.priority, again.address.key) == (True, 7, "q")
    peer.await_depth(10)
    assert list(map(int, peer.drain())) == left


def test_a_queue_that_goes_ends_a_sender_before_anything_is_confirmed(broker, peer):
    async def conversation(call):
        await send(call, Terminus(queue="q"), [])
        peer.call(Queue.Delete(queue="q"))
        await send(call, None, [message_of(b"1")])

    peer.queue()
    with pytest.raises(NotFound, match="'q' is gone"):
        talk(broker, conversation)


def test_refusals_name_their_cause(broker, peer):
    async def redeclare(call):
        call.remote.declare(DeclareQueue(name=peer.queue(), auto_delete=True))
        await call.answer()

    with pytest.raises(AccessRefused):
        talk(broker, redeclare, password="wrong")
    with pytest.raises(AccessRefused, match="missing"):
        talk(broker, redeclare, vhost="missing")
    with pytest.raises(PreconditionFailed, match="auto_delete"):
        talk(broker, redeclare)
    with pytest.raises(NotFound, match="missing"):
        talk(broker, lambda call: send(call, Terminus(queue="missing"), []))


def test_each_number_is_settled_once():
    chance, numbering, seen = random.Random(1), SettledNumbers(), []
    for step in range(500):
        number = chance.randint(max(1, step - 10), step + 10)
        if chance.random() < 0.2:
            seen += [n for a, b in numbering.settle_through(number) for n in range(a, b + 1)]
        elif numbering.settle(number):
            seen.append(number)
    assert sorted([*seen, *numbering.skipped]) == list(range(1, numbering.highest + 1))
