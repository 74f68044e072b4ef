"""Real routers and HA groups stay within their memory, their time and their disks."""

import contextlib
import os
import shutil
import threading
import time

import pytest
from pika.spec import Basic, Queue, Tx

from parleymq.admin import Admin
from parleymq.swiftlets.store.disk import Disk
from parleymq.swiftlets.store.log import create_segment
from testbed import amqp091
from testbed.bystander import Bystander
from testbed.disks import small_disk
from testbed.ha_group import EtcdServer, Group
from testbed.processes import RouterProcess
from testbed.releases import released_command
from testbed.waiting import eventually
from tests.support.slow_disk import slow_router

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]

SCALE = float(os.environ.get("SOAK_STORE_SCALE", 1))
"""The bounds are promised for 2."""
MB = 10**6
FORMATS = pytest.mark.parametrize("format", [1, 2])
TO_DEAD = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}


def scaled(count):
    return int(count * SCALE)


def in_format(router, format):
    router.data.mkdir(parents=True, exist_ok=True)
    create_segment(Disk(router.data), 1, 0, format, "")
    return router


def connect(router):
    peer = amqp091.Peer(router.port).greet().log_in().open()
    peer.socket.settimeout(600)
    return contextlib.closing(peer.socket), peer


@contextlib.contextmanager
def watched(router, *standbys):
    """Yield a client, and check the bounds on memory and time afterwards."""
    closing, peer = connect(router)
    with Bystander(router) as bystander, closing:
        peer.queue("dead")
        yield peer
        seconds = bystander.worst()[1]
    peaks = [each.memory_bytes("VmHWM") // MB for each in (router, *standbys)]
    print(f"{peaks} MB, {seconds * 1000:.0f} ms, {written(router) // MB} MB written")
    assert max(peaks) < 400
    assert seconds < 0.1


@contextlib.contextmanager
def group_of(tmp_path, count):
    """Yield a group whose instances must keep their roles."""
    with EtcdServer(tmp_path / "etcd") as etcd, Group(tmp_path, etcd) as group:
        active = group.grow_to(count).active()
        eventually(lambda: store_of(active)["format"] == 2)
        changes = active.log().count("in sync:")
        yield group
        assert (group.active(), active.log().count("in sync:")) == (active, changes), active.log()


def store_of(router):
    with Admin(router.url) as admin:
        return admin.get("/store")


def written(router):
    return store_of(router)["written_bytes"]


def folder_bytes(router):
    with contextlib.suppress(FileNotFoundError):
        return sum(path.stat().st_size for path in router.data.iterdir())
    return folder_bytes(router)


def send(peer, size, count, key="q", **options):
    frames = peer.message_frames(bytes(size), key, delivery_mode=2, **options)
    for _ in range(count):
        peer.socket.sendall(frames)


def await_depth(peer, depth, queue):
    eventually(lambda: time.sleep(0.1) or peer.status(queue).message_count == depth, 900)


@FORMATS
def test_many_queues_dead_letter_one_very_large_message(tmp_path, format):
    queues = scaled(75)
    with in_format(RouterProcess(tmp_path), format) as router, watched(router) as peer:
        peer.exchange("all", "fanout")
        for number in range(queues):
            peer.bind(peer.queue(f"q{number}", TO_DEAD | {"x-max-length": 1}), "all")
        if format == 1:
            # Each of its dead letters is written whole, so only a few are kept.
            peer.call(Queue.Delete(queue="dead"))
            peer.queue("dead", {"x-max-length": 2})
        send(peer, 60 * 2**20, 1, exchange="all")
        send(peer, 10, 1, exchange="all")
        with Admin(router.url) as admin:
            eventually(
                lambda: time.sleep(0.2) or admin.get("/queues/dead")["published"] == queues, 900
            )
        assert format == 1 or written(router) < 61 * 2**20
    shutil.rmtree(router.data)


def reject_all(peer, count):
    peer.queue("q", TO_DEAD)
    send(peer, 100_000, count)
    peer.consume()
    for _ in range(count):
        peer.next()
    peer.send(Basic.Nack(0, multiple=True, requeue=False))
    await_depth(peer, count, "dead")


@FORMATS
def test_a_gigabyte_is_rejected_at_once(tmp_path, format):
    with in_format(RouterProcess(tmp_path), format) as router, watched(router) as peer:
        reject_all(peer, scaled(10_000))
    shutil.rmtree(router.data)


def test_much_is_rejected_at_once_under_ha(tmp_path):
    with group_of(tmp_path, 3) as group, watched(group.active(), *group.standbys()) as peer:
        reject_all(peer, scaled(4000))


def test_a_very_large_transaction_and_very_large_messages_under_ha(tmp_path):
    with group_of(tmp_path, 3) as group, watched(group.active(), *group.standbys()) as peer:
        peer.queue()
        send(peer, 60 * 2**20, scaled(3), "dead")
        peer.call(Tx.Select())
        send(peer, MB, 250)
        peer.call(Tx.Commit())
        assert peer.status().message_count == 250


@FORMATS
def test_a_backlog_that_expires_on_a_slow_disk_holds_up_no_confirm(tmp_path, format):
    count, worst = scaled(100_000), 0
    with in_format(slow_router(tmp_path), format) as router, watched(router) as peer:
        peer.queue("q", TO_DEAD)
        peer.queue("other")
        send(peer, 10_000, count)
        peer.confirm()
        send(peer, 10, 1, "other")
        peer.next(Basic.Ack)
        with Admin(router.url) as admin:
            admin.create("/policies/now", pattern="^q$", definition={"message-ttl": 1})
        while peer.status("dead").message_count < count:
            began = time.monotonic()
            send(peer, 10, 1, "other")
            peer.next(Basic.Ack)
            worst = max(worst, time.monotonic() - began)
    print(f"the slowest confirm took {worst * 1000:.0f} ms")
    assert worst < 1
    shutil.rmtree(router.data)


@FORMATS
@pytest.mark.parametrize("size", [1000, 100_000])
def test_a_backlog_expires_on_a_small_disk(tmp_path, format, size):
    count, router = scaled(80 * MB // (size + 100)), RouterProcess(tmp_path)
    with (
        small_disk(router.data, scaled(200 * MB)),
        in_format(router, format),
        watched(router) as peer,
    ):
        peer.queue("waiting")
        peer.queue("q", TO_DEAD)
        send(peer, size, count, "waiting")
        send(peer, size, count)
        await_depth(peer, count, "q")
        with Admin(router.url) as admin:
            admin.create("/policies/now", pattern="^q$", definition={"message-ttl": 1})
        eventually(lambda: peer.status("dead").message_count > count // 4, 300)
        peer.queue("waiting")
        assert (router.data / "ballast").exists()
        assert peer.call(Queue.Purge(queue="waiting")).message_count == count
        await_depth(peer, count, "dead")
        peer.call(Queue.Delete(queue="dead"))
        eventually(lambda: store_of(router)["used_bytes"] < 5 * MB)


@pytest.mark.parametrize("standby_is_released", [False, True])
def test_a_pair_is_held_to_its_fuller_disk(tmp_path, standby_is_released):
    with contextlib.ExitStack() as stack:
        group = stack.enter_context(Group(tmp_path, stack.enter_context(EtcdServer(tmp_path))))
        active, standby = group.add(), group.add()
        if standby_is_released:
            standby.command = released_command()
        for member, size in ((active, 200 * MB), (standby, 170 * MB)):
            stack.enter_context(small_disk(member.data, size))
            member.start()
            eventually(lambda: "is active" in active.log())
        group.wait_for_copies(2)
        changes = active.log().count("in sync:")
        (closing, publisher), (other, consumer) = connect(active), connect(active)
        with closing, other:
            publisher.queue()
            sending = threading.Thread(target=send, args=(publisher, 50_000, 8000), daemon=True)
            sending.start()
            eventually(lambda: store_of(active)["blocked"] == "low on disk space", 120)
            consumer.consume(no_ack=True)
            for _ in range(8000):
                consumer.next()
            sending.join()
        eventually(lambda: not store_of(active)["blocked"])
        eventually(lambda: max(map(folder_bytes, group.members)) < 50 * MB)
        assert active.log().count("in sync:") == changes
        assert store_of(active)["format"] == (1 if standby_is_released else 2)


def test_a_pair_recovers_after_another_program_has_filled_the_standbys_disk(tmp_path):
    with contextlib.ExitStack() as stack:
        group = stack.enter_context(Group(tmp_path, stack.enter_context(EtcdServer(tmp_path))))
        for member in (group.add(), group.add()):
            stack.enter_context(small_disk(member.data, 100 * MB))
        for member in group.members:
            member.start()
        group.wait_for_copies(2)
        active, (standby,) = group.active(), group.standbys()
        (closing, peer), (other, publisher) = connect(active), connect(active)
        with closing, other:
            peer.queue()
            send(peer, 50_000, 1000)
            peer.queue()
            # The active learns of it only with the standby's next report.
            standby.pause()
            with contextlib.suppress(OSError):
                (standby.data / "other").write_bytes(bytes(100 * MB))
            send(publisher, 50_000, 200)
            standby.resume()
            eventually(lambda: "cannot copy the log" in standby.log() + active.log())
            assert peer.call(Queue.Purge(queue="q")).message_count >= 1000
        eventually(lambda: not store_of(active)["blocked"], 120)
        group.wait_for_copies(2)


@FORMATS
def test_small_messages_between_large_ones_do_not_hold_their_space(tmp_path, format):
    count = scaled(40_000)
    with in_format(RouterProcess(tmp_path), format) as router, watched(router) as peer:
        peer.queue("waiting")
        peer.queue()
        small = peer.message_frames(bytes(100), "waiting", delivery_mode=2)
        frames = 3 * small + peer.message_frames(bytes(12_000), delivery_mode=2)
        for _ in range(count):
            peer.socket.sendall(frames)
        peer.consume(no_ack=True)
        for _ in range(count):
            peer.next()
        eventually(
            lambda: time.sleep(0.2) or folder_bytes(router) < 2 * 300 * count + 100 * MB, 300
        )
        assert peer.status("waiting").message_count == 3 * count
        assert written(router) < 1.3 * 12_300 * count


@pytest.mark.parametrize("size", [1000, 100_000])
def test_a_backlog_that_waits_is_not_copied(tmp_path, size):
    waiting, passing = scaled(64 * MB // size), scaled(200 * MB // size)
    with (
        RouterProcess(tmp_path, "--store-segment-bytes", 4 * 2**20) as router,
        watched(router) as peer,
    ):
        peer.queue("waiting")
        peer.queue()
        send(peer, size, waiting, "waiting")
        peer.consume(no_ack=False)
        batch = 100_000 // size
        for _ in range(passing // batch):
            send(peer, size, batch)
            tags = [peer.next().tag for _ in range(batch)]
            peer.send(Basic.Ack(tags[-1], multiple=True))
        eventually(lambda: folder_bytes(router) < 2 * size * waiting + 100 * MB)
        assert written(router) < 1.1 * size * (waiting + passing)
