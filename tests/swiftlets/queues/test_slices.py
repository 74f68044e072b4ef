"""Long work is done a slice a turn, so that other clients are served in between."""

import pytest
from pika.spec import Basic, Exchange, Queue

import parleymq
from parleymq.stacks.kit.unsettled import Unsettled
from parleymq.stacks.model.ports.commands import Bind, Consume, DeclareExchange, DeclareQueue
from parleymq.stacks.model.ports.consuming import RETURNED, Consumer
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from parleymq.swiftlets.queues.consumers.subscription import Subscriptions
from parleymq.swiftlets.queues.rules.policies import Policy
from parleymq.swiftlets.queues.storage.priority_level import LEVEL_BITS
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from testbed import amqp091
from testbed.waiting import eventually
from tests.support.clients import waiting

MANY = 1500


def host_of(router, name="/"):
    return router.kernel.get(QueuesSwiftlet).host(name)


def in_one_turn(router, action, look=lambda: None):
    """What `look` sees before any other turn has run."""

    def both(kernel):
        kernel.turn.call(action)
        return look()

    return router.call(both)


def add_queues(host):
    return [host.add_queue(DeclareQueue(name=f"q{number}")) for number in range(MANY)]


def add_bindings(host):
    host.add_exchange(DeclareExchange(name="x", type="topic"))
    host.add_queue(DeclareQueue(name="q"))
    for number in range(MANY):
        host.bind(Bind(source="x", destination="q", key=f"k.{number}"))


def test_a_limit_that_is_lowered_on_a_backlog_takes_several_turns(router, session):
    session.producer("orders").send_many(range(20_000))
    host = host_of(router)
    policy = Policy(name="short", pattern="orders", definition={"max-length": 3})
    ready = in_one_turn(router, lambda: host.set_policy(policy), lambda: host.queue("orders").ready)
    assert 3 < ready < 20_000
    eventually(lambda: host.queue("orders").ready == 3)
    assert [message.body for message in session.browse("orders")] == [19_997, 19_998, 19_999]


def test_a_get_behind_an_expired_backlog_is_answered_several_turns_later(router, peer):
    peer.queue()
    peer.fill(*[b""] * 20_000)
    host, (connection,) = host_of(router), router.kernel.get(NetSwiftlet).connections
    filled_at_ms = host.turn.now_ms()
    eventually(lambda: host.turn.now_ms() > filled_at_ms + 1)
    asked = [Basic.Get(queue="q"), Queue.Declare(queue="q", passive=True)]

    def expire_and_get():
        host.set_policy(Policy(name="short", pattern="q", definition={"message-ttl": 1}))
        connection.endpoint.feed(b"".join(map(amqp091.method_frame, asked)))

    assert 0 < in_one_turn(router, expire_and_get, lambda: host.queue("q").ready) < 20_000
    assert isinstance(peer.reply().method, Basic.GetEmpty)
    assert peer.reply().method.message_count == 0


def test_a_policy_reaches_many_queues_in_several_turns(router):
    host = host_of(router)
    in_one_turn(router, lambda: add_queues(host))
    policy = Policy(name="short", pattern="", definition={"max-length": 3})

    def reached():
        return sum(queue.rules.max_length == 3 for queue in host.queues.values())

    assert 0 < in_one_turn(router, lambda: host.set_policy(policy), reached) < MANY
    eventually(lambda: reached() == MANY)


@pytest.mark.parametrize("kind", ["queue", "exchange"])
def test_a_name_that_is_used_again_at_once_inherits_no_binding(tmp_path, kind):
    def replace(host):
        if kind == "queue":
            host.delete_queue(host.queue("q"))
            assert host.store.all("binding")
            host.add_queue(DeclareQueue(name="q"))
        else:
            host.delete_exchange(host.exchange("x"))
            assert host.store.all("binding")
            host.add_exchange(DeclareExchange(name="x", type="topic"))
        host.bind(Bind(source="x", destination="q", key="k.0"))

    with parleymq.Router(data=tmp_path) as router:
        in_one_turn(router, lambda: add_bindings(host_of(router)))
        in_one_turn(router, lambda: replace(host_of(router)))
    with parleymq.Router(data=tmp_path) as router:
        assert [each.key for each in host_of(router).exchange("x").bindings.values()] == ["k.0"]


@pytest.mark.parametrize("deletion", [Queue.Delete(queue="q"), Exchange.Delete(exchange="x")])
def test_a_deletion_is_answered_once_all_of_it_is_saved(router, peer, deletion):
    host = host_of(router)
    in_one_turn(router, lambda: add_bindings(host))
    peer.call(deletion)
    assert not host.store.all("binding")
    assert len(host.store.all("queue")) + len(host.store.all("exchange")) == 1


def test_a_vhost_goes_in_several_turns_and_leaves_nothing(router):
    swiftlet = router.kernel.get(QueuesSwiftlet)
    store = swiftlet.resources.store
    in_one_turn(router, lambda: [add(swiftlet.add_host("v")) for add in (add_bindings, add_queues)])
    assert in_one_turn(router, lambda: swiftlet.delete_host("v"), lambda: store.all("queue"))
    eventually(lambda: store.get("vhost", "v") is None)
    assert not any(store.all(kind) for kind in ("queue", "exchange", "binding"))


@pytest.mark.parametrize("flag", ["exclusive", "auto_delete"])
def test_the_many_queues_of_a_connection_end_with_it(router, peer, flag):
    host, swiftlet = host_of(router), router.kernel.get(BrokerSwiftlet)
    before = set(swiftlet.clients)
    with amqp091.connect(router.port) as owner:
        for number in range(500):
            owner.send(Queue.Declare(queue=f"q{number}", nowait=True, **{flag: True}))
            owner.send(Basic.Consume(queue=f"q{number}", nowait=True))
        owner.sync()
        (client,), (successor,) = set(swiftlet.clients) - before, before

        def close_and_declare():
            client.close()
            name = list(host.queues)[len(host.queues) // 2]
            successor.declare_queue(DeclareQueue(name=name))

        in_one_turn(router, close_and_declare)
    eventually(lambda: len(host.queues) == 1)
    assert all(queue.durable for queue in host.queues.values())


def test_a_purge_spares_what_is_unacknowledged_among_other_queues_messages(router, peer, session):
    for name in ("q", "other"):
        peer.queue(name)
    for number in range(600):
        for name in ("q", "other"):
            peer.publish(bytes(1000), name, delivery_mode=2, headers={"n": number})
    peer.take(no_ack=False)
    picker = session.consumer("q", selector="n IN (5, 500)")
    picked = [picker.receive(30) for _ in range(2)]
    assert peer.call(Queue.Purge(queue="q")).message_count == 597
    queue_index = host_of(router).store.queue_index(host_of(router).queue("q").number << LEVEL_BITS)
    assert router.call(lambda _: queue_index.ids().count) == 1 + len(picked)
    assert peer.status("other").message_count == 600


def test_a_great_many_unacknowledged_messages_return_in_order(router, session):
    session.producer("q").send_many(range(20_000))
    queue = router.kernel.get(QueuesSwiftlet).host("/").queue("q")
    siblings = Subscriptions(queue.resources, pytest.fail)
    held = Unsettled(siblings.settlements)

    class Hoarder(Consumer):
        def deliver(self, message, subscription):
            held.add(message, subscription)

    def take_and_leave(kernel):
        subscription = queue.subscribe(Hoarder(), Consume(), None, siblings)
        kernel.turn.call(lambda: list(iter(subscription.pull, False)))
        kernel.turn.call(held.release, 0, held.next_tag, RETURNED, RETURNED)
        return queue.ready

    assert 0 < router.call(take_and_leave) < 20_000
    eventually(lambda: queue.ready == 20_000)
    assert not held.count
    assert waiting(session, "q") == list(range(20_000))
