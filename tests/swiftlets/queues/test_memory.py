"""The memory budget, when many queues hold the same body."""

import pytest
from pika.spec import Basic, Queue

from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from testbed import amqp091

BODY_BYTES = 65536
BUDGET_BYTES = 32 * BODY_BYTES


@pytest.fixture
def resources(router):
    resources = router.kernel.get(QueuesSwiftlet).resources
    resources.memory.budget.cap_messages(BUDGET_BYTES)
    return resources


def subscribe(peer, name, **options):
    peer.bind(peer.queue(name, durable=False), "amq.fanout")
    peer.consume(name, **options)


def body(number):
    return bytes([number]) * BODY_BYTES


def test_a_body_in_many_queues_counts_once_and_stays_off_the_disk(peer, resources):
    peer.call(Basic.Qos(prefetch_count=1))
    for number in range(50):
        subscribe(peer, f"q{number}")
    written_bytes = resources.store.written_bytes
    peer.fill(*map(body, range(4)), exchange="amq.fanout")
    peer.sync()
    assert 4 * BODY_BYTES < resources.memory.account.used_bytes < 6 * BODY_BYTES
    for _ in range(200):
        peer.send(Basic.Ack(peer.next().tag))
    peer.sync()
    assert resources.memory.account.used_bytes == 0
    assert resources.store.written_bytes - written_bytes < BODY_BYTES


@pytest.mark.parametrize("ending", ["read", "delete"])
def test_a_subscriber_that_lags_keeps_within_the_budget(router, peer, resources, ending):
    with amqp091.connect(router.port) as slow:
        slow.call(Basic.Qos(prefetch_count=1))
        subscribe(slow, "slow")
        subscribe(peer, "quick", no_ack=True)
        for number in range(100):
            peer.publish(body(number), exchange="amq.fanout")
            assert peer.next().body == body(number)
        assert BUDGET_BYTES // 4 < resources.memory.account.used_bytes < BUDGET_BYTES
        for number in range(100 if ending == "read" else 0):
            event = slow.next()
            assert event.body == body(number)
            slow.send(Basic.Ack(event.tag))
        slow.call(Queue.Delete(queue="slow"))
        slow.reopen()
    assert resources.memory.account.used_bytes == 0
