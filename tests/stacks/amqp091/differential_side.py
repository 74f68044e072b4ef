"""One broker in the differential test: what is done to it, and what it has answered."""

import collections
import itertools

from pika.spec import Basic, Exchange, Queue, Tx

from testbed import amqp091
from testbed.amqp091 import Refusal
from testbed.web import Http

QUEUES, EXCHANGES = ("q0", "q1", "q2"), ("x0", "x1")
_OVERFILL = 8


class Side:
    """Deliveries are known by queue and body, since tags follow the order of queues."""

    def __init__(self, port, http_url, setup):
        self.peer, self.watcher = amqp091.connect(port), amqp091.connect(port)
        self.http, self.setup = Http(http_url), setup
        self.seen = collections.defaultdict(list)
        self.queues = {self.watcher.queue("dead")}
        self.policies = set()
        self._tags = itertools.count()
        self._step = self.channels_opened = 0
        self.set_default_type(setup.default_type)
        self.begin()

    def begin(self):
        self.channels_opened += 1
        self.peer.call(Basic.Qos(prefetch_count=self.setup.prefetch))
        if self.setup.shared_prefetch:
            self.peer.call(Basic.Qos(prefetch_count=self.setup.shared_prefetch, global_qos=True))
        self.peer.call(Tx.Select()) if self.setup.transacted else self.peer.confirm()
        self.held, self.settling, self.consumers = {}, {}, {}
        self.has_sends = False

    def end(self):
        self.peer.drop()
        for name in ("dead", *QUEUES):
            self.watcher.call(Queue.Delete(queue=name))
        for name in EXCHANGES:
            self.watcher.call(Exchange.Delete(exchange=name))
        self.watcher.close()
        for name in list(self.policies):
            self.delete_policy(name)
        self.set_default_type("classic")

    def perform(self, name, *arguments):
        self._step += 1
        try:
            outcome = getattr(self, name)(*arguments)
            self.peer.sync()
        except Refusal as refusal:
            self.peer.events.clear()
            self.begin()
            return refusal.scope, refusal.code, refusal.cause
        return outcome

    def state(self, quorum):
        statuses = {}
        for name in sorted(self.queues, reverse=True):
            try:
                status = self.watcher.status(name)
                statuses[f"ready in {name}"] = status.message_count
                # RabbitMQ's quorum queue takes whoever holds a message for a consumer.
                if name not in quorum or all(of != name for of, _ in self.held | self.settling):
                    statuses[f"consumers of {name}"] = status.consumer_count
            except Refusal:
                self.queues.discard(name)
        self.peer.sync()
        while self.peer.events:
            self._note(self.peer.events.popleft())
        return statuses | self.seen

    def _note(self, event):
        if isinstance(event.method, Basic.Deliver):
            queue = event.method.consumer_tag.partition("/")[0]
            self.seen[queue].append((self._step, *self._received(queue, event)))
            if self.setup.transacted or list(self.consumers.values()).count(queue) > 1:
                # Within one step, the order among consumers or among a commit's parts is free.
                self.seen[queue].sort(key=lambda delivery: delivery[:2])
        elif isinstance(event.method, Basic.Cancel):
            self.consumers.pop(event.method.consumer_tag, None)
            self.seen["cancelled"] = sorted([*self.seen["cancelled"], event.method.consumer_tag])
        else:
            self.seen["returned"].append((event.method.NAME, event.body))

    def _received(self, queue, event):
        self.held[queue, event.body] = event.tag
        return _described(event)

    def call(self, method):
        return vars(self.peer.call(method))

    def declare(self, method):
        answer = self.peer.call(method)
        self.queues.add(method.queue)
        return answer.queue, answer.message_count

    def discard(self, queue):
        self.watcher.call(Queue.Purge(queue=queue))

    def set_default_type(self, kind):
        self.http.ok("PUT", "/api/vhosts/%2F", {"default_queue_type": kind})

    def set_policy(self, name, policy):
        self.http.ok("PUT", f"/api/policies/%2F/{name}", policy)
        self.policies.add(name)

    def delete_policy(self, name):
        self.http.ok("DELETE", f"/api/policies/%2F/{name}")
        self.policies.remove(name)

    def publish(self, options):
        self.peer.publish(**options)
        if not self.setup.transacted:
            return self.peer.next((Basic.Ack, Basic.Nack)).method.NAME
        self.has_sends = True
        return None

    def get(self, queue):
        event = self.peer.get(queue, no_ack=False)
        return event and (self._received(queue, event), event.method.message_count)

    def consume(self, queue):
        tag = self.peer.consume(queue, consumer_tag=f"{queue}/{next(self._tags)}")
        self.consumers[tag] = queue

    def cancel(self, queue):
        """All of a queue's consumers go at once, since it is chance which holds what."""
        for tag in [tag for tag, consumed in self.consumers.items() if consumed == queue]:
            del self.consumers[self.peer.call(Basic.Cancel(tag)).consumer_tag]

    def settle(self, delivery, kind, options):
        tag = self.held.pop(delivery, 10**6)
        if self.setup.transacted and delivery:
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

    def take_all(self, queue):
        """The queue's ready messages, in an order that does not depend on the broker."""
        found = map(_described, iter(lambda: self.watcher.get(queue), None))
        return sorted(found, key=_identity)

    def type_and_policy(self, queue):
        about = self.http.ok("GET", f"/api/queues/%2F/{queue}?disable_stats=true")
        return about["type"], about.get("policy") or None

    def refuses_when_overfilled(self, queue):
        self.peer.reopen()
        self.peer.confirm()
        answers = set()
        for _ in range(_OVERFILL):
            self.peer.publish(b"...", queue)
            answers.add(self.peer.next((Basic.Ack, Basic.Nack)).method.NAME)
        return "Basic.Nack" in answers

    def share_a_prefetch(self, count, limit):
        """Consumes three new full queues. Says if each had a turn early, and what each gave."""
        self.peer.reopen()
        self.peer.call(Basic.Qos(prefetch_count=limit, global_qos=True))
        names = [self.peer.queue(f"shared{place}", exclusive=True) for place in range(3)]
        for name in names:
            self.peer.fill(*[b"%d" % number for number in range(count)], key=name)
        for name in names:
            self.peer.consume(name, consumer_tag=name)
        served = []
        for _ in range(count * len(names)):
            served.append(event := self.peer.next())
            self.peer.sync()
            assert len(self.peer.events) < limit
            self.peer.send(Basic.Ack(event.tag))
        for name in names:
            self.peer.call(Basic.Cancel(name))
            self.peer.call(Queue.Delete(queue=name))
        early = {event.method.consumer_tag for event in served[: count * 2]}
        return early, {n: [e.body for e in served if e.method.consumer_tag == n] for n in names}


def _described(event):
    for death in event.headers.get("x-death", ()):
        del death["time"]
    # RabbitMQ has this header from 4.3 on.
    event.headers.pop("x-acquired-count", None)
    method = event.method
    properties = vars(event.properties)
    return event.body, method.exchange, method.routing_key, method.redelivered, properties


def _identity(described):
    return described[0], (described[4]["headers"] or {}).get("x-last-death-queue", "")
