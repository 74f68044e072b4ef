"""MQTT on the same core: other protocols, other routers and the released package."""

import json

import pika
import pytest

import parleymq
from parleymq.admin import Admin
from testbed.processes import RouterProcess
from testbed.processes import parleymq as command
from testbed.releases import released_command
from testbed.waiting import eventually
from tests.support.mqtt import ask, bodies

PROPERTIES = {
    "content_type": "application/json",
    "response_topic": "answers/1",
    "correlation_data": b"42",
    "user": [("colour", "red")],
}


def test_an_amqp_consumer_gets_the_key_and_the_properties(router, dial, channel):
    channel.queue_declare("q", durable=True)
    channel.queue_bind("q", "amq.topic", "site.*.heat")
    dial(router).publish("site/v1.2/heat", b"{}", 2, message_expiry=60, **PROPERTIES)
    method, got, body = channel.basic_get("q")
    assert (method.routing_key, body, got.delivery_mode) == ("site.v1/2.heat", b"{}", 2)
    assert (got.content_type, got.correlation_id) == ("application/json", "42")
    assert got.expiration == "60000"
    assert got.headers == {"colour": "red", "x-reply-to-topic": "answers.1"}


@pytest.mark.parametrize("persistent", [False, True])
def test_an_amqp_message_becomes_a_publish(router, dial, channel, persistent):
    client = dial(router, persistent=persistent)
    client.subscribe("#")
    headers = {"colour": "red", "n": 5, "ok": True, "list": [1], "x-reply-to-topic": "answers.1"}
    sent = pika.BasicProperties("application/json", None, headers, 2, correlation_id="42")
    channel.basic_publish("amq.topic", "a.b", b"{}", sent)
    channel.basic_publish("amq.topic", "", b"no topic")
    channel.basic_publish("amq.topic", "c+.#", b"transient")
    first, second = client.receive(), client.receive()
    assert (first.topic, first.qos, second.topic, second.qos) == ("a/b", 1, "c%2B/%23", 0)
    assert first.properties == PROPERTIES | {
        "user": [("colour", "red"), ("n", "5"), ("ok", "true")]
    }


def test_other_clients_cannot_reach_a_sessions_queue(router, dial, channel):
    clients = [dial(router, persistent=each) for each in (False, True)]
    for client in clients:
        client.subscribe("#")
    with Admin(router.url) as admin:
        names = [row["name"] for row in admin.list("/queues")]
    assert len(names) == 2
    for name in names:
        channel.basic_publish("", name, b"past the topic permissions")
        with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="RESOURCE_LOCKED"):
            channel.connection.channel().basic_get(name)
    assert [client.pending() for client in clients] == [[], []]


def test_a_native_client_answers_a_request(router, dial, session):
    requests, client = session.consumer("topic:ask.*"), dial(router)
    client.subscribe("answers/1")
    client.publish("ask/time", b"now?", 1, payload_format=1, response_topic="answers/1")
    request = requests.receive(30)
    assert request.body == "now?"
    session.producer(request.reply_to).send("noon", properties={"zone": "UTC"})
    answer = client.receive()
    assert (answer.payload, answer.properties["payload_format"]) == (b"noon", 1)
    assert answer.properties["user"] == [("zone", "UTC")]


def test_a_transaction_and_a_delay_hold_for_a_clean_session(router, dial):
    client = dial(router)
    client.subscribe("t")
    with parleymq.connect(router.url) as connection:
        connection.session().producer("topic:t").send(b"delayed", delay=1)
        session = connection.session(transacted=True)
        session.producer("topic:t").send(b"committed")
        session.commit()
    assert [client.receive().payload for _ in range(2)] == [b"committed", b"delayed"]


def test_a_line_of_parleymq_receive_can_be_sent_again(router, dial, channel):
    channel.queue_declare("q", durable=True)
    channel.queue_bind("q", "amq.topic", "t")
    dial(router).publish("t", b"x", 2, **PROPERTIES)
    line = command("receive", "q", "--url", router.url, "--count", 1, "--json").stdout
    assert json.loads(line)["properties"]["colour"] == "red"
    assert command("send", "r", "--url", router.url, "--json", stdin=line).returncode == 0


def test_messages_cross_a_released_router_unchanged(tmp_path, dial):
    topic = "a.b/*/" + "x" * 300
    with (
        RouterProcess(tmp_path, "--name", "old", command=released_command()) as old,
        parleymq.Router(name="near", connect=[old.url]) as near,
        parleymq.Router(name="far", connect=[old.url]) as far,
        parleymq.connect(old.url) as connection,
    ):
        consumer, publisher = connection.session().consumer("topic:short"), dial(near)
        clients = [dial(far, persistent=each) for each in (False, True)]
        for client in clients:
            client.subscribe("+/*/+")
        eventually(lambda: publisher.publish(topic, b"far", 2, **PROPERTIES) == 0)
        for client in clients:
            got = client.receive()
            assert (got.topic, got.qos, got.properties) == (topic, 2, PROPERTIES)
        eventually(lambda: publisher.publish("short", b"old", 1, **PROPERTIES) == 0)
        assert consumer.receive(30).properties["colour"] == "red"


def test_a_folder_of_format_1_goes_back_to_the_released_package_and_returns(tmp_path, dial):
    def run(command):
        assert router.stop() == 0
        router.command = command
        router.start()

    with RouterProcess(tmp_path, command=released_command()) as router:
        current = RouterProcess(tmp_path).command
        run(current)
        client = dial(router, "a", persistent=True, will={"topic": "w", "payload": b""})
        client.subscribe("t", "$share/g/s")
        client.publish("r", b"retained", 1, retain=True)
        client.publish("t", b"in flight", 2, **PROPERTIES)
        client.read()
        run(released_command())
        with parleymq.connect(router.url) as connection:
            connection.session().producer("topic:t").send(b"meanwhile")
        run(current)
        client = dial(router, "a", persistent=True)
        client.subscribe("r")
        assert bodies(client.receive() for _ in range(3)) == [
            b"in flight",
            b"meanwhile",
            b"retained",
        ]
    assert "Traceback" not in router.log()


def test_a_full_queue_makes_no_duplicate_at_qos_2_and_ends_nobody_at_qos_0(router, dial, channel):
    arguments = {"x-max-length": 1, "x-overflow": "reject-publish"}
    channel.queue_declare("q", durable=True, arguments=arguments)
    channel.queue_bind("q", "amq.topic", "t")
    clients = [dial(router, persistent=each) for each in (False, True)]
    for client in clients:
        client.subscribe("t", qos=1)
    publisher, old = dial(router), dial(router, version=311)
    assert [publisher.publish("t", each, 2) for each in (b"first", b"again")] == [0, 0x97]
    old.send(old.publish_packet("t", b"again", 2))
    assert old.read() is None
    publisher.publish("t", b"at most once", 0, retain=True)
    assert publisher.pending() == []
    assert ask(router, "retained_topics", "/") == ["t"]
    channel.queue_purge("q")
    assert publisher.publish("t", b"again", 2) == 0
    for client in clients:
        assert bodies(client.pending()) == [b"first", b"at most once", b"again"]
