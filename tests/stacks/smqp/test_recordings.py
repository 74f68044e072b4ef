"""Recorded conversations: a released stack never changes by a byte, whatever happens to the kit.

To record a new version:  RECORD=1 pytest tests/stacks/smqp/test_recordings.py
"""

import decimal
import os
import secrets
import uuid
from functools import partialmethod
from pathlib import Path

import pytest
from scramp import ScramMechanism

import parleymq
from parleymq import embedded
from parleymq.negotiation import Answer, Hello
from parleymq.stacks.kit.codec import Codec
from parleymq.stacks.kit.messaging import features
from parleymq.stacks.kit.scram import ScramCaller
from parleymq.swiftlets.clock import Clock, LoopClock
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.store.disk import Disk
from tests.support.proxy import Proxy
from tests.support.raw_client import RawClient, persistent
from tests.support.stacks import CLIENT_STACKS, VERSIONS

NOW_MS = 1_800_000_000_000
RECORDINGS = Path(__file__).with_name("recordings")


class StoppedClock(Clock):
    def __init__(self, loop):
        self._real = LoopClock(loop)

    def now_ms(self):
        return NOW_MS

    def call_later(self, delay_ms, callback):
        return self._real.call_later(delay_ms, callback)

    def offload(self, worker, job, done):
        self._real.offload(worker, job, done)

    def close(self):
        self._real.close()


@pytest.fixture
def nothing_random(monkeypatch):
    monkeypatch.setattr(embedded, "LoopClock", StoppedClock)
    monkeypatch.setattr(secrets, "token_hex", lambda size=32: "ab" * size)
    monkeypatch.setattr(secrets, "token_urlsafe", lambda size=32: "client")
    monkeypatch.setattr(ScramCaller, "__init__", partialmethod(ScramCaller.__init__, nonce="nonce"))
    salted = ScramMechanism.make_auth_info
    monkeypatch.setattr(
        ScramMechanism, "make_auth_info", lambda self, text, *_: salted(self, text, 4096, bytes(16))
    )


def real_client(router, stack):
    """SCRAM, and the native format's properties and values, between the two real ends."""
    body = {"price": decimal.Decimal("19.90"), "id": uuid.UUID(int=7), "huge": 2**70, "raw": b"\0"}
    with Proxy(router.port) as proxy, parleymq.connect(proxy.url) as connection:
        session = connection.session()
        session.producer("real").send(
            body,
            properties={"region": "eu"},
            priority=7,
            message_id="m",
            correlation_id=b"c",
            reply_to="answers",
            type="order",
            content_type="application/x-order",
            content_encoding="identity",
            app_id="shop",
            timestamp=1.5,
        )
        assert session.consumer("real", prefetch=10).receive(30).body == body
    (conversation,) = proxy.conversations
    yield from split(stack, ">", Hello.decode(conversation.up)[1])
    yield from split(stack, "<", Answer.decode(conversation.down)[1])


def split(stack, direction, data):
    while data:
        end = 4 + int.from_bytes(data[:4])
        yield direction, Codec(stack.table).decode(data, 4, end, NOW_MS).name, data[:end]
        data = data[end:]


class Script:
    """Uses every frame that the stack has, one step at a time, so that the order is fixed."""

    def __init__(self, router, client):
        self.router, self.client, self.has = router, client, client.stack.features.__contains__
        self.sequence = 0

    def play(self, monkeypatch):
        client = self.client
        client.log_in(client_id="script", epoch=1, heartbeat_ms=600_000)
        client.send("heartbeat")
        if self.has(features.RECONNECT):
            client.send("reopened")
        client.ask("open_session", session=1)
        client.ask("open_producer", session=1, producer=1, destination="orders")
        for part in (self.sending, self.browsing, self.consuming, self.transacting, self.topics):
            part()
        self.failing(monkeypatch)
        client.ask("close_producer", producer=1)
        client.ask("close_session", session=1)
        client.send("close")
        client.expect("closed")

    def send(self, *messages):
        batches = [messages] if self.has(features.BATCHES) else [[one] for one in messages]
        for batch in batches:
            fields = {"sequence": self.sequence + 1, "confirmed": self.sequence}
            self.client.send("send", batch, producer=1, **fields)
            self.sequence += len(batch)
            self.client.expect("confirm")

    def take(self, consumer, count):
        self.client.send("credit", consumer=consumer, count=count, bytes=70_000)
        while count:
            count -= len(self.client.expect("deliver").messages)

    def sending(self):
        urgent, late = persistent(b"urgent"), persistent(b"late")
        urgent.durable, urgent.priority, urgent.expires_at_ms = False, 9, NOW_MS + 60_000
        self.send(persistent(b"one"), persistent(b"two"), urgent)
        if self.has(features.DELAY):
            late.deliver_at_ms = NOW_MS + 3_600_000
            self.send(late)

    def browsing(self):
        fields = {"destination": "orders", "browse": True, "selector": "JMSPriority > 8"}
        self.client.ask("open_consumer", session=1, consumer=1, **fields)
        self.client.send("credit", consumer=1, count=5, bytes=70_000)
        self.client.expect("deliver")
        self.client.expect("browsed")
        self.client.ask("close_consumer", consumer=1, seen=1)

    def consuming(self):
        client = self.client
        client.ask("open_consumer", session=1, consumer=2, destination="orders")
        self.take(2, 3)
        client.send("ack", consumer=2, first=1, last=1)
        client.send("release", consumer=2, first=2, last=2)
        client.ask("recover", consumer=2, seen=3)
        self.take(2, 2)
        if self.has(features.REJECT):
            client.send("reject", consumer=2, tag=4, reason="no stock")
        client.ask("close_consumer", consumer=2, seen=5)

    def transacting(self):
        client = self.client
        client.ask("open_session", session=2, transacted=True)
        client.ask("open_producer", session=2, producer=2, destination="orders")
        for end in ("commit", "rollback"):
            client.send("send", [persistent(end.encode())], producer=2)
            client.ask(end, session=2)

    def topics(self):
        client = self.client
        name = client.ask("create_temporary", topic=True).fields["name"]
        client.ask("delete_temporary", name=name)
        fields = {"session": 1, "destination": "topic:prices.#"}
        client.ask("open_consumer", consumer=3, durable="mine", no_local=True, **fields)
        client.ask("close_consumer", consumer=3)
        client.ask("unsubscribe", name="mine")
        client.ask("open_consumer", consumer=4, shared="ours", no_ack=True, **fields)

    def failing(self, monkeypatch):
        client = self.client
        client.send("commit", id=1000, session=1)
        client.expect("error")
        client.send("send", [persistent(bytes(301))], producer=1, sequence=self.sequence + 1)
        client.expect("refuse")
        client.expect("confirm")
        client.ask("open_consumer", session=1, consumer=5, destination="doomed")
        self.router.call(delete_doomed)
        client.expect("cancelled")
        with monkeypatch.context() as patches:
            patches.setattr(Disk, "space", lambda disk: (0, 2**40))
            client.expect("blocked")
        client.expect("blocked")


def delete_doomed(kernel):
    host = kernel.get(QueuesSwiftlet).host("/")
    host.delete_queue(host.queue("doomed"))


@pytest.mark.parametrize("stack", CLIENT_STACKS, ids=VERSIONS)
def test_no_byte_has_changed(stack, nothing_random, monkeypatch):
    with parleymq.Router(release=stack.version, net_max_message_bytes=300) as router:
        frames = list(real_client(router, stack))
        with RawClient(router.port, stack, NOW_MS) as client:
            Script(router, client).play(monkeypatch)
    frames += client.frames
    assert {name for _, name, _ in frames} == {frame.name for frame in stack.table.frames}
    lines = [f"mark {stack.mark}", *(f"{way} {name} {data.hex()}" for way, name, data in frames)]
    recording = RECORDINGS / f"{stack.version}.txt"
    if os.environ.get("RECORD"):
        recording.write_text("\n".join(lines) + "\n")
    assert lines == recording.read_text().splitlines()
