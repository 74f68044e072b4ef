"""Connections, queues and subscriptions that come and go, and those who only watch."""

import contextlib
import secrets

import parleymq
from parleymq.admin import Admin
from parleymq.naming import Context
from testbed import amqp091, amqp10
from testbed.web import Http

from .clients import Native, Pika, native_url


def start(crew, sites, unsteady_way, http_url):
    for job, pause in _JOBS.items():
        for way, site in enumerate([*sites, unsteady_way]):

            def counted(chance, job=job, site=site):
                job(site, chance, crew)
                crew.ledger.count("rounds of churn")

            crew.hire(f"{job.__name__} {way}", site, counted, pause if site.steady else 3 * pause)
    crew.hire("HTTP", sites[0], lambda chance: poll_http(Http(http_url)), 1)


def _fresh(kind):
    return f"{kind}.{secrets.token_hex(6)}"


def temporary_destinations(site, chance, crew):
    """With a subscription that other routers hear of, and messages that nobody takes."""
    with contextlib.closing(Native(site.ports)) as client:
        session = client.session
        for destination in (session.temporary_queue(), session.temporary_topic()):
            session.consumer(destination, selector=f"label <> '{_fresh('label')}'")
            session.send(destination, "unread", persistent=chance.random() < 0.5)
        session.consumer(f"topic:{_fresh('news')}.*")
        session.consumer("topic:prices.#", prefetch=1)


def passing_queues(site, chance, crew):
    """All expire or delete themselves, since a fault may come before the end."""
    with contextlib.closing(Pika(site.ports)) as client:
        channel, name = client.channel, _fresh("passing")
        channel.queue_declare(name, durable=True, arguments={"x-expires": 30_000})
        channel.exchange_declare(name, "topic", auto_delete=True)
        channel.queue_bind(name, name, "#")
        channel.queue_bind(name, "amq.topic", _fresh("key"))
        channel.basic_publish(name, _fresh("key"), bytes(chance.randrange(50_000)))
        if chance.random() < 0.9:
            channel.queue_delete(name)


def abrupt_ends(site, chance, crew):
    """Each leaves without a word, with deliveries unsettled and half a frame sent."""
    port = chance.choice(site.ports)
    with _cut_short(site), contextlib.ExitStack() as peers:
        old = amqp091.connect(port)
        peers.callback(old.drop)
        queue = old.queue(_fresh("exclusive"), exclusive=True)
        old.fill(b"one", b"two", key=queue)
        old.consume(queue)
        old.socket.sendall(amqp091.content_frame(100)[:9])
        new = amqp10.Peer(port)
        peers.callback(new.drop)
        sender = new.sender("topic:nobody")
        new.receiver("topic:prices.#", credit=5)
        new.transfer(sender, amqp10.message("never ended"), more=True)


def stalled_consumers(site, chance, crew):
    """It takes a share of the inbox and all prices, and never reads its socket."""
    with _cut_short(site), amqp091.connect(chance.choice(site.ports)) as peer:
        queue = peer.queue(_fresh("stalled"), exclusive=True)
        peer.bind(queue, "amq.topic", "prices.#")
        peer.consume(queue)
        peer.consume("inbox")
        crew.quiet.wait(chance.uniform(0, 4))


def _cut_short(site):
    """The frame-level peers assert that their router stays."""
    return contextlib.suppress(
        *(() if site.steady else (AssertionError, EOFError, amqp091.Refusal))
    )


def naming(site, chance, crew):
    with Context(native_url(site.ports)) as context:
        assert context.lookup("inbox") == "inbox"
        context.lookup("ConnectionFactory").connect().close()


def administration(site, chance, crew):
    with Admin(native_url(site.ports), timeout=60) as admin:
        try:
            assert "inbox" in {row["name"] for row in admin.list("/queues")}
            admin.list(chance.choice(["/connections", "/consumers", "/routes", "/backlogs"]))
            admin.why("slow")
        except parleymq.NotFound:
            if site.steady:
                raise


def poll_http(http):
    for path in ("/api/overview", "/api/queues", "/api/connections", "/metrics", "/"):
        http.ok("GET", path)


_JOBS = {
    temporary_destinations: 0.4,
    passing_queues: 0.4,
    abrupt_ends: 0.4,
    stalled_consumers: 2,
    naming: 1,
    administration: 1.5,
}
