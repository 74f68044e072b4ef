"""A shovel that one message, or a full disk, holds up."""

import parleymq
from parleymq.admin import Admin
from testbed import amqp091
from testbed.waiting import eventually
from tests.support.shovels import depth, fill, until, until_drained

QUEUES = {"source_queue": "a", "destination_queue": "b"}


def test_a_lossless_shovel_goes_on_once_that_message_is_gone(router, other, admin):
    fill(other, "a", [bytes(200)], {"x-consumer-timeout": 500})
    fill(router, "b", [], {"x-max-length-bytes": 100})
    admin.create("/shovels/s", **QUEUES, source_url=other.amqp_url, lossless=True)
    until(admin, "s", lambda shovel: "has 200 bytes" in shovel["problem"])
    eventually(lambda: depth(other, "a") == 1)
    with amqp091.connect(other.port) as peer:
        assert peer.drain("a") == [bytes(200)]
    until_drained(admin, "s")
    fill(other, "a", [b"small"], {"x-consumer-timeout": 500})
    until(admin, "s", lambda shovel: shovel["moved"] == 1)


def test_a_shovel_says_that_it_waits_for_the_disk(tmp_path):
    full = {"store": {"data": str(tmp_path), "reserve_bytes": 2**60}}
    with parleymq.Router(full) as router, Admin(router.url) as admin:
        admin.create("/shovels/s", **QUEUES)
        until(admin, "s", lambda shovel: "low on disk space" in shovel["problem"])
