"""Dead letters wait for the commit and disk budgets. None is lost, and no consumer waits."""

import pytest

from parleymq.stacks.model.ports.commands import Bind, DeclareExchange
from parleymq.swiftlets.kernel.write_budget import BACKGROUND_BYTES
from tests.support.core_rig import CoreRig

MIB = 2**20
TO_DEAD = {"dead_letter_exchange": "", "dead_letter_routing_key": "dead"}


def new_rig(format=2, **arguments):
    rig = CoreRig(format=format)
    rig.queue("dead")
    rig.queue(**TO_DEAD, **arguments)
    return rig


def fill_disk(rig, is_full=True):
    rig.disk.capacity = rig.disk.used() + rig.disk.ballast + 90 * MIB if is_full else 2**40
    rig.settle(200)
    assert rig.budgets.disk.exhausted == is_full


def take(rig, queue):
    inbox = rig.consume(queue)
    rig.settle()
    return inbox.take_all()


def reject(rig, deliveries):
    for number, delivery in enumerate(deliveries):
        rig.do(delivery.subscription.reject, delivery.message, f"fault {number // 2}")
    rig.settle()


@pytest.mark.parametrize("format", [1, 2])
@pytest.mark.parametrize("durable", [True, False])
@pytest.mark.parametrize("overflow", ["drop-head", "reject-publish-dlx"])
def test_many_queues_give_up_one_large_message(format, durable, overflow):
    rig, body = new_rig(format), bytes(range(256)) * 3 * 4096
    rig.do(rig.client.declare_exchange, DeclareExchange(name="all", type="fanout"))
    for number in range(10):
        queue = rig.queue(f"q{number}", **TO_DEAD, max_length=1, overflow=overflow)
        rig.do(rig.client.bind, Bind(source="all", destination=queue.name))
    for sent in (body, b"small") if overflow == "drop-head" else (b"small", body):
        rig.publish(sent, exchange="all", durable=durable)
        rig.settle()
    assert rig.store.committer.largest_commit_bytes < len(body) + BACKGROUND_BYTES
    assert format == 1 or rig.store.written_bytes < 1.1 * len(body)
    assert rig.budgets.memory.commits.used_bytes == 0
    if durable:
        rig.start()
    dead = take(rig, "dead")
    assert [delivery.body for delivery in dead] == [body] * 10
    assert len({delivery.properties["x-first-death-queue"] for delivery in dead}) == 10


def test_an_expiring_backlog_leaves_the_disk_free_for_a_confirm():
    rig, bodies = new_rig(message_ttl=1000), [b"%10000d" % number for number in range(1000)]
    for body in bodies:
        rig.publish(body)
    rig.settle()
    before = rig.store.written_bytes
    rig.run_loop_only(2000)
    waiting_bytes = rig.store.written_bytes - before + rig.store.committer.unwritten_bytes()
    assert 0 < waiting_bytes < 1.1 * BACKGROUND_BYTES
    rig.settle()
    assert [delivery.body for delivery in take(rig, "dead")] == bodies


def test_on_a_full_disk_expired_messages_stay_unless_a_consumer_must_pass_them():
    rig = new_rig()
    rig.publish(b"expired", ttl_ms=1000)
    rig.publish(b"fresh")
    fill_disk(rig)
    rig.settle(2000)
    assert rig.host.queue("q").ready == 2
    assert [delivery.body for delivery in take(rig, "q")] == [b"fresh"]
    assert rig.host.queue("dead").ready == 0
    fill_disk(rig, False)
    assert [delivery.body for delivery in take(rig, "dead")] == [b"expired"]


@pytest.mark.parametrize("format", [1, 2])
def test_a_disk_that_is_full_of_expired_messages_drains_to_their_consumer(format):
    rig, count = new_rig(format, message_ttl=60_000), 0
    rig.disk.capacity = 10 * MIB
    rig.restart()
    while not rig.budgets.disk.short:
        rig.publish(bytes(10_000))
        rig.settle()
        count += 1
    rig.settle(60_000)
    dead = rig.consume("dead")
    for _ in range(300):
        for delivery in dead.take_all():
            rig.do(delivery.subscription.ack, delivery.message)
            count -= 1
        rig.settle(200)
        assert not rig.store.out_of_space
    assert (count, rig.budgets.disk.short) == (0, False)


def test_a_transactions_rejections_are_in_its_commit():
    rig = new_rig()
    for _ in range(5):
        rig.publish(bytes(MIB))
    deliveries = take(rig, "q")

    def commit():
        for delivery in deliveries:
            delivery.message.uncommitted = True
            delivery.subscription.reject(delivery.message, "")

    rig.do(commit)
    assert rig.host.queue("dead").ready == 5


@pytest.mark.parametrize("format", [1, 2])
def test_rejected_messages_wait_in_their_order_and_keep_their_reasons(format):
    rig = new_rig(format)
    for number in range(6):
        rig.publish(b"%d" % number, durable=number % 3 > 0)
    deliveries = take(rig, "q")[::-1]
    fill_disk(rig)
    rig.do(deliveries[0].subscription.annotate, deliveries[0].message, {"x-note": "seen"})
    reject(rig, deliveries)
    assert (rig.host.queue("dead").ready, rig.host.queue("q").is_empty()) == (0, False)
    fill_disk(rig, False)
    dead = take(rig, "dead")
    assert [(each.body, each.properties["x-reject-reason"]) for each in dead] == [
        (b"%d" % (5 - number), f"fault {number // 2}") for number in range(6)
    ]
    assert dead[0].properties["x-note"] == "seen"
    rig.restart()
    assert rig.host.queue("q").is_empty()


@pytest.mark.parametrize("format", [1, 2])
@pytest.mark.parametrize("stop", [CoreRig.start, CoreRig.restart])
def test_dead_letters_still_wait_after_a_restart(stop, format):
    rig = new_rig(format)
    for number in range(6):
        rig.publish(b"%d" % number)
    deliveries = take(rig, "q")[:0:-1]
    fill_disk(rig)
    rig.do(deliveries[1].subscription.annotate, deliveries[1].message, {"x-note": "seen"})
    reject(rig, deliveries)
    for _ in range(2):
        stop(rig)
        rig.settle(200)
        assert rig.host.queue("q").ready == 1
    rig.disk.capacity = 2**40
    rig.settle(200)
    dead = take(rig, "dead")
    assert [(each.body, each.properties["x-reject-reason"]) for each in dead] == [
        (b"%d" % (5 - number), f"fault {number // 2}") for number in range(5)
    ]
    assert [each.properties.get("x-note") for each in dead] == [None, "seen", None, None, None]
    rig.restart()
    assert [delivery.body for delivery in take(rig, "q")] == [b"0"]
    assert (rig.host.queue("dead").ready, rig.store.all("waiting dead letters")) == (5, {})


@pytest.mark.parametrize("bindings", [0, 200])
@pytest.mark.parametrize("command", ["", "purge_queue", "delete_queue"])
@pytest.mark.parametrize("steps", [0, 3, 6, 1000])
def test_a_crash_amid_many_rejections_passes_each_on_once(steps, command, bindings):
    rig, bodies = new_rig(), [b"%1000000d" % number for number in range(8)]
    for key in range(bindings):
        rig.do(rig.client.bind, Bind(source="amq.direct", destination="q", key=str(key)))
    for body in [b"unsettled", *bodies]:
        rig.publish(body)
    deliveries, synced = take(rig, "q")[1:], []
    rig.do(lambda: [each.subscription.reject(each.message, "") for each in deliveries])
    if command:
        rig.do(getattr(rig.client, command), "q")
    rig.do(rig.store.after_sync, lambda: synced.append(True))
    while not synced:
        rig.clock.step()
    for _ in range(steps):
        rig.clock.step()
    rig.start()
    assert [delivery.body for delivery in take(rig, "dead")] == bodies
    rig.settle(200)
    left = {name: queue.ready for name, queue in rig.host.queues.items() if name != "dead"}
    assert left == ({} if command == "delete_queue" else {"q": 1})
    assert sum(index.ids().count for index in rig.store.queue_indexes.values()) == 8 + len(left)


@pytest.mark.parametrize("is_rejected", [False, True])
def test_a_queue_does_not_expire_with_dead_letters_that_wait_in_it(is_rejected):
    rig = new_rig(message_ttl=1000, expires=2000)
    rig.publish(b"retry")
    deliveries = take(rig, "q") if is_rejected else []
    fill_disk(rig)
    reject(rig, deliveries)
    for delivery in deliveries:
        rig.do(delivery.subscription.cancel)
    for _ in range(4):
        rig.settle(1000)
    fill_disk(rig, False)
    assert [delivery.body for delivery in take(rig, "dead")] == [b"retry"]
    rig.settle(200)
    assert "q" not in rig.host.queues


@pytest.mark.parametrize("command", ["purge_queue", "delete_queue"])
def test_on_a_full_disk_a_purge_or_deletion_frees_the_waiting_dead_letters(command):
    rig = new_rig()
    for _ in range(5):
        rig.publish(bytes(MIB))
    deliveries = take(rig, "q")
    fill_disk(rig)
    reject(rig, deliveries)
    rig.do(getattr(rig.client, command), "q")
    for _ in range(15):
        rig.settle(200)
    assert rig.disk.used() < MIB


def test_dead_letters_outlast_a_queue_that_is_deleted_while_they_wait_for_a_sync():
    rig, bodies = new_rig(), [b"%1000000d" % number for number in range(20)]
    for body in bodies:
        rig.publish(body)
    for delivery in take(rig, "q"):
        rig.do(delivery.subscription.reject, delivery.message, "")
    assert rig.host.queue("q").waiting_dead_letters
    rig.do(rig.client.delete_queue, "q")
    rig.restart()
    assert [delivery.body for delivery in take(rig, "dead")] == bodies


def test_the_annotations_of_waiting_dead_letters_count_in_the_memory_budget():
    rig = new_rig()
    rig.publish(b"")
    (delivery,) = take(rig, "q")
    fill_disk(rig)
    rig.do(delivery.subscription.annotate, delivery.message, {"x-why": "x" * 50_000})
    reject(rig, [delivery])
    assert rig.budgets.memory.deliveries.used_bytes > 50_000
    fill_disk(rig, False)
    assert rig.budgets.memory.deliveries.used_bytes == 0
