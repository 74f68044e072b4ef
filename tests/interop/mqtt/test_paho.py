"""Eclipse Paho, in every version and over WebSocket, with itself and with other protocols."""

import contextlib
import itertools
import queue

import paho.mqtt.client as paho
import pika
import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from testbed import stomp
from testbed.websockets import http_port

VERSIONS = (paho.MQTTv31, paho.MQTTv311, paho.MQTTv5)


class Client(paho.Client):
    """Its calls wait for their answers."""

    def __init__(self, name, version, transport, is_persistent):
        clean = None if version == paho.MQTTv5 else not is_persistent
        super().__init__(paho.CallbackAPIVersion.VERSION2, name, clean, None, version, transport)
        self.answers, self.received = queue.Queue(), queue.Queue()
        self.on_connect = lambda _, data, flags, reason, more: self.answers.put((flags, reason))
        self.on_subscribe = lambda _, data, id, reasons, more: self.answers.put(reasons)
        self.on_message = lambda _, data, message: self.received.put(message)

    def listen(self, filter, qos=2):
        self.subscribe(filter, qos)
        assert self.answers.get(timeout=30) == [qos]

    def say(self, *message, **options):
        sent = self.publish(*message, **options)
        sent.wait_for_publish(30)
        assert sent.is_published()

    def next(self):
        return self.received.get(timeout=30)


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@contextlib.contextmanager
def connected(router, name, version, transport="tcp", is_persistent=False):
    client, options = Client(name, version, transport, is_persistent), {}
    if is_persistent and version == paho.MQTTv5:
        options = {"clean_start": False, "properties": Properties(PacketTypes.CONNECT)}
        options["properties"].SessionExpiryInterval = 600
    client.ws_set_options("/ws")
    client.connect("127.0.0.1", router.port if transport == "tcp" else http_port(router), **options)
    client.loop_start()
    try:
        client.flags, reason = client.answers.get(timeout=30)
        assert not reason.is_failure
        yield client
    finally:
        client.disconnect()
        client.loop_stop()


def test_every_pair_of_versions_and_transports_exchanges_messages(router):
    with contextlib.ExitStack() as stack:
        kinds = itertools.product(VERSIONS, ("tcp", "websockets"))
        ends = [stack.enter_context(connected(router, f"c{n}", *k)) for n, k in enumerate(kinds)]
        for client in ends:
            client.listen("pairs/+/a.b*")
        for (number, sender), qos in itertools.product(enumerate(ends), range(3)):
            topic = f"pairs/{number}/a.b*"
            sender.say(topic, b"\0\xff", qos)
            for message in (receiver.next() for receiver in ends):
                assert (message.topic, message.payload, message.qos) == (topic, b"\0\xff", qos)


def test_a_session_moves_from_version_to_version(router):
    with connected(router, "meter", VERSIONS[-1], is_persistent=True) as first:
        first.listen("set/#", 1)
    for version in VERSIONS:
        with connected(router, "office", paho.MQTTv311) as office:
            office.say("set/mode", str(version), 1)
        with connected(router, "meter", version, is_persistent=True) as meter:
            assert meter.next().payload.decode() == str(version)
            assert meter.flags.session_present == (version != paho.MQTTv31)
            # Paho acknowledges after its callback. This answer comes later still.
            meter.listen("other")


def test_a_request_is_answered_by_pika_and_seen_by_stomp_and_the_native_client(router, session):
    native = session.consumer("topic:ask.*")
    with (
        connected(router, "asker", paho.MQTTv5) as asker,
        pika.BlockingConnection(pika.URLParameters(router.amqp_url)) as amqp,
        stomp.connect(router.port) as watcher,
    ):
        channel = amqp.channel()
        channel.queue_declare("questions")
        channel.queue_bind("questions", "amq.topic", "ask.#")
        watcher.call("SUBSCRIBE", destination="/topic/ask.time")
        asker.listen("answers/#")
        asked = Properties(PacketTypes.PUBLISH)
        asked.ContentType, asked.CorrelationData, asked.UserProperty = (
            "text/plain",
            b"7",
            ("a", "b"),
        )
        asker.say("ask/time", "now?", 1, properties=asked)
        seen = native.receive(30)
        assert (seen.body, seen.properties["a"]) == ("now?", "b")
        assert watcher.next().headers["a"] == "b"
        _, properties, body = channel.basic_get("questions", auto_ack=True)
        assert (body, properties.correlation_id) == (b"now?", "7")
        channel.basic_publish("amq.topic", "answers.time", b"noon", properties)
        answer = asker.next()
        assert (answer.topic, answer.properties.CorrelationData) == ("answers/time", b"7")
        watcher.send("SEND", {"destination": "/topic/answers.stomp", "zone": "utc"}, b"one")
        assert asker.next().properties.UserProperty == [("zone", "utc")]
