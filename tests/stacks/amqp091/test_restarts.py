"""What was answered or confirmed is there after `kill -9`."""

import os
import random
import threading
import time

from pika.spec import Basic, Exchange, Queue, Tx

from testbed.amqp091 import connect, refusal_of

TO_DEAD = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}


def publish_safely(peer, *arguments, **options):
    peer.confirm()
    peer.publish(*arguments, delivery_mode=2, **options)
    peer.next(Basic.Ack)


def test_durable_definitions_stay_and_others_go(router_process):
    with connect(router_process.port) as peer:
        arguments = {"x-max-priority": 3, "x-max-length": 2, "mine": [1, {"a": b"\xff"}]}
        peer.exchange("x", "topic", {"alternate-exchange": "amq.fanout"})
        peer.exchange("inner", "headers", internal=True)
        peer.call(Exchange.Bind(destination="inner", source="x", routing_key="a.*"))
        peer.bind(peer.queue("q", arguments), "inner", arguments={"x-match": "any", "h": 1})
        peer.bind(peer.queue("rest"), "amq.fanout")
        peer.bind("q", "amq.direct", "unbound")
        peer.call(Queue.Unbind(queue="q", exchange="amq.direct", routing_key="unbound"))
        peer.bind("q", peer.exchange("transient", durable=False))
        peer.bind(peer.queue("transient", durable=False), "x")
        peer.bind(peer.queue("exclusive", exclusive=True), "x")
        peer.bind(peer.queue("deleted"), "x")
        peer.call(Queue.Delete(queue="deleted"))
        peer.publish(b"transient")
        publish_safely(peer, b"low")
        router_process.crash_and_restart()
    with connect(router_process.port) as peer:
        assert not any(map(peer.exists, ("transient", "exclusive", "deleted")))
        assert refusal_of(peer.bind, "q", "transient") == ("channel", 404)
        assert refusal_of(peer.queue, "q") == ("channel", 406)
        peer.queue("q", arguments)
        peer.publish(b"high", "a.b", "x", headers={"h": 1}, priority=2)
        peer.publish(b"alternate", "b", "x")
        peer.publish(b"unbound", "unbound", "amq.direct")
        assert (peer.drain(), peer.drain("rest")) == ([b"high", b"low"], [b"alternate"])


def test_a_transient_message_outlives_a_crash_while_it_is_delayed(router_process):
    with connect(router_process.port) as peer:
        peer.exchange("x", "x-delayed-message", {"x-delayed-type": "fanout"})
        peer.bind(peer.queue())
        peer.confirm()
        peer.publish(b"transient", exchange="x", headers={"x-delay": 1000})
        peer.next(Basic.Ack)
        router_process.crash_and_restart()
    with connect(router_process.port) as peer:
        assert peer.take().body == b"transient"


def test_delays_expiry_and_dead_letters_go_on(router_process):
    with connect(router_process.port) as peer:
        peer.exchange("x", "x-delayed-message", {"x-delayed-type": "fanout"})
        peer.bind(peer.queue("delayed"))
        peer.queue("dead")
        peer.queue("q", TO_DEAD)
        publish_safely(peer, b"rejected")
        peer.send(Basic.Reject(peer.take(no_ack=False).tag, requeue=False))
        peer.queue(
            "safe", {"x-dead-letter-exchange": "later", "x-dead-letter-strategy": "at-least-once"}
        )
        publish_safely(peer, b"waiting", "safe")
        peer.send(Basic.Reject(peer.take("safe", no_ack=False).tag, requeue=False))
        began = time.time()
        publish_safely(peer, b"expired", expiration="1500")
        publish_safely(peer, b"a year", exchange="x", headers={"x-delay": 31_536_000_000})
        publish_safely(peer, b"soon", exchange="x", headers={"x-delay": 1500})
        router_process.crash_and_restart()
    with connect(router_process.port) as peer:
        peer.bind(peer.queue("found"), peer.exchange("later", "fanout"))
        assert peer.take("delayed").body == b"soon"
        assert time.time() - began >= 1.49
        for body in ("rejected", "expired"):
            letter = peer.take("dead")
            assert letter.body.decode() == letter.headers["x-death"][0]["reason"] == body
        assert peer.take("found").body == b"waiting"
        assert [peer.get(name) for name in ("q", "dead", "delayed", "found")] == [None] * 4


def test_a_quorum_queue_stores_what_is_not_marked_persistent(router_process):
    with connect(router_process.port) as peer:
        peer.confirm()
        peer.publish(b"1", peer.queue("q", {"x-queue-type": "quorum"}))
        peer.next(Basic.Ack)
        router_process.crash_and_restart()
    with connect(router_process.port) as peer:
        assert peer.drain() == [b"1"]


def test_an_unacknowledged_message_comes_again_and_says_so(router_process):
    with connect(router_process.port) as peer:
        peer.queue()
        for body in (b"acknowledged", b"held"):
            publish_safely(peer, body)
        peer.send(Basic.Ack(peer.take(no_ack=False).tag))
        peer.take(no_ack=False)
        peer.queue("barrier")
        router_process.crash_and_restart()
    with connect(router_process.port) as peer:
        again = peer.take()
        assert (again.body, again.method.redelivered, peer.get()) == (b"held", True, None)


def test_a_transaction_is_atomic_across_queues_and_a_crash(router_process):
    """Each one takes the counter, puts the next in its place, and logs that to two queues."""
    chance, committed = random.Random(1), 0
    with connect(router_process.port) as peer:
        for name in ("q", "a", "b"):
            peer.queue(name)
        publish_safely(peer, b"0")
    for _ in range(int(os.environ.get("SOAK_AMQP091_CRASHES", "2"))):
        with connect(router_process.port) as peer:
            peer.call(Tx.Select())
            killer = threading.Timer(chance.uniform(0.1, 0.3), router_process.kill)
            killer.start()
            try:
                while True:
                    counter = peer.take(no_ack=False)
                    peer.send(Basic.Ack(counter.tag))
                    for name in ("a", "q", "b"):
                        peer.publish(b"%d" % (int(counter.body) + 1), name, delivery_mode=2)
                    peer.call(Tx.Commit())
                    committed = int(counter.body) + 1
            except (EOFError, ConnectionError):
                killer.join()
        router_process.start()
    with connect(router_process.port) as peer:
        (last,) = map(int, peer.drain())
        assert last in (committed, committed + 1)
        assert peer.drain("a") == peer.drain("b") == [b"%d" % n for n in range(1, last + 1)]
