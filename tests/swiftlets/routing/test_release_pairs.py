"""Each release dials each release."""

import itertools

import pytest

from parleymq.stacks.model.message import AMQP091, Message, address_of
from parleymq.stacks.model.ports.commands import Consume
from parleymq.stacks.model.ports.consuming import Consumer
from parleymq.stacks.model.values import pack_value
from parleymq.swiftlets.queues.consumers.subscription import Subscriptions
from testbed.stacks import REGISTRY, VERSIONS
from testbed.waiting import eventually
from tests.support.networks import Network, take


@pytest.fixture(scope="module")
def mesh(tmp_path_factory):
    """Routers pass on nobody's routes, so that each pair has only its own link."""
    with Network(tmp_path_factory.mktemp("mesh")) as network:
        answerers = [f"answers{release}" for release in VERSIONS]
        for side, dialled in (("answers", []), ("dials", answerers)):
            for release in VERSIONS:
                config = {"routing": {"hop_limit": 1}}
                network.start(f"{side}{release}", *dialled, release=release, config=config)
        yield network


def highest(family, release):
    return [stack for stack in REGISTRY.stacks(family) if stack.version <= release][-1].name


def test_every_pair_links_routes_and_publishes_both_ways(mesh):
    sessions = {name: mesh.session(name) for name in mesh.routers}
    subscribers = {name: sessions[name].consumer(f"topic:{name}.*") for name in mesh.routers}
    queues = {name: sessions[name].consumer("orders") for name in mesh.routers}
    for dialling, answering in itertools.product(VERSIONS, repeat=2):
        pair, common = (f"dials{dialling}", f"answers{answering}"), min(dialling, answering)
        mesh.linked(*pair)
        for here, there in (pair, pair[::-1]):
            mesh.heard(here, there, 1)
            (link,) = [link for link in mesh.routing(here, "links") if link.router == there]
            assert link.stack == highest("smqpr", common)
            assert link.route_stack == highest("route", common)
            assert mesh.view(here, there).notice_stack == highest("notice", common)
            sessions[here].producer(f"orders@{there}").send_many([here, there])
            sessions[here].producer(f"topic:{there}.eu").send(here)
            assert take(queues[there], 2) == [here, there]
            assert take(subscribers[there], 1) == [here]


class Collector(Consumer):
    def __init__(self):
        self.messages = []

    def deliver(self, message, subscription):
        self.messages.append(message)


@pytest.mark.parametrize("middle", [stack.version for stack in REGISTRY.stacks("smqpr")])
def test_a_message_passes_through_any_release_with_nothing_lost(network, middle):
    network.chain(a=0, b=middle, c=0)
    address = address_of("amq.remote", "orders@c")
    sent = Message(AMQP091, b"\x80\x00\x03a/b", bytes(range(256)) * 20, address)
    sent.durable, sent.priority = True, 7
    sent.extra = pack_value({"from-the-future": [1, {"deep": b"\xff"}]})
    arrived = Collector()

    def listen(host):
        options, siblings = Consume(acknowledged=False), Subscriptions(host.resources, print)
        subscription = host.native_queue("orders").subscribe(arrived, options, None, siblings)
        subscription.attach()
        subscription.wake()

    def send(host):
        sent.expires_at_ms = host.turn.now_ms() + 600_000
        queues = host.topology.route(host.exchange("amq.remote"), address.key, sent)
        host.shared.enqueuer.send(queues, sent.copy())

    network.host("c", listen)
    network.host("a", send)
    (message,) = eventually(lambda: arrived.messages)
    for field in ("format", "properties", "body", "durable", "priority", "extra"):
        assert getattr(message, field) == getattr(sent, field)
    assert abs(message.expires_at_ms - sent.expires_at_ms) < 30_000
    assert (message.address.exchange, message.address.key) == ("", "orders")
