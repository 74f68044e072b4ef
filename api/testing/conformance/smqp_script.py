"""Uses every frame of a client stack that the kit knows."""

from typing import Any, Final

import pytest

from parleymq.embedded import Router
from parleymq.stacks.model.message import Message
from parleymq.stacks.smqp.engine import features
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.store.disk import Disk

from .raw_client import RawClient, persistent
from .samples import NOW_MS

MAX_MESSAGE_BYTES: Final = 300


class Script:
    """Waits for each answer before the next step, so that the order of frames is fixed."""

    def __init__(self, router: Router, client: RawClient) -> None:
        self.router, self.client, self.has = router, client, client.stack.features.__contains__
        self.sequence = 0

    def play(self) -> None:
        client = self.client
        client.log_in(client_id="script", epoch=1, heartbeat_ms=600_000)
        client.send("heartbeat")
        if self.has(features.RECONNECT):
            client.send("reopened")
        client.ask("open_session", session=1)
        client.ask("open_producer", session=1, producer=1, destination="orders")
        self.sending()
        if self.has(features.BROWSING):
            self.browsing()
        self.consuming()
        if self.has(features.TRANSACTIONS):
            self.transacting()
        if self.has(features.TEMPORARY_DESTINATIONS) and self.has(features.DURABLE_SUBSCRIPTIONS):
            self.topics()
        self.failing()
        client.ask("close_producer", producer=1)
        client.ask("close_session", session=1)
        client.send("close")
        client.expect("closed")

    def send(self, *messages: Message) -> None:
        batches = [messages] if self.has(features.BATCHES) else [(one,) for one in messages]
        for batch in batches:
            fields: dict[str, Any] = {"sequence": self.sequence + 1, "confirmed": self.sequence}
            self.client.send("send", batch, producer=1, **fields)
            self.sequence += len(batch)
            self.client.expect("confirm")

    def take(self, consumer: int, count: int) -> None:
        self.client.send("credit", consumer=consumer, count=count, bytes=70_000)
        while count:
            count -= len(self.client.expect("deliver").messages)

    def sending(self) -> None:
        urgent, late = persistent(b"urgent"), persistent(b"late")
        urgent.durable, urgent.priority, urgent.expires_at_ms = False, 9, NOW_MS + 60_000
        self.send(persistent(b"one"), persistent(b"two"), urgent)
        if self.has(features.DELAY):
            late.deliver_at_ms = NOW_MS + 3_600_000
            self.send(late)

    def browsing(self) -> None:
        fields: dict[str, Any] = {
            "destination": "orders",
            "browse": True,
            "selector": "JMSPriority > 8",
        }
        self.client.ask("open_consumer", session=1, consumer=1, **fields)
        self.client.send("credit", consumer=1, count=5, bytes=70_000)
        self.client.expect("deliver")
        self.client.expect("browsed")
        self.client.ask("close_consumer", consumer=1, seen=1)

    def consuming(self) -> None:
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

    def transacting(self) -> None:
        client = self.client
        client.ask("open_session", session=2, transacted=True)
        client.ask("open_producer", session=2, producer=2, destination="orders")
        for end in ("commit", "rollback"):
            client.send("send", [persistent(end.encode())], producer=2)
            client.ask(end, session=2)

    def topics(self) -> None:
        client = self.client
        name = client.ask("create_temporary", topic=True).fields["name"]
        client.ask("delete_temporary", name=name)
        fields: dict[str, Any] = {"session": 1, "destination": "topic:prices.#"}
        client.ask("open_consumer", consumer=3, durable="mine", no_local=True, **fields)
        client.ask("close_consumer", consumer=3)
        client.ask("unsubscribe", name="mine")
        client.ask("open_consumer", consumer=4, shared="ours", no_ack=True, **fields)

    def failing(self) -> None:
        client = self.client
        if self.has(features.TRANSACTIONS):
            client.send("commit", id=1000, session=1)
            client.expect("error")
        client.send(
            "send",
            [persistent(bytes(MAX_MESSAGE_BYTES + 1))],
            producer=1,
            sequence=self.sequence + 1,
        )
        client.expect("refuse")
        client.expect("confirm")
        client.ask("open_consumer", session=1, consumer=5, destination="doomed")
        self.router.call(_delete_doomed)
        client.expect("cancelled")
        with pytest.MonkeyPatch.context() as patches:
            patches.setattr(Disk, "space", lambda disk: (0, 2**40))
            client.expect("blocked")
        client.expect("blocked")


def _delete_doomed(kernel: Kernel) -> None:
    host = kernel.get(QueuesSwiftlet).host("/")
    host.delete_queue(host.queue("doomed"))
