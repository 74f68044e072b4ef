"""Sends the same random operations to ParleyMQ and RabbitMQ, and compares all that comes back.

RabbitMQ works behind its answers, so after each operation it is given time to reach the same
state. What docs/coming-from-rabbitmq.md lists as different is left out, and so is what RabbitMQ
leaves to chance: the order among queues, and which of several consumers gets a message.
"""

import collections
import os
import random
import time

import pytest
from pika.spec import Basic, Exchange, Queue, Tx

from tests.support import amqp091
from tests.support.amqp091 import Refusal

SEEDS = range(int(os.environ.get("SOAK_AMQP091_SEEDS", "8")))
STEPS = 150
QUEUES, EXCHANGES = ("q0", "q1", "q2"), ("x0", "x1")
KEYS = ("a", "b", "a.b", *QUEUES)
PATTERNS = (*KEYS, "#", "a.*", "*")
# Dead letters go to a queue that has no rules, since RabbitMQ moves them in its own time.
DYING = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
ARGUMENTS = (
    {},
    DYING,
    DYING | {"x-max-length": 3},
    DYING | {"x-max-length-bytes": 12},
    DYING | {"x-max-length": 3, "x-overflow": "reject-publish-dlx"},
    {"x-max-length": 2, "x-overflow": "reject-publish"},
    {"x-max-priority": 3},
    {"x-message-ttl": 3_600_000},
    {"x-max-length": -1},
)


class Side:
    """One broker. Deliveries are known by queue and body, since tags follow the order of queues."""

    def __init__(self, port, prefetch, transacted):
        self.peer, self.watcher = amqp091.connect(port), amqp091.connect(port)
        self.prefetch, self.transacted = prefetch, transacted
        self.seen = collections.defaultdict(list)
        self.queues = {self.watcher.queue("dead")}
        self.begin()

    def begin(self):
        self.peer.call(Basic.Qos(prefetch_count=self.prefetch))
        self.peer.call(Tx.Select()) if self.transacted else self.peer.confirm()
        self.held, self.settling, self.consuming = {}, {}, set()
        self.has_sends = False

    def end(self):
        self.peer.close()
        for name in ("dead", *QUEUES):
            self.watcher.call(Queue.Delete(queue=name))
        for name in EXCHANGES:
            self.watcher.call(Exchange.Delete(exchange=name))
        self.watcher.close()

    def perform(self, name, *arguments):
        try:
            outcome = getattr(self, name)(*arguments)
            self.peer.sync()
        except Refusal as refusal:
            self.peer.events.clear()
            self.begin()
            return refusal.scope, refusal.code, refusal.cause
        return outcome

    def state(self):
        self.peer.sync()
        statuses = {}
        for name in (*QUEUES, "dead"):
            if name in self.queues and self.watcher.exists(name):
                status = self.watcher.status(name)
                statuses[name] = status.message_count, status.consumer_count
        self.peer.sync()
        while self.peer.events:
            self.note(self.peer.events.popleft())
        return statuses, dict(self.seen)

    def note(self, event):
        if isinstance(event.method, Basic.Deliver):
            queue = event.method.consumer_tag
            self.seen[queue].append(self.received(queue, event))
        elif isinstance(event.method, Basic.Cancel):
            self.consuming.discard(event.method.consumer_tag)
            self.seen["cancelled"].append(event.method.consumer_tag)
        else:
            self.seen["returned"].append((event.method.NAME, event.body))

    def received(self, queue, event):
        self.held[queue, event.body] = event.tag
        for death in event.headers.get("x-death", ()):
            del death["time"]
        method = event.method
        return (
            event.body,
            method.exchange,
            method.routing_key,
            method.redelivered,
            vars(event.properties),
        )

    def call(self, method):
        return vars(self.peer.call(method))

    def declare(self, method):
        answer = self.call(method)
        self.queues.add(method.queue)
        return answer

    def publish(self, options):
        self.peer.publish(**options)
        if not self.transacted:
            return self.peer.next((Basic.Ack, Basic.Nack)).method.NAME
        self.has_sends = True
        return None

    def get(self, queue):
        event = self.peer.get(queue, no_ack=False)
        return event and (self.received(queue, event), event.method.message_count)

    def consume(self, queue):
        self.consuming.add(self.peer.consume(queue, consumer_tag=queue))

    def cancel(self, queue):
        self.consuming.discard(self.peer.call(Basic.Cancel(queue)).consumer_tag)

    def settle(self, delivery, kind, options):
        tag = self.held.pop(delivery, 10**6)
        self.settling[delivery] = tag
        self.peer.send(kind(tag, **options))

    def commit(self):
        self.peer.call(Tx.Commit())
        self.settling, self.has_sends = {}, False

    def roll_back(self):
        self.peer.call(Tx.Rollback())
        self.held, self.settling = self.held | self.settling, {}
        self.has_sends = False

    def reopen(self):
        self.peer.reopen()
        self.begin()

    def dead_letters(self):
        events = iter(lambda: self.watcher.get("dead"), None)
        letters = [self.received("dead", event) for event in events]
        self.held = {key: tag for key, tag in self.held.items() if key[0] != "dead"}
        return sorted(letters, key=lambda one: (one[0], one[4]["headers"]["x-last-death-queue"]))


def operation(chance, side, number, usual):
    queue, exchange = chance.choice(QUEUES), chance.choice(EXCHANGES)
    headers = {name: chance.randint(1, 2) for name in "hi" if chance.random() < 0.5}
    binding = {
        "routing_key": chance.choice(PATTERNS),
        "arguments": chance.choice([{}, {"h": 1}, {"x-match": "any", "h": 2, "i": 1}]),
    }
    message = {
        "body": b"%d" % number,
        "exchange": chance.choice(["", exchange]),
        "key": chance.choice(KEYS + QUEUES),
        "mandatory": chance.random() < 0.3,
        "headers": chance.choice([None, headers, headers, headers | {"CC": [queue]}]),
        "priority": chance.choice([None, 1, 2, 9]),
        "delivery_mode": chance.randint(1, 2),
    }
    unusual = chance.random() < 0.1
    arguments, auto_delete = usual[chance.choice(QUEUES) if unusual else queue]
    kind = usual[chance.choice(EXCHANGES) if unusual else exchange]
    alternate = {"alternate-exchange": "x1"} if exchange == "x0" else {}
    flags = {"durable": True, "auto_delete": auto_delete}
    links = {"destination": exchange, "source": chance.choice(EXCHANGES), **binding}
    settlement = chance.choice(
        [
            (Basic.Ack, {}),
            *[(k, {"requeue": r}) for k in (Basic.Nack, Basic.Reject) for r in (0, 1)],
        ]
    )
    held = sorted(side.held) or [None]
    choices = [
        (8, "declare", Queue.Declare(queue=queue, arguments=arguments, **flags)),
        (5, "call", Exchange.Declare(exchange=exchange, type=kind, arguments=alternate, **flags)),
        (8, "call", Queue.Bind(queue=queue, exchange=exchange, **binding)),
        (2, "call", Queue.Unbind(queue=queue, exchange=exchange, **binding)),
        (2, "call", Exchange.Bind(**links)),
        (1, "call", Exchange.Unbind(**links)),
        (1, "call", Exchange.Delete(exchange=exchange, if_unused=chance.random() < 0.5)),
        (1, "call", Queue.Delete(queue=queue, if_unused=unusual, if_empty=chance.random() < 0.5)),
        (1, "call", Queue.Purge(queue=queue)),
        (40, "publish", message),
        (8, "get", queue),
        (3, "cancel" if queue in side.consuming else "consume", queue),
        (15 if side.held else 0.5, "settle", chance.choice(held), *settlement),
        (12 if side.transacted else 0.2, "commit"),
        (2 if side.transacted else 0, "roll_back"),
        (1, "reopen"),
        (2, "dead_letters"),
    ]
    if side.has_sends:
        # A transaction's messages are routed at the commit here, and when sent in RabbitMQ.
        choices = [choice for choice in choices if choice[1] not in ("declare", "call", "cancel")]
    return chance.choices(choices, [weight for weight, *_ in choices])[0][1:]


@pytest.mark.parametrize("seed", SEEDS)
def test_both_brokers_answer_and_deliver_alike(router, rabbitmq, seed):
    chance = random.Random(seed)
    prefetch, transacted = chance.choice([0, 1, 3]), seed % 4 == 3
    # A transaction that overflows a queue is a listed difference.
    rules = [a for a in ARGUMENTS if not (transacted and "x-overflow" in a)]
    usual = {name: (chance.choice(rules), chance.random() < 0.2) for name in QUEUES}
    usual |= {name: chance.choice(["direct", "fanout", "topic", "headers"]) for name in EXCHANGES}
    ours, theirs = (Side(broker.port, prefetch, transacted) for broker in (router, rabbitmq))
    try:
        for number in range(STEPS):
            step = operation(chance, ours, number, usual)
            print(number, step)
            assert ours.perform(*step) == theirs.perform(*step)
            deadline = time.monotonic() + 10
            while ours.state() != theirs.state() and time.monotonic() < deadline:
                time.sleep(0.005)
            assert ours.state() == theirs.state()
    finally:
        ours.end()
        theirs.end()
