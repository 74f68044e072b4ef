"""The store's promises as clients see them, with faults put into a real disk."""

import errno
import resource
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import parleymq
from parleymq.swiftlets.kernel.kernel import StartError
from parleymq.swiftlets.store.disk import Disk
from testbed.processes import RouterProcess
from testbed.stacks import CLIENT_STACKS, VERSIONS
from testbed.waiting import eventually
from tests.support.raw_client import RawClient, persistent


@pytest.mark.parametrize("stack", CLIENT_STACKS, ids=VERSIONS)
def test_a_confirm_never_precedes_its_sync(router, stack, monkeypatch):
    syncing, may_end, sync = threading.Event(), threading.Event(), Disk.sync

    def held_sync(disk, file):
        if any(b"the body" in path.read_bytes() for path in disk.folder.glob("*.segment")):
            syncing.set()
            may_end.wait(30)
        sync(disk, file)

    monkeypatch.setattr(Disk, "sync", held_sync)
    with RawClient(router.port, stack) as client:
        client.log_in()
        client.ask("open_session", session=1)
        client.ask("open_producer", session=1, producer=1, destination="orders")
        client.send("send", [persistent(b"the body")], producer=1, sequence=1)
        assert syncing.wait(30)
        # An error waits for nothing, so an early confirm would come before it.
        client.send("open_producer", id=99, session=1, producer=2, destination="")
        client.expect("error")
        may_end.set()
        assert client.expect("confirm").fields["sequence"] == 1


def test_a_failed_sync_stops_the_router(monkeypatch):
    def fail(disk, file):
        raise OSError(errno.EIO, "Input/output error")

    router = parleymq.Router().start()
    with parleymq.connect(router.url, reconnect=False) as connection:
        producer = connection.session().producer("orders")
        monkeypatch.setattr(Disk, "sync", fail)
        with pytest.raises(parleymq.ConnectionLost, match="the store cannot sync"):
            producer.send("never confirmed")
    with pytest.raises(StartError, match=r"cannot sync in .*Input/output error"):
        router.stop()


@pytest.mark.parametrize("version", [VERSIONS[0], VERSIONS[-1]])
def test_a_nearly_full_disk_blocks_publishers_but_not_logins_or_consumers(
    router, version, monkeypatch, caplog
):
    with parleymq.connect(router.url, version=version) as connection, ThreadPoolExecutor() as pool:
        producer = connection.session().producer("orders")
        producer.send("before")
        with monkeypatch.context() as patches:
            patches.setattr(Disk, "space", lambda disk: (2**20, 2**40))
            eventually(lambda: "publishers are blocked: low on disk space" in caplog.text)
            sending = pool.submit(producer.send, "after")
            with parleymq.connect(router.url, version=version) as other:
                consumer = other.session().consumer("orders")
                consumer.receive(30).ack()
                assert consumer.receive(0.3) is None
            eventually(lambda: "the router blocks publishers: low on disk space" in caplog.text)
            assert not sending.done()
        sending.result(30)
        assert connection.session().consumer("orders").receive(30).body == "after"


def test_a_write_that_the_kernel_refuses_halfway_is_completed_later(router_process):
    router, body = router_process, bytes(range(256)) * 1000
    with parleymq.connect(router.url) as connection, ThreadPoolExecutor() as pool:
        producer = connection.session().producer("orders")
        limits = resource.prlimit(router.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(router.process.pid, resource.RLIMIT_FSIZE, (100_000, limits[1]))
        sending = pool.submit(producer.send, body)
        eventually(lambda: "publishers are blocked" in router.log())
        assert not sending.done()
        resource.prlimit(router.process.pid, resource.RLIMIT_FSIZE, limits)
        sending.result(30)
    with parleymq.connect(router.crash_and_restart().url) as connection:
        assert connection.session().consumer("orders").receive(30).body == body


def test_a_damaged_message_stops_its_queue_and_no_other(tmp_path):
    router = parleymq.Router(data=tmp_path, store_segment_bytes=4096)
    with router, parleymq.connect(router.url) as connection:
        connection.session().producer("damaged").send(b"x" * 20_000)
        connection.session().producer("sound").send("sound")
    segment = next(path for path in tmp_path.glob("*.segment") if b"xxxx" in path.read_bytes())
    segment.write_bytes(segment.read_bytes().replace(b"xxxx", b"xxyx", 1))
    with router, parleymq.connect(router.url) as connection:
        session = connection.session()
        with pytest.raises(parleymq.ParleyError, match=f"{segment.name} is damaged at offset"):
            session.consumer("damaged").receive(30)
        assert session.consumer("sound").receive(30).body == "sound"


def test_a_backlog_beyond_the_memory_budget_keeps_its_order(tmp_path):
    numbers = range(5000)
    with RouterProcess(tmp_path, "--queues-memory-bytes", 10_000) as router:
        with parleymq.connect(router.url) as connection:
            session = connection.session()
            mixed = (parleymq.Outgoing(n, persistent=n % 3 == 0) for n in numbers)
            session.producer("orders").send_many(mixed)
            consumer = session.consumer("orders")
            assert [consumer.receive(30).body for _ in numbers] == list(numbers)
        with parleymq.connect(router.crash_and_restart().url) as connection:
            consumer = connection.session().consumer("orders")
            assert [consumer.receive(30).body for _ in numbers[::3]] == list(numbers[::3])
