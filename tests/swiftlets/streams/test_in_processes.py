"""A stream in real routers, through kills, failovers, and a backup."""

import random

import pytest

import parleymq
from parleymq.admin import Admin
from testbed import processes, stream
from testbed.ha_group import EtcdServer, Group
from testbed.processes import RouterProcess

SMALL_SEGMENTS = {"PARLEYMQ_STORE_SEGMENT_BYTES": "200000"}
BATCH = 20


def message(number):
    return b"%500d" % number


class NamedPublisher:
    """It sends again all that was not confirmed. A message's number is its offset."""

    def __init__(self):
        self.confirmed, self.seen = 0, {}

    def publish_until(self, router, batches, interruption):
        """Interrupt the router while as many batches again are on their way."""
        with stream.connect(router.port) as peer:
            peer.call("create", stream="s")
            peer.ok("declare_publisher", stream="s", reference="w")
            stored = peer.ok("query_publisher_sequence", stream="s", reference="w")["sequence"]
            assert stored >= max(self.confirmed, len(self.seen))
            peer.ok("subscribe", stream="s", start=stream.FIRST, credit=10_000)
            for first in range(self.confirmed, self.confirmed + 2 * batches * BATCH, BATCH):
                entries = [stream.entry(message(first + at)) for at in range(BATCH)]
                peer.socket.sendall(stream.publish_frame(0, entries, first + 1))
                if first < self.confirmed + batches * BATCH:
                    last = peer.confirmed(BATCH)[-1]
            interruption()
            self.confirmed = last
            for chunk in peer.heard["deliver"]:
                self.seen |= stream.messages_in(chunk)

    def check(self, port):
        with stream.connect(port) as peer:
            count = peer.ok("query_publisher_sequence", stream="s", reference="w")["sequence"]
            peer.ok("subscribe", stream="s", start=stream.FIRST, credit=10)
            kept = peer.receive(count)
        assert kept == {number: message(number) for number in range(count)}
        assert count >= self.confirmed
        assert self.seen and self.seen.items() <= kept.items()


def test_kills_lose_and_repeat_nothing(tmp_path):
    publisher, chance = NamedPublisher(), random.Random(0)
    with RouterProcess(tmp_path, env=SMALL_SEGMENTS) as router:
        for _ in range(3):
            publisher.publish_until(router, chance.randrange(10, 60), router.crash_and_restart)
        publisher.check(router.port)
        router.stop()
        assert processes.parleymq("store", "check", router.data).returncode == 0


def test_a_backup_holds_a_stream_with_its_sequences(tmp_path):
    publisher, file = NamedPublisher(), tmp_path / "backup.tar"
    with parleymq.Router(store_segment_bytes=200_000) as router, Admin(router.url) as admin:
        publisher.publish_until(router, 100, lambda: admin.backup(file))
    assert processes.parleymq("restore", file, "--data", tmp_path / "data").returncode == 0
    with parleymq.Router(data=tmp_path / "data") as restored:
        publisher.check(restored.port)


@pytest.mark.long
def test_failovers_lose_and_repeat_nothing(tmp_path):
    publisher, chance = NamedPublisher(), random.Random(0)
    with EtcdServer(tmp_path / "etcd") as etcd, Group(tmp_path / "group", etcd) as group:
        for _ in range(3):
            group.add().env |= SMALL_SEGMENTS
        for member in group.members:
            member.start()
        group.wait_for_copies(3)
        with Admin(group.active().url) as admin:
            admin.run("/store", "raise_format")
        for _ in range(3):
            active = group.active()
            publisher.publish_until(active, chance.randrange(10, 60), active.kill)
            active.start()
            group.wait_for_copies(3)
        publisher.check(group.active().port)
        assert not any("Traceback" in member.log() for member in group.members)
