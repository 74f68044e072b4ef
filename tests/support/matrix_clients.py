"""Seven real clients behind the same four calls. Each has at most one subscription at a time."""

import functools
import json

import attrs
import pika
import proton
from proton.utils import BlockingConnection

import parleymq

WAIT_SECONDS = 30
TEXT = "Grüße, 世界"
BYTES = b"\0\1\xfe\xff"
LIST = ["a", 1, True]
BODIES = {
    "text": TEXT,
    "bytes": BYTES,
    "binary": BYTES,
    "several data": BYTES,
    "map": {"name": TEXT, "count": 3},
    "list": LIST,
    "sequence": LIST,
    "several sequences": LIST,
    "object": b"\xac\xed\0\5t\0\2hi",
    "empty": None,
}


@attrs.frozen
class Seen:
    body: object
    label: str
    number: int
    details: dict = attrs.field(factory=dict)


def by_content_type(body, content_type):
    """What an AMQP 0-9-1 application makes of a body."""
    if content_type == "application/json":
        return json.loads(body)
    return body.decode() if (content_type or "").startswith("text/") else body or None


class Elsewhere:
    """A client in another program, which takes calls on its standard input."""

    def __init__(self, name, process):
        self._name = name
        self.send, self.subscribe, self.unsubscribe, self.relay, self._receive = (
            functools.partial(self._call, process, name, call)
            for call in ("send", "subscribe", "unsubscribe", "relay", "receive")
        )

    def receive(self):
        seen = self._receive()
        body = bytes.fromhex(seen["hex"]) if "hex" in seen else seen.get("body")
        if self._name == "rabbitmq-java":
            body = by_content_type(body, seen.get("content_type"))
        return Seen(body, seen["label"], seen["number"], seen)

    def close(self):
        """Its process is shared."""

    @staticmethod
    def _call(process, *call):
        print(json.dumps(call), file=process.stdin, flush=True)
        answer = json.loads(process.stdout.readline())
        assert "error" not in answer, (call, answer)
        return answer


class Pika:
    def __init__(self, router):
        self._connection = pika.BlockingConnection(pika.URLParameters(router.amqp_url))
        self._sending = self._connection.channel()
        self._sending.confirm_delivery()
        self.close = self._connection.close

    def send(self, destination, kind, label):
        content_type = "text/plain; charset=utf-8" if kind == "text" else None
        properties = pika.BasicProperties(content_type, headers={"label": label, "number": 7})
        self._publish(destination, properties, BODIES[kind])

    def subscribe(self, destination):
        self._receiving = channel = self._connection.channel()
        channel.basic_qos(prefetch_count=1)
        queue = destination
        if destination.startswith("topic:"):
            queue = channel.queue_declare("", exclusive=True).method.queue
            channel.queue_bind(queue, "amq.topic", destination.removeprefix("topic:"))
        self._deliveries = channel.consume(queue, inactivity_timeout=WAIT_SECONDS)

    def receive(self):
        properties, body = self._next()
        headers = properties.headers
        body = by_content_type(body, properties.content_type)
        return Seen(body, headers["label"], headers["number"])

    def relay(self, destination):
        self._publish(destination, *self._next())

    def unsubscribe(self):
        self._receiving.close()

    def _publish(self, destination, properties, body):
        exchange = "amq.topic" if destination.startswith("topic:") else ""
        self._sending.basic_publish(exchange, destination.removeprefix("topic:"), body, properties)

    def _next(self):
        method, properties, body = next(self._deliveries)
        self._receiving.basic_ack(method.delivery_tag)
        return properties, body


class Proton:
    def __init__(self, router):
        self._connection = BlockingConnection(router.amqp_url, timeout=WAIT_SECONDS)
        self.close = self._connection.close

    def send(self, destination, kind, label):
        message = proton.Message(BODIES[kind], properties={"label": label, "number": 7})
        message.inferred = kind in ("bytes", "sequence")
        sender = self._connection.create_sender(destination)
        sender.send(message)
        sender.close()

    def subscribe(self, destination):
        self._receiver = self._connection.create_receiver(destination, credit=1, name="receiver")

    def receive(self):
        message = self._receiver.receive()
        self._receiver.accept()
        body = bytes(message.body) if isinstance(message.body, memoryview) else message.body
        return Seen(body, message.properties["label"], message.properties["number"])

    def unsubscribe(self):
        self._receiver.close()


class Native:
    def __init__(self, router):
        connection = parleymq.connect(router.url)
        self._session = connection.session()
        self.close = connection.close

    def send(self, destination, kind, label):
        self._session.send(destination, BODIES[kind], properties={"label": label, "number": 7})

    def subscribe(self, destination):
        self._consumer = self._session.consumer(destination, prefetch=1)

    def receive(self):
        message = self._consumer.receive(timeout=WAIT_SECONDS)
        message.ack()
        body = None if message.body == b"" else message.body
        return Seen(body, message.properties["label"], message.properties["number"])

    def unsubscribe(self):
        self._consumer.close()
