"""The messages that are accounted for: who sends them where, and who takes them."""

import contextlib
import functools
import itertools

import parleymq
from testbed.waiting import eventually

from .clients import Asyncio, Native, Pika, Proton, kinds, native_url
from .ledger import body_of

_SUBSCRIPTION = {"durable": "odd prices", "selector": "parity = 1"}


def only(*sinks):
    return lambda number: sinks


def prepare(sites, ledger):
    """Declare what must exist first, and leave a message that stays to the end on each router."""
    for site in sites:
        with contextlib.closing(Native(site.ports)) as client:
            for queue in ("inbox", "sorted", "slow", "unwanted", "entries", "debits", "credits"):
                client.session.producer(queue)
            client.session.consumer("topic:prices.#", **_SUBSCRIPTION).close()
            client.open_sender("oldest")
            client.send(numbers := [ledger.issue(only(f"oldest@{site.name}"))])
            ledger.confirm(numbers)
        with contextlib.closing(Pika(site.ports)) as client:
            declare = functools.partial(client.channel.queue_declare, durable=True)
            to_expired = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "expired"}
            declare("expiring", arguments={"x-message-ttl": 300, **to_expired})
            declare("expired")
            declare("prices", arguments={"x-queue-type": "quorum", "x-delivery-limit": -1})
            client.channel.queue_bind("prices", "amq.topic", "prices.*")
    for sender, receiver in itertools.permutations(sites, 2):
        _await_interest(sender, receiver)


def _await_interest(sender, receiver):
    """So few notices fit in one update, so those above are known once a later one is."""
    topic = f"topic:ready.{sender.name}.{receiver.name}"
    with (
        parleymq.connect(native_url(sender.ports)) as sending,
        parleymq.connect(native_url(receiver.ports)) as receiving,
    ):
        session, consumer = sending.session(), receiving.session().consumer(topic)
        eventually(lambda: session.send(topic, "") or consumer.receive(0.05), 90)


def start(crew, sites, unsteady_way):
    """`unsteady_way` leads to the first site through a proxy that cuts its connections."""
    _cross_protocols(crew, sites, unsteady_way)
    _topics(crew, sites)
    for site in sites:
        _selectors(crew, site)
        _dead_letters(crew, site)
        _transactions(crew, site)
        _slow_consumers(crew, site)


def take_oldest(crew, sites):
    for site in sites:
        crew.consume("the oldest", site, Native, "oldest")


def _cross_protocols(crew, sites, unsteady_way):
    """Every kind of client sends to each router's inbox in turn, and competes for its own."""
    targets = itertools.cycle(site.name for site in sites)
    for way, site in enumerate([*sites, unsteady_way]):
        for (kind, connect), target in zip(kinds(site.release).items(), targets, strict=False):
            destination = "inbox" if target == site.name else f"inbox@{target}"
            sink = only(f"inbox@{target}")
            crew.produce(f"{kind} sender {way}", site, connect, destination, sink, pause=0.7)
            crew.consume(f"{kind} receiver {way}", site, connect, "inbox")


def _topics(crew, sites):
    everyone = tuple(f"prices@{site.name}" for site in sites)
    by_parity = (everyone, everyone + tuple(f"odd prices@{site.name}" for site in sites))
    for site, connect in zip(sites, (Proton, Native, Pika), strict=True):
        crew.produce("publisher", site, connect, "topic:prices.eu", lambda n: by_parity[n % 2])
        crew.consume("bound queue", site, Pika, "prices")
        sink = f"odd prices@{site.name}"
        crew.consume("subscriber", site, Native, "topic:prices.#", sink, **_SUBSCRIPTION)


def _selectors(crew, site):
    sinks = [(f"parity {parity}@{site.name}",) for parity in (0, 1)]
    crew.produce("sorter", site, Pika, "sorted", lambda number: sinks[number % 2])
    for parity, connect in enumerate((Asyncio, Proton)):
        selector = f"parity = {parity}"
        crew.consume(selector, site, connect, "sorted", *sinks[parity], selector=selector)


def _dead_letters(crew, site):
    crew.produce("expiring", site, Native, "expiring", only(f"expired@{site.name}"), pause=1)
    crew.consume("expired", site, Proton, "expired")
    crew.produce("unwanted", site, Proton, "unwanted", only(f"dead-letters@{site.name}"), pause=1)
    crew.consume("rejecter", site, Pika, "unwanted", handle=lambda _, taken, __: taken.reject())
    crew.consume("dead letters", site, Native, "dead-letters")


def _transactions(crew, site):
    """Each entry becomes a debit and a credit. What is rolled back is due nowhere."""

    def commit_then_roll_back(client):
        client.channel.tx_commit()
        client.send([crew.ledger.issue(only())])
        client.channel.tx_rollback()

    def book(client, delivery, chance):
        client.session.send("debits", delivery.body)
        client.session.send("credits", delivery.body)
        if chance.random() < 0.05 and not delivery.redelivered:
            client.session.send("debits", body_of(crew.ledger.issue(only())))
            client.session.rollback()
        else:
            client.session.commit()

    sinks = only(f"debits@{site.name}", f"credits@{site.name}")
    pika, native = (functools.partial(kind, transacted=True) for kind in (Pika, Native))
    crew.produce("entries", site, pika, "entries", sinks, pause=1, finish=commit_then_roll_back)
    crew.consume("bookkeeper", site, native, "entries", handle=book)
    crew.consume("debits", site, Pika, "debits")
    crew.consume("credits", site, Asyncio, "credits")


def _slow_consumers(crew, site):
    def dawdle(client, delivery, chance):
        crew.quiet.wait(chance.choice([0.05] * 200 + [20]))
        crew.record(f"slow@{site.name}", delivery)

    crew.produce("hasty", site, Asyncio, "slow", only(f"slow@{site.name}"), pause=2)
    crew.consume("slow", site, Native, "slow", handle=dawdle)
