"""Very large messages are read from the disk by a thread, whatever needs them."""

import pytest

from parleymq.stacks.model.message import address_of
from parleymq.stacks.model.ports.commands import Consume
from parleymq.swiftlets.store.prefetcher import PREFETCH_BYTES
from tests.support.core_rig import CoreRig, Inbox

BODIES = [body for n in range(3) for body in (bytes([n]), bytes([n]) * PREFETCH_BYTES)]
TO_DEAD = {"dead_letter_exchange": "", "dead_letter_routing_key": "dead"}


class WatchedRig(CoreRig):
    """It counts the large reads of the loop and of the threads."""

    def start(self):
        super().start()
        self.large_reads = {"loop": 0, "thread": 0}
        self._reader, read, offload = "loop", type(self.disk).read, self.clock.offload

        def counted(name, offset, size):
            self.large_reads[self._reader] += size >= PREFETCH_BYTES
            return read(self.disk, name, offset, size)

        def on_thread(job):
            self._reader = "thread"
            try:
                return job()
            finally:
                self._reader = "loop"

        self.disk.read = counted
        self.clock.offload = lambda name, job, done: offload(name, lambda: on_thread(job), done)

    def fill(self, name="q", **options):
        for body in BODIES:
            self.publish(body, name, **options)
        self.settle()

    def run(self, passing_ms=100):
        for _ in range(passing_ms):
            self.clock.advance(1)
            for _ in range(100):
                self.clock.step()


@pytest.fixture(params=[1, 2])
def rig(request):
    rig = WatchedRig(format=request.param, memory_bytes=2**20)
    rig.queue("dead")
    yield rig
    assert rig.large_reads["thread"] and not rig.large_reads["loop"]


def received(rig, name, **options):
    bodies = []
    rig.consume(name, on_seen=lambda delivery: bodies.append(delivery.body), **options)
    rig.run()
    return bodies


@pytest.mark.parametrize("options", [{}, {"browse": True}])
def test_a_consumer_or_a_browser_gets_them_in_order(rig, options):
    rig.queue()
    rig.fill()
    assert received(rig, "q", **options) == BODIES


def test_queues_take_turns_and_read_each_message_once(rig):
    names = ["a", "b", "c"]
    for name in names:
        rig.queue(name)
        rig.fill(name)
    inboxes = [rig.consume(name) for name in names]
    rig.run()
    assert [inbox.bodies() for inbox in inboxes] == 3 * [BODIES]
    assert rig.large_reads["thread"] == 9


def test_queues_that_come_back_late_do_not_displace_each_other_for_ever(rig):
    queues = [rig.queue(name) for name in "abcdefgh"]
    for queue in queues:
        rig.publish(BODIES[1], queue.name, delay_ms=50)
        rig.settle()
    for _ in range(1000):
        # Each round of a busy loop takes this long.
        rig.clock.advance(5)
        rig.clock.step(only="read")
        rig.clock.step()
    assert [queue.ready for queue in queues] == 8 * [1]


def test_small_messages_before_a_large_one_are_read_together(rig):
    bodies = [*(bytes([n]) for n in range(20)), BODIES[1]]

    def publish(name):
        for body in [BODIES[1], *bodies]:
            rig.client.target("").publish(rig.message(body, address_of("", name)))

    for name in "ab":
        rig.queue(name)
        rig.do(publish, name)
        rig.settle()
    seen = {rig.consume(name, prefetch=1): [] for name in "ab"}
    for _ in range(30):
        rig.run(25)
        for inbox in seen:
            for delivery in inbox.take_all():
                seen[inbox].append(delivery.body)
                rig.do(delivery.subscription.ack, delivery.message)
    assert list(seen.values()) == 2 * [[BODIES[1], *bodies]]
    assert rig.large_reads["thread"] <= 6


def test_one_that_waits_for_its_group_holds_up_no_other_group(rig):
    rig.queue(message_groups=True)
    for body, group in [(b"first", "a"), (BODIES[1], "a"), (b"other", "b")]:
        rig.publish(body, **{"x-group-id": group})
        rig.settle()
    inbox = rig.consume()
    rig.run()
    assert inbox.bodies() == [b"first", b"other"]
    assert rig.large_reads["thread"] <= 2
    rig.do(inbox.subscription.ack, inbox.seen[0].message)
    rig.run()
    assert inbox.bodies()[2:] == [BODIES[1]]


def test_a_get_waits_for_the_thread(rig):
    rig.queue()
    rig.fill()
    inbox = Inbox(rig.turn)
    subscription = rig.do(rig.client.visit, "q", inbox, Consume())
    for _ in BODIES:
        while not rig.do(subscription.drop_expired):
            rig.run(1)
        assert rig.do(subscription.pull)
    assert inbox.bodies() == BODIES


def test_a_message_that_nobody_takes_holds_up_no_other_queue(rig):
    for name in "ab":
        rig.queue(name)
        rig.fill(name)
    subscription = rig.do(rig.client.visit, "a", Inbox(rig.turn), Consume())
    while rig.do(subscription.drop_expired):
        rig.do(subscription.pull)
    assert received(rig, "b") == BODIES


def test_expired_ones_are_dead_lettered_in_order(rig):
    rig.queue(message_ttl=50, **TO_DEAD)
    rig.fill()
    rig.run(200)
    assert received(rig, "dead") == BODIES


def test_rejected_ones_are_dead_lettered_in_order(rig):
    rig.queue(**TO_DEAD)
    rig.fill()
    inbox = rig.consume()
    rig.run()
    for delivery in inbox.take_all():
        rig.do(delivery.subscription.reject, delivery.message, "")
    rig.run()
    assert received(rig, "dead") == BODIES
    rig.restart()
    assert (rig.host.queue("q").ready, received(rig, "dead")) == (0, BODIES)


def test_delayed_ones_are_found_and_released_after_a_restart(rig):
    rig.queue()
    rig.fill(delay_ms=50)
    rig.restart()
    rig.run(200)
    assert received(rig, "q") == BODIES


def test_their_sizes_are_counted_after_a_restart(rig):
    rig.queue()
    rig.fill()
    rig.restart()
    rig.run(200)
    assert rig.host.queue("q").ready_bytes == sum(map(len, BODIES))


def test_the_age_of_the_first_is_told_without_its_body(rig):
    queue = rig.queue(**TO_DEAD)
    rig.publish(BODIES[1])
    rig.run(30)
    assert queue.oldest_ms() == 30
    inbox = rig.consume()
    rig.run()
    rig.do(inbox.subscription.reject, inbox.seen[0].message, "")
    rig.run(200)
    assert 100 < rig.host.queue("dead").oldest_ms() <= 200


def test_damage_in_one_stops_its_queue():
    rig = WatchedRig(memory_bytes=2**20)
    queue = rig.queue()
    rig.fill()
    read = rig.disk.read
    rig.disk.read = lambda *place: read(*place).replace(BODIES[3], BODIES[1])
    inbox = rig.consume()
    inbox.ended = lambda error: None
    rig.run()
    assert inbox.bodies() == BODIES[:2] and "checksum" in queue.damage
