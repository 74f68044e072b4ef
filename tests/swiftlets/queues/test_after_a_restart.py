"""What a queue still knows after a crash."""

import pytest
from pika.spec import Basic, Exchange

import parleymq
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from testbed import amqp091
from testbed.processes import RouterProcess
from testbed.waiting import eventually

DYING = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
PLUGIN = """
from parleymq.negotiation import hookimpl
from parleymq.swiftlets.queues.exchanges.exchange import Exchange
from parleymq.swiftlets.queues.exchanges.plugin_types import ExchangeType

@hookimpl
def parleymq_exchange_types():
    return [ExchangeType("x-all", Exchange)]
"""


def fail_once(peer):
    event = peer.take(no_ack=False)
    peer.send(Basic.Reject(event.tag, requeue=True))
    assert event.headers.get("x-acquired-count") == event.headers.get("x-delivery-count")
    return event.headers.get("x-delivery-count", 0)


def test_failures_count_on_after_a_crash(router_process):
    with amqp091.connect(router_process.port) as peer:
        peer.queue("q", {"x-queue-type": "quorum", "x-delivery-limit": 3} | DYING)
        peer.publish(b"poison")
        assert [fail_once(peer) for _ in range(2)] == [0, 1]
        peer.queue("dead")
    with amqp091.connect(router_process.crash_and_restart().port) as peer:
        assert [fail_once(peer) for _ in range(2)] == [2, 3]
        assert peer.take("dead").body == b"poison"
        assert peer.get() is None


def test_ready_bytes_are_exact_after_a_restart(tmp_path):
    sizes = [number * 7 % 3000 for number in range(3000)]
    with parleymq.Router(data=tmp_path) as router, amqp091.connect(router.port) as peer:
        peer.queue()
        peer.fill(*map(bytes, sizes), delivery_mode=2)
        peer.sync()
    with parleymq.Router(data=tmp_path) as router, amqp091.connect(router.port) as peer:
        queue = router.kernel.get(QueuesSwiftlet).host("/").queue("q")
        for _ in range(50):
            peer.take()
        peer.publish(bytes(11))
        eventually(lambda: queue.ready_bytes == sum(sizes[50:]) + 11)
        assert len(peer.drain()) == 2951
        assert queue.ready_bytes == 0


@pytest.mark.parametrize("then", ["reinstall", "delete"])
def test_an_exchange_outlives_the_plugin_of_its_type(tmp_path, then):
    (tmp_path / "all_type.py").write_text(PLUGIN)

    def router(*arguments):
        return RouterProcess(tmp_path, *arguments, env={"PYTHONPATH": str(tmp_path)})

    with router("--plugin", "all_type") as running, amqp091.connect(running.port) as peer:
        peer.bind(peer.queue(), peer.exchange("x", "x-all"))
        peer.queue("dying", {"x-dead-letter-exchange": "x", "x-message-ttl": 0})
    with router() as running:
        with amqp091.connect(running.port) as peer:
            peer.publish(b"refused", exchange="x")
            with pytest.raises(amqp091.Refusal, match="no plugin provides the type 'x-all'"):
                peer.sync()
        with amqp091.connect(running.port) as peer:
            peer.publish(b"kept", "dying", delivery_mode=2)
            peer.await_depth(0, "dying")
            if then == "delete":
                peer.call(Exchange.Delete(exchange="x"))
            peer.queue("synced")
    with router("--plugin", "all_type") as running, amqp091.connect(running.port) as peer:
        if then == "reinstall":
            assert peer.take().body == b"kept"
        else:
            peer.exchange("x", "topic")
        assert peer.get() is None
