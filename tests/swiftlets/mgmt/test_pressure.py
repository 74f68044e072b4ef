import resource
import shutil
import signal
import time

import pika
import pytest

import parleymq
from parleymq.admin import Admin, UnsavedWarning
from testbed.managing import names
from testbed.waiting import eventually


def test_listing_and_purging_answer_while_publishers_are_blocked(tmp_path):
    with parleymq.Router(data=tmp_path) as router, parleymq.connect(router.url) as connection:
        connection.session().producer("q").send_many(["x"] * 10)
    everything = shutil.disk_usage(tmp_path).total
    with (
        parleymq.Router(data=tmp_path, store_reserve_bytes=everything) as router,
        Admin(router.url) as admin,
    ):
        assert admin.get("/store")["blocked"] == "low on disk space"
        publisher = pika.BlockingConnection(pika.URLParameters(router.amqp_url))
        publisher.channel().basic_publish("", "q", b"held up")
        admin.create("/queues/other")
        with pytest.raises(parleymq.QueueFull, match="after 0 messages: the disk is nearly full"):
            admin.move("q", "other")
        assert [row["ready"] for row in admin.list("/queues")] == [0, 10]
        assert admin.purge("q") == 10


def test_they_answer_when_not_one_more_byte_can_be_written(router_process):
    def allow(size):
        resource.prlimit(router_process.process.pid, resource.RLIMIT_FSIZE, (size, -1))

    with parleymq.connect(router_process.url) as connection:
        connection.session().producer("q").send_many([bytes(10_000)] * 10)
    allow(50_000)
    with Admin(router_process.url) as admin:
        assert admin.list("/queues")[0]["ready"] == 10
        with pytest.warns(UnsavedWarning, match="saved once there is room"):
            assert admin.purge("q") == 10
        allow(-1)
        eventually(lambda: not admin.get("/store")["blocked"])
        admin.create("/queues/after")
    with Admin(router_process.crash_and_restart().url) as admin:
        assert [row["ready"] for row in admin.list("/queues")] == [0, 0]


def test_a_request_that_timed_out_is_not_carried_out_later(router_process):
    with Admin(router_process.url) as patient, Admin(router_process.url, timeout=1) as hasty:
        describe = hasty.describe

        def describe_then_freeze(path):
            declared = describe(path)
            router_process.process.send_signal(signal.SIGSTOP)
            return declared

        hasty.describe = describe_then_freeze
        with pytest.raises(TimeoutError, match="did not answer within 1 s"):
            hasty.create("/queues/late")
        time.sleep(0.05)
        router_process.process.send_signal(signal.SIGCONT)
        eventually(lambda: len(patient.list("/connections")) == 1)
        assert names(patient.list("/queues")) == []


def test_a_tool_carries_on_after_its_router_restarts(router_process):
    with Admin(router_process.url) as admin:
        admin.create("/queues/before")
        router_process.crash_and_restart()
        admin.create("/queues/after")
        assert names(admin.list("/queues")) == ["after", "before"]
