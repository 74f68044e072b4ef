"""More deliveries are outstanding than fit in memory, or than one turn can settle."""

import random

import pytest
from pika.spec import Basic, Channel, Queue, Tx

import parleymq
from parleymq.stacks.amqp10.performatives import make, to_value
from parleymq.stacks.model.formats.amqp10.sections import HEADER, VALUE, read_sections
from parleymq.swiftlets.kernel.budgets import LEAST_MEMORY_BYTES
from testbed import amqp091, amqp10
from testbed.stacks import VERSIONS
from testbed.waiting import eventually

COUNT = 3000
BODIES = [b"%d" % number for number in range(COUNT)]
TO_DEAD = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
SMALL = {"router": {"memory_bytes": LEAST_MEMORY_BYTES}, "queues": {"memory_bytes": 100_000}}
SECOND = {"snd_settle_mode": 0, "rcv_settle_mode": 1}


@pytest.fixture
def router(caplog, tmp_path):
    with parleymq.Router(SMALL, data=tmp_path) as running:
        yield running
    assert not [record for record in caplog.get_records("call") if record.exc_info]


@pytest.fixture
def filled(peer):
    """The first messages stay in memory, and the rest interleave with another queue's on disk."""
    peer.queue("dead")
    peer.queue("other")
    peer.queue("q", TO_DEAD)
    for number, body in enumerate(BODIES):
        peer.publish(body, headers={"n": number}, delivery_mode=1 + number % 2)
        if number % 3 == 0:
            peer.publish(body, "other")
    peer.sync()


def used_bytes(router):
    return router.kernel.budgets.memory.deliveries.used_bytes


def hoard(peer, count=COUNT):
    tag = peer.consume()
    events = [peer.read() if not peer.events else peer.events.popleft() for _ in range(count)]
    peer.call(Basic.Cancel(tag))
    return events


def assert_all_return(router, peer, queue="q", redelivered=True, numbers=range(COUNT)):
    assert peer.status(queue).message_count == len(numbers)
    peer.consume(queue, no_ack=True)
    events = [peer.read() if not peer.events else peer.events.popleft() for _ in numbers]
    assert [(event.body, event.headers["n"]) for event in events] == [
        (BODIES[number], number) for number in numbers
    ]
    assert {event.method.redelivered for event in events} == {redelivered}
    peer.sync()
    assert used_bytes(router) == 0


@pytest.mark.usefixtures("filled")
class TestAmqp091:
    def test_a_delivery_takes_far_less_than_an_object(self, router, peer):
        hoard(peer)
        assert 0 < used_bytes(router) < COUNT * 320 // 3
        peer.send(Basic.Ack(COUNT, True))
        peer.reopen()
        assert (peer.status().message_count, used_bytes(router)) == (0, 0)

    @pytest.mark.parametrize(
        "methods",
        [
            [Basic.Nack(COUNT, True, True)],
            [Basic.RecoverAsync(True)],
            [Tx.Select(), Basic.Nack(0, True, True), Tx.Commit()],
            [Tx.Select(), Basic.Ack(0, True), Tx.Rollback(), Basic.RecoverAsync(True)],
        ],
        ids=["nack", "recover", "commit", "rollback"],
    )
    def test_the_next_frame_finds_all_requeued(self, router, peer, methods):
        hoard(peer)
        for method in methods:
            (peer.call if method.synchronous else peer.send)(method)
        assert_all_return(router, peer)

    def test_a_channel_closes_once_all_that_its_transaction_held_is_back(self, router, peer):
        with amqp091.connect(router.port) as hoarder:
            hoard(hoarder)
            hoarder.call(Tx.Select())
            hoarder.send(Basic.Ack(COUNT - 100, True))
            hoarder.call(Channel.Close(200, "", 0, 0))
            assert_all_return(router, peer)

    def test_a_commit_acknowledges_all(self, router, peer):
        hoard(peer)
        peer.call(Tx.Select())
        peer.send(Basic.Ack(COUNT - 1, True))
        peer.call(Tx.Commit())
        peer.reopen()
        assert_all_return(router, peer, numbers=[COUNT - 1])

    def test_rejected_messages_are_whole_as_dead_letters(self, router, peer):
        hoard(peer)
        peer.send(Basic.Nack(COUNT, True, False))
        peer.await_depth(COUNT, "dead")
        assert_all_return(router, peer, "dead", redelivered=False)

    def test_deliveries_are_settled_singly_in_any_order(self, router, peer):
        hoard(peer)
        tags = random.Random(1).sample(range(1, COUNT + 1), COUNT)
        for tag in tags:
            peer.send(Basic.Ack(tag) if tag % 5 else Basic.Reject(tag, True))
        assert_all_return(router, peer, numbers=range(4, COUNT, 5))
        assert amqp091.refusal_of(peer.call, Basic.Ack(tags[0])) == ("channel", 406)

    def test_consumers_that_share_the_queue_return_all_in_order(self, router, peer):
        with amqp091.connect(router.port) as one, amqp091.connect(router.port) as two:
            for number in range(COUNT):
                (one, two)[number % 2].get(no_ack=False)
        peer.await_depth(COUNT)
        assert_all_return(router, peer)

    def test_a_purge_spares_the_unacknowledged_between_the_requeued(self, router, peer):
        hoard(peer)
        for tag in range(1, COUNT + 1, 2):
            peer.send(Basic.Reject(tag, True))
        assert peer.call(Queue.Purge(queue="q")).message_count == COUNT // 2
        peer.reopen()
        assert_all_return(router, peer, numbers=range(1, COUNT, 2))

    def test_a_timeout_returns_all(self, router, peer):
        with amqp091.connect(router.port) as hoarder:
            hoarder.consume(arguments={"x-consumer-timeout": 1})
            with pytest.raises(amqp091.Refusal, match="timed out"):
                while True:
                    hoarder.read()
        peer.await_depth(COUNT)

    def test_deleting_the_queue_leaves_nothing(self, router, peer):
        hoard(peer)
        peer.send(Basic.Nack(COUNT // 2, True, True))
        peer.call(Queue.Delete(queue="q"))
        peer.reopen()
        assert used_bytes(router) == 0


def test_delivery_counts_outlast_packing_and_a_restart(tmp_path):
    with parleymq.Router(SMALL, data=tmp_path) as router, amqp091.connect(router.port) as peer:
        peer.queue("q", {"x-queue-type": "quorum"})
        peer.fill(*BODIES)
        for count in (COUNT, COUNT, 1000):
            peer.call(Basic.Qos(prefetch_count=count))
            hoard(peer, count)
            peer.call(Basic.Recover(True))
    with parleymq.Router(SMALL, data=tmp_path) as router, amqp091.connect(router.port) as peer:
        counts = [event.headers["x-delivery-count"] for event in hoard(peer)]
        assert counts == [3] * 1000 + [2] * (COUNT - 1000)


@pytest.mark.usefixtures("filled")
class TestAmqp10:
    @pytest.fixture
    def receiver(self, router):
        connected = amqp10.Peer(router.port)
        yield connected
        connected.drop()

    def test_a_range_is_settled_by_the_router_once_it_is_applied(self, router, peer, receiver):
        first, *_ = receiver.drain(receiver.receiver("/queues/q", **SECOND), COUNT)
        receiver.settle(first, settled=False, last=COUNT - 2)
        answer = receiver.expect("disposition")
        assert (answer["first"], answer["last"], answer["settled"]) == (0, COUNT - 2, True)
        receiver.detach(0)
        assert_all_return(router, peer, numbers=[COUNT - 1])

    def test_a_link_that_detaches_leaves_the_other_its_deliveries(self, router, peer, receiver):
        handles = [receiver.receiver("/queues/q", name=name) for name in "ab"]
        for handle in handles * 3:
            receiver.drain(handle, COUNT // 6)
        receiver.detach(handles[1])
        numbers = [number for number in range(COUNT) if number // (COUNT // 6) % 2]
        assert peer.status().message_count == len(numbers)
        receiver.send(
            "disposition", role=True, first=0, last=COUNT, settled=True, state=amqp10.ACCEPTED
        )
        receiver.sync()
        assert_all_return(router, peer, numbers=numbers)

    def test_annotations_and_counts_go_to_disk_and_back(self, receiver):
        handle = receiver.receiver("/queues/q")
        first, *_ = receiver.drain(handle, COUNT)
        failed = make("modified", delivery_failed=True, message_annotations={"x-why": "cause"})
        receiver.settle(first, failed, last=COUNT - 1)
        again = receiver.drain(handle, COUNT)
        assert list(map(amqp10.body_of, again)) == BODIES
        assert all(b"cause" in transfer["payload"] for transfer in again)
        assert {read_sections(transfer["payload"])[HEADER][4] for transfer in again} == {1}

    @pytest.mark.parametrize("fail", [False, True])
    def test_a_transaction_retires_a_range(self, router, peer, receiver, fail):
        def ask(name, **fields):
            return receiver.publish(control, amqp10.section(VALUE, to_value(make(name, **fields))))

        control = receiver.sender(None, name="control", target=make("coordinator"))
        handle = receiver.receiver("/queues/q", **SECOND)
        first, *_ = receiver.drain(handle, COUNT)
        txn_id = ask("declare")["txn_id"]
        state = make("transactional-state", txn_id=txn_id, outcome=amqp10.ACCEPTED)
        receiver.settle(first, state, settled=False, last=COUNT - 2)
        request = to_value(make("discharge", txn_id=txn_id, fail=fail))
        receiver.transfer(control, amqp10.section(VALUE, request))
        answers = [receiver.expect("disposition") for _ in range(1 if fail else 2)]
        settled = [(each["first"], each["last"]) for each in answers if not each["role"]]
        assert settled == ([] if fail else [(0, COUNT - 2)])
        receiver.detach(handle)
        assert_all_return(router, peer, numbers=range(0 if fail else COUNT - 1, COUNT))

    def test_a_link_resumes_on_another_connection(self, router, peer, receiver):
        lasting = {"durable": 2, "expiry_policy": "never"}
        got = receiver.drain(receiver.receiver("/queues/q", 0, lasting, **SECOND), COUNT)
        unsettled = {transfer["delivery_tag"]: amqp10.ACCEPTED for transfer in got[::2]}
        resumed = amqp10.Peer(router.port)
        resumed.detach(resumed.receiver("/queues/q", 0, lasting, unsettled=unsettled, **SECOND))
        resumed.drop()
        assert_all_return(router, peer, redelivered=False, numbers=range(1, COUNT, 2))


@pytest.mark.usefixtures("filled")
@pytest.mark.parametrize("version", [min(VERSIONS), max(VERSIONS)])
@pytest.mark.parametrize("transacted", [False, True])
def test_a_native_session_gets_all_again_and_then_settles_it(router, peer, version, transacted):
    with parleymq.connect(router.url, version=version) as connection:
        session = connection.session(transacted=transacted)
        consumer = session.consumer("q")
        assert [consumer.receive(30).body for _ in BODIES] == BODIES
        session.rollback() if transacted else session.recover()
        again = [consumer.receive(30) for _ in BODIES]
        assert [(each.body, each.redelivered) for each in again] == [(b, True) for b in BODIES]
        session.commit() if transacted else [each.ack() for each in again]
    eventually(lambda: used_bytes(router) == 0)
    assert peer.status().message_count == 0
