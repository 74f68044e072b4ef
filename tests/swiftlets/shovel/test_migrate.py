"""Whatever the rules of either broker, `parleymq migrate` loses no message."""

import contextlib
import itertools
import threading
import uuid

import attrs
import pika
import pytest

from parleymq.admin import Admin, read_definitions
from testbed import amqp091
from testbed.processes import COMMAND, parleymq
from testbed.waiting import eventually
from testbed.web import Http, http_url
from tests.support.shovels import (
    bodies,
    channel_of,
    depth,
    fill,
    migrate,
    numbered,
    running,
    take,
    until,
)

QUORUM = {"x-queue-type": "quorum"}
DEAD = {"dead-letter-exchange": "", "dead-letter-routing-key": "dead"}


@attrs.frozen
class Vhost:
    """One virtual host of either broker."""

    name: str
    port: int
    http: Http

    @property
    def amqp_url(self):
        return f"amqp://guest:guest@127.0.0.1:{self.port}/{self.name}"

    @property
    def url(self):
        return f"smqp://guest:guest@127.0.0.1:{self.port}/{self.name}"

    def policy(self, name, definition, pattern="^q$", priority=0):
        body = {"pattern": pattern, "definition": definition, "priority": priority}
        self.http.ok("PUT", f"/api/policies/{self.name}/{name}", body)

    def delete(self, kind, name):
        self.http.ok("DELETE", f"/api/{kind}/{self.name}/{name}")


def namesake(old, router):
    http = Http(http_url(router))
    http.ok("PUT", f"/api/vhosts/{old.name}")
    return Vhost(old.name, router.port, http)


@pytest.fixture
def old(rabbitmq):
    vhost = Vhost(uuid.uuid4().hex, rabbitmq.port, Http(rabbitmq.http_url))
    vhost.http.ok("PUT", f"/api/vhosts/{vhost.name}", {})
    return vhost


@pytest.fixture
def new(old, router):
    return namesake(old, router)


def command(old, new, *arguments):
    return migrate(old, new, "--management-url", old.http.url, "--finish", *arguments)


@contextlib.contextmanager
def moving(old, new, log, *arguments):
    """The command runs meanwhile, and must then end well. It yields a wait for its words."""

    def says(words):
        eventually(lambda: words in log.read_text() or process.poll() is not None, 60)
        assert words in log.read_text()

    with running([*COMMAND, *command(old, new, *arguments)], log) as process:
        yield says
        assert process.wait(60) == 0, log.read_text()


@pytest.fixture
def log(tmp_path):
    return tmp_path / "migrate"


def consume(broker, queue, count):
    with channel_of(broker) as channel:
        deliveries = channel.consume(queue, auto_ack=True, inactivity_timeout=30)
        return bodies(itertools.islice(deliveries, count))


def test_a_policy_that_rabbitmq_skips_for_a_quorum_queue_drops_nothing(old, new):
    old.policy("lazy", {"queue-mode": "lazy", "max-length": 10})
    fill(old, "q", numbered(100), QUORUM)
    done = parleymq(*command(old, new))
    assert done.stdout.endswith(b"messages moved: 100\n"), done
    assert (bodies(take(new, "q")), depth(old, "q")) == (numbered(100), 0)


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ({"max-length": 10}, "its max-length is 10"),
        ({"max-length-bytes": 20}, "its max-length-bytes is 20"),
        ({"max-length": 10, "overflow": "reject-publish-dlx"} | DEAD, "its max-length is 10"),
        ({"message-ttl": 0}, "is 0 ms, and no consumer is waiting"),
        ({"message-ttl": 200}, "is 200 ms, and no consumer is waiting"),
    ],
)
def test_a_rule_here_holds_the_move_up_until_a_consumer_comes(old, new, log, rules, words):
    fill(old, "q", numbered(60))
    fill(new, "dead", [])
    new.policy("tight", rules)
    with moving(old, new, log) as says:
        says(words)
        assert consume(new, "q", 60) == numbered(60)
    assert log.read_text().endswith("messages moved: 60\n")
    assert (depth(new, "q"), depth(new, "dead"), depth(old, "q")) == (0, 0, 0)


def test_a_queue_that_is_full_on_both_sides_is_moved_whole(old, new):
    fill(old, "q", numbered(50), {"x-max-length": 50, "x-message-ttl": 600_000})
    fill(old, "bytes", [bytes(80), bytes(10), bytes(10)], {"x-max-length-bytes": 100})
    done = parleymq(*command(old, new))
    assert done.stdout.endswith(b"messages moved: 53\n"), done
    assert (depth(new, "q"), depth(new, "bytes")) == (50, 3)


def test_waiting_uses_up_no_delivery_in_rabbitmq_and_the_count_outlasts_it(old, router_process):
    new = namesake(old, router_process)
    fill(old, "q", numbered(100), QUORUM | {"x-delivery-limit": 0})
    new.policy("tight", {"max-length": 10, "overflow": "reject-publish"})
    for interrupt in (lambda: None, router_process.crash_and_restart):
        held_up = parleymq(*command(old, new, "--timeout", "2"))
        assert held_up.returncode == 1, held_up
        eventually(lambda: (depth(old, "q"), depth(new, "q")) == (90, 10))
        with Admin(new.url) as admin:
            until(
                admin, "migrate.q", lambda it: (it["source_messages"], it["in_flight"]) == (90, 0)
            )
        interrupt()
    new = namesake(old, router_process)
    new.delete("policies", "tight")
    done = parleymq(*command(old, new))
    assert done.stdout.endswith(b"messages moved: 100\n"), done
    assert bodies(take(new, "q")) == numbered(100)


def test_a_slow_consumer_here_uses_up_no_delivery_in_rabbitmq(old, new, log):
    fill(old, "q", numbered(400), QUORUM | {"x-delivery-limit": 0})
    new.policy("tight", {"max-length": 16})
    with moving(old, new, log) as says, amqp091.connect(new.port, vhost=new.name) as peer:
        says("moving q")
        assert [peer.take().body for _ in range(400)] == numbered(400)


def test_a_deleted_queue_is_not_made_again_without_its_arguments(old, new, log):
    fill(old, "q", numbered(5), QUORUM)
    new.policy("closed", {"max-length": 0})
    with moving(old, new, log) as says, Admin(new.url) as admin:
        says("max-length is 0")
        new.delete("queues", "q")
        new.delete("policies", "closed")
        until(admin, "migrate.q", lambda shovel: "no queue 'q'" in shovel["problem"])
        fill(new, "q", [], QUORUM)
    assert bodies(take(new, "q")) == numbered(5)


def test_a_queue_does_not_expire_before_the_application_comes(old, router_process):
    new = namesake(old, router_process)
    fill(old, "q", numbered(5))
    new.policy("lease", {"expires": 3000}, "")
    assert parleymq(*command(old, new)).returncode == 0
    new = namesake(old, router_process.crash_and_restart())
    with Admin(new.url) as admin:
        admin.create("/queues/unused")
        eventually(lambda: "unused" not in [row["name"] for row in admin.list("/queues")])
    assert bodies(take(new, "q")) == numbered(5)


def test_a_stream_stays_while_rabbitmq_lacks_the_plugin(old, new):
    fill(old, "q", numbered(1))
    fill(old, "s", numbered(1), {"x-queue-type": "stream"})
    done = parleymq(*command(old, new))
    assert b"skipped s: it is a stream; enable" in done.stdout, done
    assert done.stdout.endswith(b"messages moved: 1\n")


def test_a_durable_queue_is_not_moved_into_one_that_ends_sooner(old, new):
    fill(old, "q", numbered(5))
    with Admin(new.url) as admin:
        admin.create("/queues/q", durable=False)
    refused = parleymq(*command(old, new))
    assert (refused.returncode, b"is durable in RabbitMQ" in refused.stderr) == (1, True), refused
    assert depth(old, "q") == 5


def test_what_is_skipped_gets_no_queue_and_its_messages_are_counted(old, new):
    fill(old, "q", [b"moved"])
    fill(old, "unique", numbered(3), {"x-federation-upstream": "u"})
    with amqp091.connect(old.port, vhost=old.name) as client:
        client.publish(b"reply", client.queue("private", exclusive=True, durable=False))
        client.await_depth(1, "private")
        done = parleymq(*command(old, new, "--skip-unsupported")).stdout.decode()
    assert "skipped unique: it is not supported" in done
    assert "private: 1, since it was skipped" in done and "unique: 3, since" in done
    with Admin(new.url) as admin:
        assert [row["name"] for row in admin.list("/queues")] == ["q"]


def test_a_message_that_is_held_and_a_queue_that_is_new_are_waited_for(old, new, log):
    fill(old, "q", [b"held"])
    with amqp091.connect(old.port, vhost=old.name) as holder:
        holder.take(no_ack=False)
        with moving(old, new, log) as says:
            says("RabbitMQ still counts 1")
            fill(old, "late", [b"late"])
            holder.close()
    assert (bodies(take(new, "q")), bodies(take(new, "late"))) == ([b"held"], [b"late"])


def test_an_export_with_bound_exclusive_queues_imports(rabbitmq, old, router, tmp_path):
    with amqp091.connect(old.port, vhost=old.name) as client:
        client.exchange("events", "fanout")
        for name, exclusive in (("", True), ("private", True), ("kept", False)):
            client.bind(client.queue(name, exclusive=exclusive), "events")
        rabbitmq.ctl("export_definitions", str(tmp_path / "export.json"))
    document = read_definitions(tmp_path / "export.json")
    for key in ("policies", "queues", "exchanges", "bindings"):
        document[key] = [item for item in document[key] if item["vhost"] == old.name]
    with Admin(router.url) as admin:
        report = admin.import_definitions(document)
        bindings = admin.router(admin.name, old.name).list("/bindings")
    assert [binding["destination"] for binding in bindings] == ["kept"]
    assert len([note for note in report.notes if "no exclusive one" in note]) == 2


class Shop:
    """An application that knows nothing of its broker but a URL. It declares all that it uses."""

    QUEUES = ("orders.paid", "orders.audit", "mail")

    def __init__(self, url):
        self.connection = pika.BlockingConnection(pika.URLParameters(url))
        self.channel = channel = self.connection.channel()
        channel.confirm_delivery()
        channel.exchange_declare("orders", "topic", durable=True)
        channel.queue_declare("orders.paid", durable=True)
        channel.queue_declare("orders.audit", durable=True, arguments={"x-queue-type": "classic"})
        channel.queue_declare("mail", durable=True, arguments=QUORUM)
        channel.queue_declare("dead", durable=True)
        self.screen = channel.queue_declare("", exclusive=True).method.queue
        for queue in (*self.QUEUES, self.screen):
            channel.queue_bind(queue, "orders", "order.*")

    def order(self, number):
        properties = pika.BasicProperties(delivery_mode=2, headers={"n": number})
        self.channel.basic_publish("orders", "order.new", b"%d" % number, properties, True)

    def waiting(self, queue):
        found = []
        while (got := self.channel.basic_get(queue, auto_ack=True))[0]:
            found.append((got[0].exchange, got[0].routing_key, got[1].headers["n"]))
        return found


def test_a_live_rabbitmq_moves_and_the_application_changes_only_its_host(old, new, log):
    old.http.ok("PUT", f"/api/vhosts/{old.name}", {"default_queue_type": "quorum"})
    # Each of the first two would drop messages, were it not skipped for the queue's type.
    old.policy("lazy", {"queue-mode": "lazy", "max-length": 10}, "^(orders.paid|mail)$", 3)
    old.policy("retries", {"delivery-limit": 5, "message-ttl": 1}, "^orders.audit$", 2)
    old.policy("dead", DEAD, "^(orders|mail)", 1)
    shop, sent, enough = Shop(old.amqp_url), [], threading.Event()

    def publish():
        for number in itertools.count():
            if enough.is_set():
                return
            shop.order(number)
            sent.append(number)

    # While a consumer is there, no pause of the publisher ends the move early.
    worker = amqp091.connect(old.port, vhost=old.name)
    worker.consume("dead")
    publisher = threading.Thread(target=publish)
    publisher.start()
    try:
        eventually(lambda: len(sent) > 100)
        with moving(old, new, log) as says:
            says("moving mail")
            so_far = len(sent)
            eventually(lambda: depth(new, "mail") > so_far + 100, 60)
            enough.set()
            publisher.join()
            worker.close()
    finally:
        enough.set()
        publisher.join()
        worker.drop()
    assert log.read_text().endswith(f"messages moved: {3 * len(sent)}\n")
    assert f"skipped {shop.screen}: it ends with its client" in log.read_text()
    assert [shop.waiting(queue) for queue in Shop.QUEUES] == [[], [], []]
    shop.connection.close()

    shop = Shop(new.amqp_url)
    shop.order(last := len(sent))
    for queue in Shop.QUEUES:
        assert shop.waiting(queue) == [("orders", "order.new", n) for n in [*sent, last]], queue
    assert shop.waiting(shop.screen) == [("orders", "order.new", last)]
    shop.order(-1)
    for queue in Shop.QUEUES:
        shop.channel.basic_reject(shop.channel.basic_get(queue)[0].delivery_tag, requeue=False)
    assert bodies(take(new, "dead", 3)) == [b"-1"] * 3
    shop.connection.close()
    with Admin(new.url) as admin:
        assert admin.list("/shovels") == []
