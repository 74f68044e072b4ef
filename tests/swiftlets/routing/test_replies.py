"""Requests, replies and dead letters between an old router and a new one, in both directions."""

import contextlib

import pika
import proton
import proton.utils
import pytest

from testbed.stacks import VERSIONS
from testbed.waiting import eventually
from tests.support.networks import Network, take


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    with Network(tmp_path_factory.mktemp("chain")) as network:
        network.chain(old=VERSIONS[0], middle=VERSIONS[len(VERSIONS) // 2], new=0)
        yield network


@pytest.fixture(params=[("old", "new"), ("new", "old")], ids="-to-".join)
def ends(request):
    return request.param


@pytest.fixture
def service(request):
    return f"service.{request.node.name}"


@pytest.fixture
def channel_to(chain):
    connections = []

    def open_channel(name):
        connections.append(
            pika.BlockingConnection(pika.URLParameters(chain.routers[name].amqp_url))
        )
        channel = connections[-1].channel()
        channel.confirm_delivery()
        return channel

    yield open_channel
    for connection in connections:
        connection.close()


def wants_answers(host):
    return any(
        each.key.startswith("answers10") for each in host.exchange("amq.topic").bindings.values()
    )


def next_delivery(channel, queue):
    method, properties, body = next(channel.consume(queue, auto_ack=True, inactivity_timeout=30))
    assert method is not None
    return properties, body


@pytest.mark.parametrize("kind", ["temporary queue", "temporary topic", "named queue"])
@pytest.mark.parametrize("responder", ["native", "amqp"])
def test_replies_to_a_native_client(chain, ends, service, channel_to, kind, responder):
    here, there = ends
    session = chain.session(here)
    makers = {
        "temporary queue": session.temporary_queue,
        "temporary topic": session.temporary_topic,
    }
    reply_to = makers[kind]() if kind in makers else f"answers.{responder}"
    answers = session.consumer(reply_to)
    chain.session(there).consumer(service).close()
    session.producer(f"{service}@{there}").send(b"ping", reply_to=reply_to)
    if responder == "native":
        chain.session(there).consumer(service).receive(timeout=30).reply(b"pong")
    else:
        channel = channel_to(there)
        channel.basic_publish("", next_delivery(channel, service)[0].reply_to, b"pong")
    assert take(answers, 1) == [b"pong"]


@pytest.mark.parametrize("direct", [True, False], ids=["direct", "exclusive"])
def test_replies_to_an_amqp_client(ends, service, channel_to, direct):
    here, there = ends
    asking, serving, answers = channel_to(here), channel_to(there), []
    serving.queue_declare(service)
    reply_to = (
        "amq.rabbitmq.reply-to" if direct else asking.queue_declare("", exclusive=True).method.queue
    )
    asking.basic_consume(reply_to, lambda *delivery: answers.append(delivery[3]), auto_ack=True)
    properties = pika.BasicProperties(reply_to=reply_to, correlation_id="7", headers={"a": None})
    asking.basic_publish("amq.remote", f"{service}@{there}", b"ping", properties)
    arrived, body = next_delivery(serving, service)
    assert (body, arrived.correlation_id, arrived.headers) == (b"ping", "7", {"a": None})
    serving.basic_publish("", arrived.reply_to, b"pong")
    asking.connection.process_data_events(30)
    assert answers == [b"pong"]


@pytest.mark.parametrize(
    "form", ["dynamic", "{queue}", "/queues/{queue}", "{queue}@{here}", "topic"]
)
def test_replies_between_amqp_1_0_clients(chain, ends, form):
    here, there = ends
    with contextlib.ExitStack() as stack:
        asking, serving = (
            stack.enter_context(
                contextlib.closing(
                    proton.utils.BlockingConnection(chain.routers[name].amqp_url, 30)
                )
            )
            for name in ends
        )
        requests = serving.create_receiver("service10")
        if form == "dynamic":
            answers = asking.create_receiver(None, dynamic=True)
            reply_to = answers.remote_source.address
        elif form == "topic":
            answers = asking.create_receiver(reply_to := "topic:answers10")
            eventually(lambda: chain.host(there, wants_answers))
        else:
            answers = asking.create_receiver("answers10")
            reply_to = form.format(queue="answers10", here=here)
        asking.create_sender(f"service10@{there}").send(proton.Message("ping", reply_to=reply_to))
        request = requests.receive()
        requests.accept()
        serving.create_sender(request.reply_to).send(proton.Message("pong"))
        assert (request.body, answers.receive().body) == ("ping", "pong")
        answers.accept()


def test_a_dead_letter_goes_to_another_release(chain, ends, service, channel_to):
    here, there = ends
    letters, channel = chain.session(there).consumer(service), channel_to(here)
    arguments = {
        "x-message-ttl": 0,
        "x-dead-letter-exchange": "amq.remote",
        "x-dead-letter-routing-key": f"{service}@{there}",
    }
    channel.queue_declare(service, arguments=arguments)
    channel.basic_publish("", service, b"expired")
    letter = letters.receive(timeout=30)
    assert (letter.body, letter.properties["x-death"][0]["reason"]) == (b"expired", "expired")


@pytest.mark.parametrize(("key", "code"), [("orders@nowhere", 404), ("orders", 406)])
def test_a_wrong_key_at_the_reserved_exchange_is_an_error(channel_to, key, code):
    with pytest.raises(pika.exceptions.ChannelClosedByBroker) as refusal:
        channel_to("new").basic_publish("amq.remote", key, b"")
    assert refusal.value.reply_code == code


def test_an_at_sign_at_the_default_exchange_is_literal(channel_to):
    channel = channel_to("new")
    channel.queue_declare("celery@old")
    channel.basic_publish("", "celery@old", b"here")
    assert next_delivery(channel, "celery@old")[1] == b"here"


def test_further_keys_reach_several_routers(chain, channel_to):
    properties = pika.BasicProperties(headers={"CC": ["copies@middle", "copies@new"]})
    channel_to("new").basic_publish("amq.remote", "copies@old", b"copy", properties)
    for name in chain.routers:
        assert take(chain.session(name).consumer("copies"), 1) == [b"copy"]


def test_a_reply_address_that_would_not_fit_is_dead_lettered(chain):
    session = chain.session("new")
    session.producer("orders@old").send("long", reply_to="x" * 250)
    letter = session.consumer("dead-letters").receive(timeout=30)
    assert "reply_to cannot cross routers" in letter.properties["x-reject-reason"]


def test_a_binding_to_the_reserved_exchange_outlasts_a_restart(network):
    network.chain(b=0, a=0)
    for restarted in (False, True):
        with pika.BlockingConnection(pika.URLParameters(network.routers["a"].amqp_url)) as amqp:
            channel, orders = amqp.channel(), network.session("b").consumer("orders")
            if not restarted:
                channel.exchange_bind("amq.remote", "amq.fanout")
            channel.basic_publish("amq.fanout", "orders@b", b"bound")
        assert take(orders, 1) == [b"bound"]
        orders.close()
        network.start("a", "b")
