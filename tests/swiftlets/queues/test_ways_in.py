"""Every way into a queue has the same guards: selectors, limits, the sync and the flag."""

import pytest
from pika.spec import Basic, Queue

import parleymq
from parleymq.stacks.model.errors import PreconditionFailed, QueueFull
from parleymq.stacks.model.message import address_of
from parleymq.stacks.model.ports.commands import Bind, Consume, DeclareExchange
from parleymq.stacks.model.ports.consuming import FAILED, RETURNED, Consumer
from parleymq.stacks.model.ports.publishing import REFUSED, ROUTED
from parleymq.swiftlets.queues.rules.policies import Policy
from testbed.amqp091 import method_frame
from tests.support.clients import take
from tests.support.core_rig import CoreRig, Inbox

TO_Q = address_of("", "q")


@pytest.fixture
def rig():
    return CoreRig()


def numbers(count):
    return [b"%d" % number for number in range(count)]


def settle_all(rig, inbox, how="ack", *arguments):
    taken = inbox.take_all()
    rig.do(lambda: [getattr(inbox.subscription, how)(d.message, *arguments) for d in taken])
    return [delivery.body for delivery in taken]


def drain(rig, inbox):
    bodies = []
    while rig.settle() or inbox.seen:
        bodies += settle_all(rig, inbox)
    return bodies


def delaying_exchange(rig, *queues):
    arguments = {"x-delayed-type": "fanout"}
    later = DeclareExchange(name="later", type="x-delayed-message", arguments=arguments)
    rig.do(rig.client.declare_exchange, later)
    for queue in queues:
        rig.do(rig.client.bind, Bind(source="later", destination=queue))


def test_a_subscription_gets_its_connections_messages_once_its_no_local_consumer_has_closed(router):
    with parleymq.connect(router.url) as connection:
        session = connection.session()
        consumer = session.consumer("topic:news", durable="d", no_local=True)
        producer = session.producer("topic:news")
        producer.send("own")
        consumer.close()
        producer.send("kept")
        assert session.consumer("topic:news", durable="d").receive(10).body == "kept"


def test_a_subscription_that_is_reopened_as_shared_stays_so(rig):
    for options in ({}, {"shared_name": "d"}):
        rig.do(rig.consume("topic:news", durable_name="d", **options).subscription.cancel)
    rig.restart()
    assert rig.client.durable_subscription("d") == ("news", "", True)


def test_a_subscription_with_only_delayed_messages_keeps_its_topic(rig):
    rig.do(rig.consume("topic:news", durable_name="d").subscription.cancel)
    rig.publish(b"later", "news", "amq.topic", delay_ms=5000)
    with pytest.raises(PreconditionFailed, match="has messages"):
        rig.consume("topic:other", durable_name="d")


def test_a_queue_with_only_delayed_messages_is_not_empty(rig):
    rig.queue()
    rig.publish(b"later", delay_ms=5000)
    with pytest.raises(PreconditionFailed, match="not empty"):
        rig.do(rig.client.delete_queue, "q", if_empty=True)


def test_a_full_subscription_refuses_only_transactions_that_it_selects(rig):
    definition = {"max-length": 1, "overflow": "reject-publish"}
    rig.do(rig.host.set_policy, Policy(name="p", pattern="subscription", definition=definition))
    rig.do(rig.consume("topic:news", durable_name="d", selector="k = 1").subscription.cancel)
    assert rig.publish(b"first", "news", "amq.topic", k=1) == ROUTED
    assert rig.do(rig.transaction([b"other"], "news", "amq.topic", k=2).commit) == []
    with pytest.raises(QueueFull):
        rig.do(rig.transaction([b"second"], "news", "amq.topic", k=1).commit)


@pytest.mark.parametrize("limit", [{"max_length": 5}, {"max_length_bytes": 5}])
@pytest.mark.parametrize("overflow", ["reject-publish", "reject-publish-dlx"])
def test_delayed_messages_count_towards_a_limit_that_refuses(rig, limit, overflow):
    rig.queue(overflow=overflow, **limit)
    outcomes = [rig.publish(body, delay_ms=5000) for body in numbers(8)]
    assert outcomes == [ROUTED] * 5 + [REFUSED] * 3
    rig.restart()
    assert rig.publish(b"x") == REFUSED
    with pytest.raises(QueueFull):
        rig.do(rig.transaction([b"x"], delay_ms=5000).commit)
    rig.settle(5000)
    assert drain(rig, rig.consume()) == numbers(5)
    assert rig.publish(b"x", delay_ms=5000) == ROUTED


def test_what_a_delaying_exchange_releases_waits_at_a_full_queue_and_holds_up_no_other(rig):
    rig.queue(max_length=2, overflow="reject-publish")
    rig.queue("other")
    delaying_exchange(rig, "q", "other")
    for body in numbers(9):
        assert rig.publish(body, "", "later", **{"x-delay": 100}) == ROUTED
    rig.settle(100)
    assert [rig.host.queue(name).ready for name in ("q", "other")] == [2, 9]
    rig.restart()
    assert drain(rig, rig.consume(prefetch=1)) == numbers(9)


def test_a_default_dead_letter_waits_at_a_full_dead_letter_queue(rig):
    rig.queue("dead-letters", max_length=1, overflow="reject-publish")
    inbox = rig.consume("jobs")
    for body in numbers(3):
        rig.publish(body, "jobs")
    settle_all(rig, inbox, "reject", "")
    assert drain(rig, rig.consume("dead-letters")) == numbers(3)


def test_a_quorum_queue_stores_a_transient_dead_letter(rig):
    rig.queue("dead", queue_type="quorum")
    rig.queue(max_length=0, dead_letter_exchange="", dead_letter_routing_key="dead")
    target = rig.client.target("")
    message = rig.message(b"transient", address_of("", "q"))
    message.durable = False
    rig.do(target.publish, message)
    rig.restart()
    assert rig.host.queue("dead").ready == 1


def test_a_message_that_a_get_requeues_in_a_full_queue_is_dropped_at_once(peer):
    peer.queue(arguments={"x-max-length": 1})
    peer.publish(b"first")
    tag = peer.call(Basic.Get(queue="q")).delivery_tag
    peer.publish(b"second")
    requeue, count = Basic.Reject(tag, requeue=True), Queue.Declare(queue="q", passive=True)
    peer.socket.sendall(method_frame(requeue) + method_frame(count))
    assert peer.reply().method.message_count == 1
    peer.send(Basic.Get(queue="q"))
    assert peer.reply().body == b"second"


@pytest.mark.parametrize("options", [{}, {"selector": "k = 1"}, {"browse": True}])
def test_a_transaction_is_seen_once_it_is_on_disk_and_in_its_place(rig, options):
    rig.queue()
    seen = []
    rig.consume(on_seen=lambda delivery: seen.append(delivery.body), **options)
    rig.publish(b"before", k=1)
    rig.do(rig.transaction([b"one", b"two"], k=1).commit)
    rig.publish(b"after", k=1)
    rig.run_loop_only(1000)
    assert seen == [b"before"]
    rig.settle()
    assert seen == [b"before", b"one", b"two", b"after"]


@pytest.mark.parametrize("rule", [{"message_ttl": 0}, {"max_length": 0}, {"max_length": 2}])
def test_the_wait_for_the_disk_costs_a_waiting_consumer_no_message(rig, rule):
    rig.queue(**rule)
    inbox = rig.consume()
    for part in (numbers(5000), numbers(3)):
        rig.do(rig.transaction(part).commit)
        rig.run_loop_only(50)
    rig.settle()
    assert inbox.bodies() == numbers(5000) + numbers(3)


def test_a_queue_that_fills_during_a_commit_refuses_none_of_it(rig):
    queue = rig.queue(max_length=1, overflow="reject-publish")
    rig.queue("other")

    class Forwarder(Consumer):
        def deliver(self, message, subscription):
            rig.client.target("").publish(rig.message(b"first", TO_Q))

    rig.do(rig.client.subscribe("other", Forwarder(), Consume()).wake)
    transaction = rig.transaction([b"causes one"], "other", durable=False)
    transaction.publish(rig.client.target(""), rig.message(b"committed", TO_Q, durable=False), [])
    rig.do(transaction.commit)
    assert queue.ready == 1
    assert drain(rig, rig.consume()) == [b"first", b"committed"]


def test_a_transaction_is_not_seen_early_as_a_dead_letter_or_after_a_delay(rig):
    rig.queue("dead")
    rig.queue(message_ttl=0, dead_letter_exchange="", dead_letter_routing_key="dead")
    inbox = rig.consume("dead")
    rig.do(rig.transaction([b"expired"]).commit)
    rig.do(rig.transaction([b"delayed"], "dead", delay_ms=1).commit)
    rig.run_loop_only(50)
    assert inbox.bodies() == []
    rig.settle()
    assert sorted(inbox.bodies()) == [b"delayed", b"expired"]


@pytest.mark.parametrize("way", ["delay", "delaying exchange", "expiry"])
@pytest.mark.parametrize("end", ["kill", "power cut", "power cut and restart"])
def test_a_message_that_was_moved_and_delivered_comes_again_flagged(rig, way, end):
    rig.queue()
    rig.queue("other")
    rig.queue("wait", message_ttl=100, dead_letter_exchange="", dead_letter_routing_key="q")
    delaying_exchange(rig, "q")
    inbox = rig.consume()
    rig.publish(b"first")
    if way == "delaying exchange":
        rig.publish(b"moved", "", "later", **{"x-delay": 100})
    else:
        rig.publish(b"moved", *["wait"] * (way == "expiry"), delay_ms=100 * (way == "delay"))
    rig.settle()
    rig.publish(b"a sync begins", "other")
    rig.run_loop_only(100)
    assert inbox.bodies() == [b"first", b"moved"]
    if end != "kill":
        rig.disk.revoke_boot_token()
        for file in rig.disk.files.values():
            file.content = bytearray(file.durable)
    rig.start()
    rig.settle(100)
    if end == "power cut and restart":
        rig.restart()
    assert [delivery.deliveries for delivery in rig.consume().seen] == [1, 1]


def test_a_message_that_needed_no_acknowledgement_comes_again_flagged(rig):
    rig.queue()
    rig.queue("other")
    for body in numbers(2):
        rig.publish(body)
    rig.settle()
    getter = rig.client.visit("q", Inbox(rig.turn), Consume(acknowledged=False))
    assert rig.do(getter.pull)
    rig.publish(b"a sync begins", "other")
    assert rig.do(getter.pull)
    rig.start()
    assert [delivery.deliveries for delivery in rig.consume().seen] == [1]


@pytest.mark.parametrize("queue_type", ["quorum", "classic"])
@pytest.mark.parametrize("why", [FAILED, RETURNED])
def test_every_delivery_count_outlasts_a_restart(rig, queue_type, why):
    rig.queue(queue_type=queue_type)
    for body in numbers(300):
        rig.publish(body)
    for _ in range(3):
        inbox = rig.consume()
        rig.do(inbox.subscription.cancel)
        assert settle_all(rig, inbox, "release", why) == numbers(300)
    rig.restart()
    inbox = rig.consume()
    assert [delivery.deliveries for delivery in inbox.seen] == [3] * 300
    settle_all(rig, inbox)
    assert not rig.store.all(f"delivery counts {rig.host.queue('q').number}")


def test_the_counts_that_the_first_release_saved_are_taken_over(rig):
    queue = rig.queue(queue_type="quorum")
    rig.publish(b"failing")
    rig.do(rig.store.put, "failures", str(queue.number), [[rig.store.next_id() - 1, 7]])
    rig.restart()
    rig.restart()
    assert [delivery.deliveries for delivery in rig.consume().seen] == [7]


def test_a_transacted_session_reads_its_own_commit(router):
    with parleymq.connect(router.url) as connection:
        session = connection.session(transacted=True)
        consumer = session.consumer("orders")
        for number in range(20):
            session.send("orders", number)
            session.commit()
            assert take(consumer, 1)[0].body == number


def test_a_transient_message_behind_a_transaction_is_confirmed_once_it_can_be_taken(rig):
    rig.queue()
    rig.do(rig.transaction([b"committed"]).commit)
    client, inbox, seen_at_confirm = rig.log_in(), Inbox(rig.turn), []
    getter = client.visit("q", inbox, Consume())
    message = rig.message(b"transient", address_of("", "q"))
    message.durable = False
    rig.do(client.target("").publish, message)
    rig.do(client.when_safe, lambda: seen_at_confirm.extend([getter.pull(), getter.pull()]))
    rig.settle()
    assert seen_at_confirm == [True, True]


def test_a_selector_that_lags_after_a_transaction_gets_no_expired_message(rig):
    rig.queue()
    inbox = rig.consume(selector="k = 1")
    rig.do(rig.transaction(numbers(20_000), k=0).commit)
    while rig.host.queue("q").hides_messages():
        rig.clock.step()
    rig.publish(b"expired", ttl_ms=100, k=1)
    rig.settle(200)
    assert inbox.bodies() == []


def test_a_deleted_queue_leaves_nothing_of_its_delivery_counts_in_memory(rig):
    def churn():
        rig.queue(queue_type="quorum")
        rig.publish(b"failing")
        settle_all(rig, rig.consume(prefetch=1), "release", FAILED)
        rig.do(rig.client.delete_queue, "q")
        rig.settle()
        return len(rig.store._values)

    assert churn() == churn()
    rig.restart()
    assert all(rig.store._values.values())
