"""Transactions that are larger than the memory budget, on every protocol."""

# ruff: noqa: F811

import contextlib
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pika.spec import Basic, Queue, Tx

import parleymq
from parleymq.stacks.amqp10.performatives import make, to_value
from parleymq.stacks.model.formats.amqp10.sections import VALUE
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.kernel.kernel import StartError
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.testing.conformance.samples import encode
from testbed import amqp091, amqp10
from testbed.waiting import eventually
from tests.support.raw_client import RawClient, persistent
from tests.support.small_budget import BUDGET, has_disk, router, used, without_disk  # noqa: F401

MIB = 2**20


def bodies_of(seed):
    dice = random.Random(seed)
    return [dice.randbytes(dice.choice([0, 10, 3000, 70_000])) for _ in range(250)]


def commit_091(router, queue, bodies):
    with amqp091.connect(router.port) as peer:
        peer.call(Tx.Select())
        peer.fill(*bodies, key=queue, delivery_mode=2)
        peer.call(Tx.Commit())


def commit_10(router, queue, bodies):
    peer = amqp10.Peer(router.port)
    controller = peer.sender(None, name="controller", target=make("coordinator"))
    name = peer.publish(controller, amqp10.section(VALUE, to_value(make("declare"))))["txn_id"]
    handle, state = peer.sender(queue), make("transactional-state", txn_id=name)
    for body in bodies:
        peer.transfer(handle, amqp10.message(body, True), state=state, settled=True)
    discharge = amqp10.section(VALUE, to_value(make("discharge", txn_id=name)))
    assert peer.publish(controller, discharge) == amqp10.ACCEPTED
    peer.drop()


def commit_natively(router, queue, bodies):
    with parleymq.connect(router.url) as connection:
        session = connection.session(transacted=True)
        session.producer(queue).send_many(bodies)
        session.commit()


def test_several_at_once_are_committed_whole_and_in_order(has_disk, router):
    commits = {commit.__name__: commit for commit in (commit_091, commit_10, commit_natively)}
    with amqp091.connect(router.port) as peer, ThreadPoolExecutor(len(commits)) as pool:
        running = [
            pool.submit(commit, router, peer.queue(name), bodies_of(name))
            for name, commit in commits.items()
        ]
        for name, commit in zip(commits, running, strict=True):
            commit.result()
            assert peer.drain(name) == bodies_of(name)


def test_what_went_to_disk_keeps_its_properties_keys_and_returns(router):
    with amqp091.connect(router.port) as peer:
        peer.queue(), peer.queue("copy"), peer.queue("filler")
        peer.call(Tx.Select())
        peer.publish(b"first", priority=3, expiration="600000", headers={"BCC": ["copy"], "a": 1})
        peer.publish(b"lost", "nowhere", mandatory=True)
        peer.publish(b"dropped", "nowhere")
        peer.fill(*bodies_of(1), key="filler")
        eventually(lambda: used(router, "transactions") < 2 * MIB)
        assert peer.status().message_count == 0
        peer.call(Tx.Commit())
        assert [event.body for event in peer.events] == [b"lost"]
        for got in (peer.get(), peer.get("copy")):
            assert (got.body, got.headers, got.properties.priority) == (b"first", {"a": 1}, 3)


def test_a_queue_that_is_too_small_refuses_all_of_it(router):
    with amqp091.connect(router.port) as peer:
        peer.fill(b"input", key=peer.queue("in"))
        peer.queue(arguments={"x-max-length": 249, "x-overflow": "reject-publish"})
        peer.call(Tx.Select())
        peer.send(Basic.Ack(peer.take("in", no_ack=False).tag))
        peer.fill(*bodies_of(1))
        with pytest.raises(amqp091.Refusal, match="is full"):
            peer.call(Tx.Commit())
        assert (peer.take("in").body, peer.status().message_count) == (b"input", 0)


def test_a_rollback_leaves_the_channel_ready_for_the_next(router):
    with amqp091.connect(router.port) as peer:
        peer.queue()
        peer.call(Tx.Select())
        for seed, end in enumerate([Tx.Rollback(), Tx.Commit(), Tx.Commit()]):
            peer.fill(*bodies_of(seed))
            peer.call(end)
        assert peer.drain() == bodies_of(1) + bodies_of(2)


def test_a_commit_outlasts_its_connection_and_the_client_that_is_back_learns_of_it(router):
    count = 10_000
    with RawClient(router.port) as old, RawClient(router.port) as new:
        old.log_in(client_id="c", epoch=1)
        old.ask("open_session", session=1, transacted=True)
        old.ask("open_producer", session=1, producer=1, destination="q")
        fields = {"producer": 1, "sequence": 0}
        old.write(encode(old.codec, "send", fields, [persistent(b"x")] * 1000, 0) * (count // 1000))
        old.send("commit", id=77, session=1)
        with amqp091.connect(router.port) as peer:
            commits = router.kernel.get(BrokerSwiftlet).transactions.commits
            eventually(lambda: commits.is_busy() or peer.status().message_count)
            assert new.log_in(client_id="c", epoch=2, previous_epoch=1).fields["committed"] == [77]
            assert peer.status().message_count == count


@without_disk
def test_without_disk_one_that_stands_still_gives_way(has_disk, router):
    with contextlib.ExitStack() as stack:
        idle = stack.enter_context(amqp091.connect(router.port))
        idle.queue()
        idle.call(Tx.Select())
        idle.fill(*bodies_of(1))
        idle.sync()
        commit_091(router, "q", bodies_of(2))
        with pytest.raises(amqp091.Refusal, match="stood still while memory and disk were short"):
            idle.call(Tx.Commit())
        assert idle.drain() == bodies_of(2)


@pytest.mark.parametrize("mishap", ["the router stops", "its scratch files are lost"])
def test_a_commit_that_cannot_be_finished_leaves_nothing_of_itself(tmp_path, mishap):
    settings, count = BUDGET | {"store": {"data": str(tmp_path)}}, 400
    halts = pytest.raises(StartError, match="a transaction cannot be read back")
    with (
        contextlib.nullcontext() if mishap == "the router stops" else halts,
        parleymq.Router(settings) as router,
        amqp091.connect(router.port) as peer,
    ):
        kernel, began = router.kernel, threading.Event()
        peer.call(Queue.Declare(queue="q", durable=True))
        queue = kernel.get(QueuesSwiftlet).host("/").queue("q")

        def interrupt():
            if not queue.ready:
                kernel.turn.call_later(0, interrupt)
                return
            if mishap == "the router stops":
                # The store goes on for a while after a stop has closed the scratch files.
                kernel.get(BrokerSwiftlet).transactions.scratch.close()
                kernel.turn.call_later(500, kernel.stopping.set)
            else:
                shutil.rmtree(tmp_path / "scratch")
            began.set()

        peer.call(Tx.Select())
        peer.fill(*[bytes(100_000)] * count, delivery_mode=2)
        peer.sync()
        router.call(lambda _: interrupt())
        peer.send(Tx.Commit())
        assert began.wait(60)
        with pytest.raises((amqp091.Refusal, OSError, EOFError)):
            peer.reply()
    with parleymq.Router(settings) as router, amqp091.connect(router.port) as peer:
        assert peer.status().message_count == 0


@without_disk
def test_without_disk_one_that_passes_the_budget_can_still_get_large_messages(has_disk, tmp_path):
    settings = BUDGET | {"store": {"data": str(tmp_path)}, "net": {"max_message_bytes": 5 * MIB}}
    with parleymq.Router(settings) as router, amqp091.connect(router.port) as peer:
        commit_091(router, peer.queue(), [bytes(4 * MIB)] * 5)
        assert peer.status().message_count == 5


@pytest.mark.parametrize("requeues", [False, True])
def test_a_commit_of_many_rejections_is_answered_once_all_are_applied(router, requeues):
    with amqp091.connect(router.port) as peer:
        peer.queue()
        peer.fill(*[b"m"] * 600, delivery_mode=2)
        peer.call(Tx.Select())
        for _ in range(600):
            assert peer.get(no_ack=False) is not None
        peer.send(Basic.Nack(delivery_tag=0, multiple=True, requeue=requeues))
        peer.call(Tx.Commit())
        queue = router.kernel.get(QueuesSwiftlet).host("/").queue("q")
        assert (queue.ready, queue.unsettled) == (600 * requeues, 0)
