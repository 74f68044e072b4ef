"""Seeded histories of the core, and what must hold in each of them.

A seed draws queues with their rules, and then steps: sends, resends, transactions, consumers,
settlements, single jobs of the disk, time, steps of the wall clock, restarts, kills and power cuts.
"""

import collections
import dataclasses
import functools
import itertools
import random

from parleymq.stacks.kit.packed_deliveries import PackedDeliveries
from parleymq.stacks.kit.transaction import Transaction
from parleymq.stacks.model.errors import QueueFull
from parleymq.stacks.model.message import address_of
from parleymq.stacks.model.ports.commands import Bind, Consume, DeclareExchange
from parleymq.stacks.model.ports.consuming import FAILED, RETURNED
from parleymq.stacks.model.ports.publishing import REFUSED
from parleymq.swiftlets.queues.queue import DELAYED
from parleymq.swiftlets.queues.rules.policies import Policy
from tests.support.core_rig import CoreRig, Inbox

HOUR_MS = 3_600_000
CHAIN = ["a", "b", "c"]
LAST = "last"
DEFAULT_DEAD_LETTERS = "dead-letters"
NATIVE_DELIVERY_LIMIT = 2
QUORUM_DELIVERY_LIMIT = 20
RETRY_MS = 300
SELECTORS = {"": {0, 1, 2}, "k = 0": {0}, "k > 0": {1, 2}}


@dataclasses.dataclass(eq=False)
class Sent:
    queues: list
    """The queues that must get it."""
    at_ms: int
    delay_ms: int
    ttl_ms: int
    hidden: bool
    """It is in a transaction that may yet be undone."""
    confirmed: bool = False
    is_refused: bool = False
    again: object = None
    """Makes the message anew, if it has a key and its one queue detects duplicates."""
    place: int | None = None
    """Its place in the order of arrival, unless it is delayed or that is not known."""


@dataclasses.dataclass
class Copy:
    """What happened to one message, in one queue."""

    times_seen: int = 0
    failures: int = 0
    rejected: bool = False
    retry_at_ms: int = 0
    is_retry_saved: bool = False


class History:
    def __init__(self, seed):
        self.random = random.Random(seed)
        memory_bytes = self.random.choice([0, 2000, 2**20])
        self.rig = CoreRig(memory_bytes=memory_bytes, delivery_limit=NATIVE_DELIVERY_LIMIT)
        self.rules = {LAST: {}, DEFAULT_DEAD_LETTERS: {}}
        self.subscriptions = {}
        """The name and selector of each durable subscription, by its queue's name."""
        self.shared = {}
        self.sent = {}
        self.copies = collections.defaultdict(Copy)
        self.finished = set()
        self.gone_for_good = set()
        self.places = itertools.count()
        self.given_places, self.acknowledged_places = {}, {}
        """The latest place that was delivered, and whose acknowledgement is on disk, by line."""
        self.problems = []
        self.is_first_run = True
        self.unsaved_steps_ms = []
        self.lost_steps_ms = 0
        """A step of the clock that a crash forgot cannot be told from time that passed."""
        self.counts = collections.Counter()
        self._forget_clients()
        self._declare()

    def run(self, steps):
        weights = {
            self._send: 16,
            self._resend: 5,
            self._add_to_transaction: 6,
            self._commit: 5,
            self._open_consumer: 7,
            self._close_consumer: 3,
            self._get: 3,
            self._settle: 14,
            self._pack: 4,
            self._one_job: 22,
            self._pass_time: 8,
            self._set_clock: 2,
            self._restart: 1,
            self._crash: 2,
        }
        for step in self.random.choices(list(weights), list(weights.values()), k=steps):
            step()
            assert not self.problems, self.problems
        self._drain()
        assert not self.problems, self.problems
        for queue in self.rig.host.queues.values():
            assert queue.is_empty() and not queue.ready_bytes, f"{queue.name} is stuck"
        memory = self.rig.host.resources.budgets.memory
        assert [a.used_bytes for a in (memory.messages, memory.deliveries, memory.groups)] == [
            0
        ] * 3
        for number, sent in self.sent.items():
            for first in sent.queues if sent.confirmed else ():
                is_done = (number, first) in self.finished
                assert is_done or self._may_be_dropped(number, first), f"{number} lost in {first}"
                self.counts["consumed" if is_done else "dropped"] += 1
        return self.counts

    # The definitions.

    def _declare(self):
        rig, choose = self.rig, self.random.choice
        for index, name in enumerate(CHAIN):
            self.rules[name] = self._draw_rules([*CHAIN[index + 1 :], LAST, LAST, None])
        for name, rules in self.rules.items():
            rig.queue(name, **rules)
        delaying = {"type": "x-delayed-message", "arguments": {"x-delayed-type": "fanout"}}
        self.bound = {}
        for name, options in (("fan", {"type": "fanout"}), ("later", delaying)):
            rig.do(rig.client.declare_exchange, DeclareExchange(name=name, **options))
            self.bound[name] = self.random.sample(CHAIN, 2)
            for queue in self.bound[name]:
                rig.do(rig.client.bind, Bind(source=name, destination=queue))
        limit = {"max-length": choose([2, 10_000]), "overflow": "reject-publish"}
        rig.do(rig.host.set_policy, Policy(name="p", pattern="subscription", definition=limit))
        for name in ("s", "t"):
            selector = choose(list(SELECTORS))
            opened = rig.consume("topic:news", durable_name=name, selector=selector).subscription
            rig.do(opened.cancel)
            self.subscriptions[opened.queue_name] = (name, selector)
            self.rules[opened.queue_name] = {
                "max_length": limit["max-length"],
                "overflow": "reject-publish",
                "delivery_limit": NATIVE_DELIVERY_LIMIT,
                "dead_letter_routing_key": DEFAULT_DEAD_LETTERS,
            }
        rig.restart()

    def _draw_rules(self, onward):
        choose = self.random.choice
        rules = {
            "queue_type": choose([None, "quorum"]),
            "message_ttl": choose([None, None, 0, 300, HOUR_MS // 2]),
            "max_length": choose([None, 1, 4]),
            "delivery_limit": choose([None, 1]),
            "expires": choose([None, HOUR_MS // 2]),
            "dead_letter_routing_key": choose(onward),
            "delayed_retry_type": choose([None, "failed", "all"]),
            "delayed_retry_min": RETRY_MS,
            "message_groups": choose([None, True]),
            "message_deduplication": choose([None, True]),
            "deduplication_window": 1000 * HOUR_MS,
        }
        if not rules["queue_type"]:
            rules["max_priority"] = choose([None, 3])
        if rules["max_length"]:
            classic_only = [] if rules["queue_type"] else ["reject-publish-dlx"]
            rules["overflow"] = choose(["drop-head", "reject-publish", *classic_only])
        if rules["dead_letter_routing_key"]:
            rules["dead_letter_exchange"] = ""
            if rules["queue_type"]:
                rules["dead_letter_strategy"] = choose([None, "at-least-once"])
        return {key: value for key, value in rules.items() if value is not None}

    # The steps.

    def _draw_message(self, transacted):
        choose, number = self.random.choice, len(self.sent)
        kind, delay_ms, ttl_ms = number % 3, choose([0, 0, 1, 400]), choose([0, 0, 0, 600, HOUR_MS])
        exchange, key = choose(
            [("", choose(CHAIN)), ("", "a"), ("fan", ""), ("later", ""), ("amq.topic", "news")]
        )
        queues = self.bound.get(exchange, [key])
        if exchange == "amq.topic":
            subscriptions = self.subscriptions.items()
            queues = [queue for queue, (_, text) in subscriptions if kind in SELECTORS[text]]
        own = {"x-delay": delay_ms} if exchange == "later" else {"delay_ms": delay_ms}
        address = address_of(exchange, key)
        # A selector takes all of a group or none, so the order holds with selectors too.
        own |= choose([{}, {"x-group-id": f"g{kind}"}, {"x-group-id": f"g{kind}"}])
        own["x-deduplication-header"] = number
        priority = choose([0, 2, 7])

        def make():
            message = self.rig.message(b"%d" % number, address, ttl_ms=ttl_ms, k=kind, **own)
            message.priority = priority
            return message

        sent = self.sent[number] = Sent(queues, self._now_ms(), delay_ms, ttl_ms, transacted)
        if not exchange and "message_deduplication" in self.rules[key]:
            sent.again = make
        return self._target(exchange), make(), sent

    def _target(self, exchange):
        if exchange not in self.targets:
            self.targets[exchange] = self.rig.client.target(exchange)
        return self.targets[exchange]

    def _take_place(self, sent):
        sent.place = None if sent.delay_ms else next(self.places)

    def _resend(self):
        """The first copy may be waiting, consumed, or lost in a crash."""
        known = [(n, s) for n, s in self.sent.items() if s.again and not s.hidden]
        known = [(number, sent) for number, sent in known if not sent.is_refused]
        doubtful = [(number, sent) for number, sent in known if not sent.confirmed]
        if known:
            self.rig.do(self._resend_one, *self.random.choice(doubtful or known))

    def _resend_one(self, number, sent):
        counters = self.rig.host.queue(sent.queues[0]).counters
        duplicates, was_place = counters.duplicates, sent.place
        was_lost = not sent.confirmed and not any(sent in sends for sends in self.unconfirmed)
        if was_lost:
            sent.place = None
            for key, copy in self.copies.items():
                copy.times_seen = 0 if key[0] == number else copy.times_seen
        if self._target("").publish(sent.again()) == REFUSED:
            self._check_refusal([sent])
        else:
            self._confirm_later([sent])
        if counters.duplicates > duplicates:
            sent.place = was_place
            self.counts["duplicates"] += 1
        else:
            self._expect(was_lost, f"{number} was not taken for a duplicate")
            self.counts["resent after a loss"] += 1

    def _send(self):
        def send():
            target, message, sent = self._draw_message(False)
            self._leave_out_local(sent)
            self._take_place(sent)
            if target.publish(message) == REFUSED:
                self._check_refusal([sent])
            else:
                self._check_limits(message.address, sent)
                self._confirm_later([sent])

        self.rig.do(lambda: [send() for _ in range(self.random.choice([1, 1, 2, 12]))])

    def _add_to_transaction(self):
        target, message, sent = self.rig.do(self._draw_message, True)
        self.rig.do(self.transaction.publish, target, message, [])
        self.in_transaction.append(sent)

    def _commit(self):
        def commit():
            sends, self.in_transaction = self.in_transaction, []
            acks, self.acks_in_transaction = self.acks_in_transaction, []
            for sent in sends:
                self._leave_out_local(sent)
                self._take_place(sent)
            held = dict(self.held)
            for delivery in acks:
                self._let_go(delivery)
            try:
                self.transaction.commit()
            except QueueFull:
                self.held = held
                self._check_refusal(sends)
                self.transaction.rollback()
                for delivery in acks:
                    self._give_back(delivery, FAILED)
            else:
                self.counts["transactions"] += bool(sends)
                self._confirm_later(sends)
                for delivery in acks:
                    self._acknowledged(delivery)

        self.rig.do(commit)

    def _open_consumer(self):
        choose, queue = self.random.choice, self.random.choice(list(self.rules))
        options = {"prefetch": choose([0, 1, 3]), "acknowledged": self.random.random() < 0.9}
        if queue not in self.subscriptions:
            selector = choose(["", "", *SELECTORS])
            self._consume(queue, selector=selector, **options)
        elif not any(inbox.subscription.queue_name == queue for inbox in self.consumers):
            name = self.subscriptions[queue][0]
            kind = choose([{}, {"no_local": True}, {"shared_name": name}])
            self._consume(queue, **kind, **options)
            self.shared[name] = state = {"is": "shared_name" in kind, "confirmed": False}
            self.rig.do(self.rig.client.when_safe, lambda: state.update(confirmed=True))

    def _consume(self, queue, **options):
        if queue in self.subscriptions:
            options["durable_name"], options["selector"] = self.subscriptions[queue]
            queue = "topic:news"
        self.consumers.append(
            self.rig.consume(queue, on_seen=self._seen, on_given=self._given, **options)
        )

    def _close_consumer(self):
        if self.consumers:
            inbox = self.consumers.pop(self.random.randrange(len(self.consumers)))
            self.rig.do(self._close, inbox)

    def _close(self, inbox):
        inbox.subscription.cancel()
        for delivery in inbox.take_all():
            self._give_back(delivery, RETURNED)

    def _get(self):
        inbox, queue = Inbox(self.rig.turn, self._seen), self.random.choice(CHAIN)
        inbox.on_given = self._given
        inbox.subscription = self.rig.client.visit(queue, inbox, Consume())
        self.rig.do(inbox.subscription.pull)
        self.getters.append(inbox)

    def _settle(self):
        holders = [inbox for inbox in self.consumers + self.getters if inbox.seen]
        if holders:
            seen = self.random.choice(holders).seen
            self.rig.do(self._settle_one, seen.pop(self.random.randrange(len(seen))))

    def _pack(self):
        """What is settled from now on has kept only what a packed delivery keeps."""
        packed = PackedDeliveries(self.rig.client.settlements)
        for inbox in self.consumers + self.getters:
            for delivery in inbox.seen:
                self.counts["packed"] += delivery.message.is_paged_out
                packed.put(1, delivery.message, delivery.subscription)
                delivery.message = packed.take(1)[0]

    def _settle_one(self, delivery):
        how = self.random.choice(["ack", "transaction", "fail", "fail", "reject"])
        if how in ("ack", "reject"):
            self._let_go(delivery)
        if how == "ack":
            delivery.subscription.ack(delivery.message)
            self._acknowledged(delivery)
        elif how == "transaction":
            self.transaction.acks.append((delivery.message, delivery.subscription))
            self.acks_in_transaction.append(delivery)
        elif how == "fail":
            self._give_back(delivery, FAILED)
        else:
            self.copies[_key(delivery)].rejected = True
            delivery.subscription.reject(delivery.message, "")

    def _give_back(self, delivery, why):
        name = delivery.subscription.queue_name
        queue, rules = self.rig.host.queue(name), self.rules[name]
        self.copies[_key(delivery)].failures += why == FAILED or "queue_type" in rules
        self._let_go(delivery)
        kind = rules.get("delayed_retry_type")
        waits = kind == "all" or (kind == "failed" and (why == FAILED or "queue_type" in rules))
        if waits:
            copy, at_ms = self.copies[_key(delivery)], self._now_ms() + RETRY_MS
            copy.retry_at_ms, copy.is_retry_saved = at_ms, False

            def note_saved():
                copy.is_retry_saved = copy.retry_at_ms == at_ms

            self.rig.store.after_sync(note_saved)
        was_full = queue.ready == rules.get("max_length") and rules["overflow"] == "drop-head"
        was_full = was_full and not queue.hides_messages() and not queue.consumers.subscriptions
        delivery.subscription.release(delivery.message, why)
        self._expect(not was_full or queue.ready == rules["max_length"], f"{name} is too long")

    def _one_job(self):
        self.rig.clock.step(self.random.choice)

    def _pass_time(self):
        self.rig.run_loop_only(self.random.choice([1, 50, 400, 1000]))

    def _set_clock(self):
        step_ms = self.random.choice([5000, 2 * HOUR_MS, -5000, -2 * HOUR_MS])
        self.rig.clock.wall_offset_ms += step_ms
        self.unsaved_steps_ms.append(step_ms)
        self.rig.do(self.rig.store.after_sync, lambda: self.unsaved_steps_ms.pop(0))
        self.counts["clock steps"] += 1

    def _restart(self):
        self._end_clients()
        self.rig.restart()
        self._came_back()

    def _crash(self):
        if self.random.random() < 0.4:
            self.rig.disk.lose_power(self.random)
        self.lost_steps_ms += sum(max(0, step_ms) for step_ms in self.unsaved_steps_ms)
        self.unsaved_steps_ms = []
        for copy in self.copies.values():
            copy.times_seen = min(1, copy.times_seen)
            copy.retry_at_ms = copy.retry_at_ms if copy.is_retry_saved else 0
        self.given_places = dict(self.acknowledged_places)
        self.rig.start()
        self._came_back()
        self.counts["crashes"] += 1

    def _came_back(self):
        self.is_first_run = False
        for sends in self.unconfirmed:
            for sent in sends:
                # What is still there of it has been synced by the start.
                sent.hidden = False
        self._forget_clients()
        for name, state in self.shared.items():
            is_shared = self.rig.client.durable_subscription(name)[2]
            self._expect(is_shared == state["is"] or not state["confirmed"], f"{name} changed")

    def _end_clients(self):
        def end():
            self.transaction.rollback()
            for inbox in self.consumers:
                inbox.subscription.cancel()
            for inbox in self.consumers + self.getters:
                self._close(inbox)
            for delivery in self.acks_in_transaction:
                self._give_back(delivery, RETURNED)

        self.rig.do(end)

    def _forget_clients(self):
        self.consumers, self.getters, self.targets = [], [], {}
        self.transaction, self.in_transaction, self.acks_in_transaction = Transaction(), [], []
        self.unconfirmed = []
        self.held = {}
        """The unsettled delivery of each group, by queue and group."""

    def _drain(self):
        """Lost steps back have put due times off, so the last waits are long."""
        self._end_clients()
        self.rig.settle()
        self._forget_clients()
        for queue in self.rules:
            self._consume(queue, acknowledged=False)
        for passing_ms in [0, 1000, 1000, 1000] + [2 * HOUR_MS] * (self.counts["clock steps"] + 2):
            self.rig.settle(passing_ms)

    # What must hold.

    def _expect(self, holds, problem):
        """The router would only log what is raised in a callback of its own."""
        if not holds:
            self.problems.append(problem)

    def _now_ms(self):
        return self.rig.clock.time_ms + self.lost_steps_ms

    def _leave_out_local(self, sent):
        closed = [
            i.subscription.queue_name for i in self.consumers if i.subscription.options.no_local
        ]
        sent.queues = [queue for queue in sent.queues if queue not in closed]

    def _confirm_later(self, sends):
        def confirm():
            self.unconfirmed.remove(sends)
            for sent in sends:
                sent.confirmed, sent.hidden = True, False

        self.unconfirmed.append(sends)
        self.rig.client.sync_settlements()
        self.rig.client.when_safe(confirm)

    def _acknowledged(self, delivery):
        self.finished.add(_key(delivery)[:2])
        self.rig.store.after_sync(functools.partial(self.gone_for_good.add, _key(delivery)))
        if delivery.line is not None:
            places = {delivery.line: delivery.place}
            self.rig.store.after_sync(functools.partial(self.acknowledged_places.update, places))

    def _length(self, name):
        queue = self.rig.host.queue(name)
        return queue.ready + queue.held_count(DELAYED)

    def _refuses(self, name):
        return self.rules[name].get("overflow", "drop-head") != "drop-head"

    def _check_refusal(self, sends):
        coming = collections.Counter(queue for sent in sends for queue in sent.queues)
        full = [
            queue
            for queue, count in coming.items()
            if self._refuses(queue)
            and self._length(queue) + count > self.rules[queue]["max_length"]
        ]
        self._expect(full, f"no full queue explains the refusal of {sends}")
        self.counts["refused"] += 1
        for sent in sends:
            sent.is_refused = True

    def _check_limits(self, address, sent):
        for queue in sent.queues if address.exchange != "later" else ():
            fits = (
                not self._refuses(queue) or self._length(queue) <= self.rules[queue]["max_length"]
            )
            self._expect(fits, f"{queue} took a message past its limit")

    def _given(self, delivery):
        number, _, queue = key = _key(delivery)
        retry_at_ms = self.copies[key].retry_at_ms
        self._expect(self._now_ms() >= retry_at_ms, f"{key} was retried early")
        self.counts["retries"] += bool(retry_at_ms)
        group = delivery.properties.get("x-group-id")
        delivery.group, delivery.line = (queue, group), None
        if group is None or "message_groups" not in self.rules[queue]:
            return
        self._expect(delivery.group not in self.held, f"{key} came while its group was busy")
        if delivery.subscription.acknowledged:
            self.held[delivery.group] = delivery
        self.counts["behind a group"] += self.rig.host.queue(queue).waiting_for_group > 0
        delivery.place = self.sent[number].place
        if delivery.place is not None and "x-death" not in delivery.properties:
            # A line is the messages of one group at one priority.
            line = delivery.line = (queue, group, delivery.message.level)
            is_in_order = delivery.place >= self.given_places.get(line, 0)
            self._expect(is_in_order, f"{key} came after a later one of its group")
            self.given_places[line] = delivery.place

    def _let_go(self, delivery):
        self.held.pop(delivery.group, None)

    def _seen(self, delivery):
        number, first, _ = key = _key(delivery)
        sent, copy = self.sent[number], self.copies[key]
        deaths = delivery.properties.get("x-death", [])
        self._expect(first in sent.queues, f"{key} was not sent there")
        self._expect(delivery.deliveries >= copy.times_seen, f"{key} repeats, and is not flagged")
        is_exact = delivery.deliveries == copy.times_seen
        self._expect(is_exact or not self.is_first_run, f"{key} is flagged without a cause")
        self._expect(key not in self.gone_for_good, f"{key} came after its acknowledgement")
        self._expect(not sent.hidden, f"{key} was not committed")
        is_due = self._now_ms() - sent.at_ms >= sent.delay_ms
        self._expect(is_due or deaths, f"{key} came early")
        for death in deaths:
            reasons = self._reasons_to_die(number, first, death["queue"])
            self._expect(death["reason"] in reasons, f"{key} died without a cause: {death}")
        self.counts["repeats"] += bool(copy.times_seen)
        self.counts["dead letters"] += bool(deaths)
        copy.times_seen += 1
        if not delivery.subscription.acknowledged:
            self.finished.add((number, first))

    def _reasons_to_die(self, number, first, queue):
        sent, rules, copy = self.sent[number], self.rules[queue], self.copies[number, first, queue]
        ttls = [rules.get("message_ttl"), sent.ttl_ms if sent.ttl_ms and queue == first else None]
        age_ms = self._now_ms() - sent.at_ms
        by_default = QUORUM_DELIVERY_LIMIT if "queue_type" in rules else float("inf")
        reasons = {
            "expired": any(ttl_ms is not None and ttl_ms <= age_ms for ttl_ms in ttls),
            "maxlen": rules.get("overflow", "reject-publish") != "reject-publish",
            "delivery_limit": copy.failures > rules.get("delivery_limit", by_default),
            "rejected": copy.rejected,
        }
        return {reason for reason, holds in reasons.items() if holds}

    def _may_be_dropped(self, number, first):
        """Whether rules lead it along its chain to a queue that keeps no dead letters."""
        queue = first
        while reasons := self._reasons_to_die(number, first, queue):
            rules = self.rules[queue]
            onward = rules.get("dead_letter_routing_key")
            if onward is None:
                return reasons != {"maxlen"} or rules["overflow"] == "drop-head"
            if queue in self.subscriptions and "expired" in reasons:
                return True
            if self._refuses(onward) and "dead_letter_strategy" not in rules:
                return True
            queue = onward
        return False


def _key(delivery):
    """The message, the queue that it was sent to, and the queue that it is in."""
    queue = delivery.subscription.queue_name
    return int(delivery.body), delivery.properties.get("x-first-death-queue", queue), queue
