"""stomp.py, in every version and over WebSocket, with itself, pika and the native client."""

import contextlib
import itertools
import json
import queue

import pika
import pytest
import stomp

from testbed.websockets import http_port

CONNECTIONS = {"1.0": stomp.Connection10, "1.1": stomp.Connection11, "1.2": stomp.Connection12}


class Heard(stomp.ConnectionListener):
    def __init__(self):
        self.frames = queue.Queue()

    def on_message(self, frame):
        self.frames.put(frame)

    on_connected = on_receipt = on_error = on_message

    def next(self, command="MESSAGE"):
        frame = self.frames.get(timeout=30)
        assert frame.cmd == command, frame
        return frame


@contextlib.contextmanager
def connected(router, version):
    if version in CONNECTIONS:
        client = CONNECTIONS[version]([("127.0.0.1", router.port)], auto_decode=False)
    else:
        client = stomp.WSStompConnection([("127.0.0.1", http_port(router))], ws_path="/ws")
    client.set_listener("", heard := Heard())
    client.connect("guest", "guest")
    assert heard.next("CONNECTED").headers["version"] == (version if "." in version else "1.2")
    yield client, heard
    client.disconnect()


def test_every_pair_of_versions_exchanges_messages(router, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with contextlib.ExitStack() as stack:
        ends = {v: stack.enter_context(connected(router, v)) for v in (*CONNECTIONS, "websocket")}
        for version, (client, heard) in ends.items():
            client.subscribe(f"/queue/{version}", id="1", ack="client", receipt="r")
            heard.next("RECEIPT")
        for sender, receiver in itertools.product(ends, repeat=2):
            ends[sender][0].send(f"/queue/{receiver}", "grüße", headers={"at": "12:30"})
            client, heard = ends[receiver]
            frame = heard.next()
            assert (frame.body in ("grüße", "grüße".encode()), frame.headers["at"]) == (
                True,
                "12:30",
            )
            id = frame.headers.get("ack", frame.headers["message-id"])
            client.ack(*([id, "1"] if receiver == "1.1" else [id]), receipt="acknowledged")
            heard.next("RECEIPT")


@pytest.mark.parametrize("version", CONNECTIONS)
def test_it_exchanges_messages_with_pika_and_the_native_client(router, session, version):
    with (
        connected(router, version) as (client, heard),
        pika.BlockingConnection(pika.URLParameters(router.amqp_url)) as amqp,
    ):
        client.send("/queue/q", b"\0\xff", headers={"region": "eu"})
        client.send("/queue/q", "zürich".encode(), "text/plain", priority=3, receipt="r")
        assert heard.next("RECEIPT").headers["receipt-id"] == "r"
        channel = amqp.channel()
        _, properties, body = channel.basic_get("q", auto_ack=True)
        assert (body, properties.headers["region"]) == (b"\0\xff", "eu")
        message = session.consumer("q").receive(30)
        assert (message.body, message.priority, message.persistent) == ("zürich", 3, True)

        client.subscribe("/topic/news.*", id="1", receipt="s")
        heard.next("RECEIPT")
        session.send("topic:news.eu", {"n": 1}, properties={"urgent": True})
        frame = heard.next()
        assert (json.loads(frame.body), frame.headers["urgent"]) == ({"n": 1}, "true")
        assert frame.headers["destination"] == "/topic/news.eu"
        channel.basic_publish("amq.topic", "news.us", b"a\0b")
        assert heard.next().body == b"a\0b"
