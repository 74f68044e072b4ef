"""Selective consumers and browsers at a queue, driven through the port that stacks use."""

import collections
import os
import random

import pytest

import parleymq
from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.ports.commands import Consume
from parleymq.stacks.model.ports.consuming import RETURNED, UNSEEN, Consumer, Selector
from parleymq.swiftlets.auth.principal import Principal
from parleymq.swiftlets.auth.users import EVERYTHING, User
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.queues.consumers.cursor import SLICE_MESSAGES
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.selectors.compiler import SelectorCompiler
from testbed.waiting import eventually
from tests.support.selecting import message_with

SEEDS = int(os.environ.get("SOAK_CURSOR_SEEDS", "12"))
QUEUE = Destination("q")


class Counting(Selector):
    def __init__(self, selector, looks):
        super().__init__()
        self._selector, self._looks = selector, looks

    def matches(self, message):
        self._looks[self, message.id] += 1
        verdict = self._selector.matches(message)
        self.cost = self._selector.cost
        return verdict


class Inbox(Consumer):
    def __init__(self, credit):
        self.credit, self.held, self.numbers, self.dry = credit, [], [], False

    def wants(self):
        return self.credit > 0

    def deliver(self, message, subscription):
        self.credit -= 1
        self.held.append(message)
        self.numbers.append(int(message.body))

    def exhausted(self):
        self.dry = True


class Desk:
    """One client of an embedded router. Each method is a turn of its own."""

    def __init__(self, router):
        self.looks = collections.Counter()
        self.numbers = {}
        self.router = router
        self.turn(self._log_in)

    def _log_in(self):
        broker, queues = map(self.router.kernel.get, (BrokerSwiftlet, QueuesSwiftlet))
        compiler = SelectorCompiler()
        broker.compile_selector = lambda text: Counting(compiler.compile(text), self.looks)
        principal = Principal(User(name="u", verifier=None, permissions={"/": EVERYTHING}))
        self.client = broker.open_client(queues.host("/"), principal, pytest.fail)
        self.memory = queues.resources.memory
        self._target = self.client.producer(QUEUE)
        self.queue = self.client.host.queue(QUEUE.name)

    def turn(self, function, *arguments):
        results = []
        self.router.call(lambda k: k.turn.call(lambda: results.append(function(*arguments))))
        return results[0]

    def send(self, numbers, padding=0, **envelope):
        def publish():
            for n in numbers:
                message = message_with({"n": n, "k": n % 5})
                message.body, message.durable = str(n).encode() + b" " * padding, True
                message.address = self._target.address
                for name, value in envelope.items():
                    setattr(message, name, value)
                self._target.publish(message)
                self.numbers[message.id] = n

        self.turn(publish)

    def open(self, selector="", credit=1 << 30, **options):
        inbox = Inbox(credit)
        consume = Consume(selector=selector, **options)
        inbox.subscription = self.turn(self.client.consumer, QUEUE, inbox, consume)
        return inbox

    def drain(self, *inboxes):
        def begin():
            for inbox in inboxes:
                inbox.dry = False
                inbox.subscription.drain()

        self.turn(begin)
        eventually(lambda: all(inbox.dry or not inbox.credit for inbox in inboxes))
        self.turn(lambda: None)

    def ack(self, inbox):
        held, inbox.held = inbox.held, []
        self.turn(lambda: [inbox.subscription.ack(message) for message in held])

    def leave(self, inbox, why):
        self.turn(inbox.subscription.cancel)
        self.turn(lambda: [inbox.subscription.release(message, why) for message in inbox.held])

    def rest(self, selector="", **options):
        inbox = self.open(selector, **options)
        self.drain(inbox)
        return inbox


@pytest.fixture
def desk(router):
    return Desk(router)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_every_delivery_is_the_first_match_in_the_order_of_the_queue(desk, seed):
    chance = random.Random(seed)
    priorities, ready, returns = {}, set(), 0
    kinds = [("", range(5)), ("k = 0", [0]), ("k < 2", [0, 1]), ("k IN (1, 4)", [1, 4])]

    def join():
        selector, keys = chance.choice(kinds)
        return desk.open(selector, credit=0), keys

    def in_order(keys):
        return sorted((n for n in ready if n % 5 in keys), key=lambda n: (-priorities[n], n))

    takers = [join() for _ in range(4)]
    for _ in range(300):
        index = chance.randrange(len(takers))
        inbox, keys = takers[index]
        step = chance.choices(
            ["send", "take", "settle", "leave", "browse", "purge"], [20, 40, 20, 5, 5, 1]
        )[0]
        if step == "send":
            desk.memory.budget.cap_messages(chance.choice([0, 1 << 30, 1 << 30]))
            numbers = range(len(priorities), len(priorities) + chance.choice([1, 5, 60]))
            priority = chance.choice([4, 4, 4, 0, 9])
            desk.send(numbers, chance.choice([0, 2000]), priority=priority, durable=seed % 3 > 0)
            priorities |= dict.fromkeys(numbers, priority)
            ready.update(numbers)
        elif step == "take":
            inbox.credit, inbox.numbers = chance.choice([1, 3, 30]), []
            expected = in_order(keys)[: inbox.credit]
            desk.drain(inbox)
            assert inbox.numbers == expected
            inbox.credit = 0
            ready -= set(expected)
        elif step == "settle":
            while inbox.held and chance.random() < 0.8:
                message = inbox.held.pop(chance.randrange(len(inbox.held)))
                desk.turn(inbox.subscription.release, message, RETURNED)
                ready.add(desk.numbers[message.id])
                returns += 1
            desk.ack(inbox)
        elif step == "leave":
            desk.leave(inbox, UNSEEN)
            ready.update(desk.numbers[message.id] for message in inbox.held)
            takers[index] = join()
        elif step == "browse":
            selector, keys = chance.choice(kinds)
            browser = desk.rest(selector, browse=True)
            assert browser.numbers == in_order(keys)
            desk.turn(browser.subscription.cancel)
        else:
            desk.turn(desk.client.purge_queue, QUEUE.name)
            ready.clear()
        assert desk.queue.ready == len(ready)
    assert returns
    for inbox, _ in takers:
        desk.ack(inbox)
    last = desk.rest()
    assert last.numbers == in_order(range(5))
    desk.ack(last)
    assert desk.memory.account.used_bytes == 0


def test_a_deep_queue_is_looked_through_once(desk):
    desk.send(range(20_000))
    inbox = desk.rest("k = 0")
    for n in range(20_000, 20_100):
        desk.send([n])
    assert inbox.numbers == list(range(0, 20_100, 5))
    assert len(desk.looks) == 20_100
    assert set(desk.looks.values()) == {1}


def test_a_return_does_not_make_others_that_came_back_be_looked_at_again(desk):
    desk.send(range(2000))
    desk.leave(desk.rest(), RETURNED)
    inbox = desk.rest("n IN (0, 1999)")
    for _ in range(10):
        desk.turn(inbox.subscription.release, inbox.held.pop(0), RETURNED)
    assert inbox.numbers == [0, 1999] * 6
    assert desk.looks.total() == 2010


def test_a_consumer_that_missed_many_returns_still_finds_its_message(desk):
    desk.send(range(10))
    idle = desk.rest("JMSRedelivered AND n = 0")
    idle.credit = 0
    desk.leave(desk.rest("n = 0"), RETURNED)
    busy = desk.rest("n = 1")
    for _ in range(3000):
        desk.turn(busy.subscription.release, busy.held.pop(), RETURNED)
    idle.credit = 1
    desk.drain(idle)
    assert idle.numbers == [0]


def test_selective_and_plain_consumers_share_a_deep_queue(desk):
    desk.send(range(30_000))
    inboxes = [desk.open(selector) for selector in ("k = 0", "k <= 1", "", "n < 0")]
    desk.drain(*inboxes)
    assert sorted(n for inbox in inboxes for n in inbox.numbers) == list(range(30_000))
    assert all(inbox.numbers == sorted(inbox.numbers) for inbox in inboxes)
    assert [{n % 5 for n in inbox.numbers} for inbox in inboxes[:2]] == [{0}, {0, 1}]
    assert set(desk.looks.values()) == {1}


def test_a_browser_sees_nothing_twice_and_nothing_that_has_gone(desk):
    desk.memory.budget.cap_messages(0)
    desk.send(range(10))
    browser = desk.open(browse=True, credit=3)
    desk.drain(browser)
    desk.ack(desk.rest("n = 5"))
    desk.leave(desk.rest("n IN (1, 7)"), RETURNED)
    browser.credit = 100
    desk.drain(browser)
    assert browser.numbers == [0, 1, 2, 3, 4, 6, 7, 8, 9]


@pytest.mark.parametrize("browse", [False, True])
def test_what_has_expired_is_not_selected(desk, browse):
    desk.send([0])
    desk.send(range(1, 3000), expires_at_ms=1)
    desk.send([3000, 3001])
    assert desk.rest("k = 0", browse=browse).numbers == [0, 3000]
    assert desk.rest("n <> 0 AND n <> 3000").numbers == [3001]


def looks_in_one_turn(desk, inboxes):
    def first_turn(kernel):
        kernel.turn.call(lambda: [inbox.subscription.wake() for inbox in inboxes])
        return desk.looks.total()

    return desk.router.call(first_turn)


def test_many_selective_consumers_share_one_slice_of_a_turn(desk):
    desk.send(range(2000))
    inboxes = [desk.open(f"n = {20 * n}") for n in range(100)]
    assert looks_in_one_turn(desk, inboxes) <= SLICE_MESSAGES
    desk.drain(*inboxes)
    assert [inbox.numbers for inbox in inboxes] == [[20 * n] for n in range(100)]


@pytest.mark.parametrize("memory_bytes", [0, 2**20])
def test_thousands_of_selective_consumers_take_turns_and_come_to_rest(desk, memory_bytes):
    desk.memory.budget.cap_messages(memory_bytes)
    desk.send(range(40))
    inboxes = [desk.open(f"n = {30 + n}") for n in range(3000)]
    assert looks_in_one_turn(desk, inboxes) < 4 * SLICE_MESSAGES
    desk.drain(*inboxes)
    assert [inbox.numbers for inbox in inboxes] == [[n] for n in range(30, 40)] + [[]] * 2990
    assert set(desk.looks.values()) == {1}


def test_large_bodies_and_costly_selectors_end_a_turn_sooner(desk):
    desk.send(range(300), padding=256 * 1024)
    inbox = desk.open("n < 0")
    assert looks_in_one_turn(desk, [inbox]) < 100
    desk.turn(inbox.subscription.cancel)
    desk.turn(desk.client.purge_queue, QUEUE.name)
    desk.send(range(1000))
    desk.looks.clear()
    assert looks_in_one_turn(desk, [desk.open(" OR ".join(["n < 0"] * 1000))]) < 200


def test_what_a_selector_passed_over_is_as_new_after_a_restart(tmp_path):
    with parleymq.Router(data=tmp_path) as router:
        desk = Desk(router)
        desk.send(range(5000))
        desk.ack(desk.rest("k = 4"))
    with parleymq.Router(data=tmp_path) as router:
        desk = Desk(router)
        assert desk.rest("JMSRedelivered", browse=True).numbers == []
        seen = desk.rest("k > 2")
        assert seen.numbers == list(range(3, 5000, 5))
        desk.leave(seen, RETURNED)
    with parleymq.Router(data=tmp_path) as router:
        assert Desk(router).rest("k > 2 AND JMSRedelivered").numbers == seen.numbers
