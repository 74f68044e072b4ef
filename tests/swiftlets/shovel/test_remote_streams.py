"""A shovel resumes in a stream of another broker."""

import pytest

from parleymq.admin import Admin
from testbed.processes import RouterProcess
from testbed.proxy import Proxy
from testbed.waiting import eventually
from tests.support.shovels import bodies, fill, numbered, take, until

QUEUES = {"source_queue": "a", "destination_queue": "b", "retry_ms": 100}
STREAM = {"x-queue-type": "stream"}
FROM_FIRST = {"consumer_arguments": {"x-stream-offset": "first"}}


@pytest.fixture(params=["amqp091", "amqp10"])
def ends(request):
    return QUEUES | {"source_protocol": request.param}


def until_moved(admin, count):
    until(admin, "s", lambda shovel: shovel["moved"] >= count)


def test_a_break_and_a_pause_lose_and_repeat_nothing(router, other, admin, ends):
    fill(other, "a", [], STREAM)
    with Proxy(other.port) as proxy, Admin(other.url) as source:
        admin.create("/shovels/s", **ends, source_url=proxy.amqp_url)
        eventually(lambda: source.get("/streams/a")["consumers"])
        fill(other, "a", [b"0", b"1"], STREAM)
        until_moved(admin, 2)
        proxy.stall()
        fill(other, "a", [b"2"], STREAM)
        proxy.cut()
        proxy.resume()
        until_moved(admin, 3)
        admin.set("/shovels/s", paused=True)
        fill(other, "a", [b"3"], STREAM)
        admin.set("/shovels/s", paused=False)
        until_moved(admin, 1)
    assert bodies(take(router, "b")) == numbered(4)


def test_a_restart_keeps_the_position_and_a_deletion_forgets_it(tmp_path, other):
    fill(other, "a", numbered(3), STREAM)
    shovel = {**QUEUES, **FROM_FIRST, "source_url": other.amqp_url}
    with RouterProcess(tmp_path) as router:
        with Admin(router.url) as admin:
            admin.create("/shovels/s", **shovel)
            until_moved(admin, 3)
            admin.create("/queues/synced")
        router.crash_and_restart()
        fill(other, "a", [b"3"], STREAM)
        with Admin(router.url) as admin:
            until_moved(admin, 1)
            assert bodies(take(router, "b")) == numbered(4)
            admin.delete("/shovels/s")
            admin.create("/shovels/s", **shovel)
            assert bodies(take(router, "b", 4)) == numbered(4)


def test_a_stream_that_is_made_again_is_read_from_its_start(router, other, admin, ends):
    fill(other, "a", numbered(3), STREAM)
    admin.create("/shovels/s", **ends, **FROM_FIRST, source_url=other.amqp_url)
    until_moved(admin, 3)
    with Admin(other.url) as source:
        source.delete("/streams/a")
    until(admin, "s", lambda shovel: shovel["problem"])
    fill(other, "a", [b"new"], STREAM)
    assert bodies(take(router, "b", 4)) == [*numbered(3), b"new"]


def test_a_queue_of_messages_from_a_stream_is_no_stream(router, other, admin, ends):
    fill(other, "a", [b"0"], headers={"x-stream-offset": 7})
    with Proxy(other.port) as proxy:
        admin.create("/shovels/s", **ends, source_url=proxy.amqp_url)
        until_moved(admin, 1)
        proxy.cut()
        fill(other, "a", [b"1"], headers={"x-stream-offset": 3})
        eventually(lambda: b"1" in bodies(take(router, "b")))


@pytest.mark.parametrize("is_stream", [True, False])
def test_a_lossless_shovel_that_waits_for_room_skips_and_repeats_nothing(
    router, other, admin, ends, is_stream
):
    """The other queue has messages that have been in a stream."""
    kind, headers = (STREAM, None) if is_stream else (None, {"x-stream-offset": 7})
    fill(other, "a", [], kind)
    admin.create("/queues/b", max_length=3)
    admin.create("/shovels/s", **ends, source_url=other.amqp_url, lossless=True)
    with Admin(other.url) as source:
        eventually(lambda: source.get("/queues/a")["consumers"])
    fill(other, "a", numbered(8), kind, headers=headers)
    until_moved(admin, 3)
    taken = take(router, "b", 3)
    until_moved(admin, 6)
    admin.set("/shovels/s", paused=True)
    admin.set("/shovels/s", paused=False)
    taken += take(router, "b", 3) + take(router, "b", 2)
    assert bodies(taken) == numbered(8)
