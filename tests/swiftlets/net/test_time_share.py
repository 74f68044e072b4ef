"""A connection with costly input yields to the others, and still has all of it handled in order."""

import socket
import time

import pytest
from pika.spec import Basic, Queue

import parleymq
from parleymq.stacks.kit.identity import BUILD
from parleymq.stacks.model.ports.wire import Endpoint
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from testbed import amqp091, amqp10
from testbed.amqp091 import method_frame
from testbed.waiting import eventually
from tests.support.raw_client import RawClient
from tests.swiftlets.net.test_pacing import Rig

COSTLY_SECONDS = 0.011


class Costly(Endpoint):
    """Each byte is a frame, which takes longer than any slice."""

    def __init__(self, wire, handled):
        super().__init__(wire)
        self._handled = handled

    def parse(self, data, position):
        while position < len(data) and not self.suspended:
            self._handled.append(data[position : position + 1])
            position += 1
            time.sleep(COSTLY_SECONDS)
            self.wire.check_time()
        return position


@pytest.fixture
def rig():
    return Rig()


def costly(rig, handled):
    connection, transport = rig.connect()
    connection.attach(Costly(connection, handled))
    return connection, transport


def watch(router, read, last):
    """Return a set that gets the value in each round of the router's loop, up to the last one."""
    seen = set()

    def look():
        seen.add(read())
        if last not in seen:
            router.kernel.turn.call_later(0, look)

    router.call(lambda _: look())
    return seen


def test_connections_take_turns_and_are_not_read_meanwhile(rig):
    handled = []
    (first, transport), (second, _) = costly(rig, handled), costly(rig, handled)
    first.received(b"abcde")
    second.received(b"VWXYZ")
    assert (handled, transport.reading) == ([b"a", b"V"], False)
    for _ in range(20):
        rig.round()
    assert b"".join(sorted(handled, key=bytes.isupper)) == b"abcdeVWXYZ"
    assert handled.index(b"X") < handled.index(b"e")
    assert transport.reading


def test_what_a_peer_sent_before_it_left_is_handled(rig):
    handled = []
    connection, _ = costly(rig, handled)
    connection.received(b"abc")
    connection.disconnected()
    for _ in range(20):
        rig.round()
    assert (b"".join(handled), connection.closed) == (b"abc", True)


def test_deferred_work_comes_before_the_next_frame(rig):
    handled = []
    connection, _ = costly(rig, handled)
    connection.received(b"ab")
    rig.turn.call(connection.defer, lambda: handled.append(b"-"))
    for _ in range(20):
        rig.round()
    assert b"".join(handled) == b"a-b"


@pytest.mark.parametrize("is_native", [False, True])
def test_other_turns_see_a_wide_fan_out_in_progress(router, is_native):
    count = 3000 if BUILD == "compiled" else 500
    bodies = [b"%d" % number for number in range(count)]
    with amqp091.connect(router.port) as peer, parleymq.connect(router.url) as connection:
        for name in map(str, range(400)):
            peer.send(Queue.Declare(queue=name, nowait=True))
            peer.send(Queue.Bind(queue=name, exchange="amq.topic", routing_key="t", nowait=True))
        peer.sync()
        queue = router.kernel.get(QueuesSwiftlet).host("/").queue("0")
        depths = watch(router, lambda: queue.ready, count)
        with amqp091.connect(router.port) as sender:
            frames = b"".join(sender.message_frames(body, "t", "amq.topic") for body in bodies)
            producer = connection.session().producer("topic:t")
            if is_native:
                producer.send_many(bodies)
            else:
                sender.socket.sendall(frames)
            eventually(lambda: count in depths)
        assert len(depths) > 4
        assert peer.drain("399") == bodies


def test_one_with_little_left_does_not_queue_behind_those_with_much(rig):
    handled = []
    for _ in range(10):
        costly(rig, handled)[0].received(b"x" * 5000)
    costly(rig, handled)[0].received(b"ab")
    while b"b" not in handled:
        rig.clock.step()
    assert len(handled) < 15


def test_frames_that_each_pause_briefly_yield_too(rig):
    class Pausing(Costly):
        def parse(self, data, position):
            self._handled.append(data[position])
            time.sleep(COSTLY_SECONDS / 100)
            self.wire.pause()
            self.wire.resume()
            return position + 1

    handled, (connection, _) = [], rig.connect()
    connection.attach(Pausing(connection, handled))
    connection.received(bytes(500))
    assert len(handled) < 200
    for _ in range(2000):
        rig.round()
    assert len(handled) == 500


@pytest.mark.parametrize("ending", ["channel.close", "connection.close", "a lost socket"])
def test_thousands_of_consumers_end_in_steps_and_give_back_what_they_held(router, ending):
    with amqp091.connect(router.port) as peer, amqp091.connect(router.port) as leaker:
        peer.publish(b"held", peer.queue())
        leaker.socket.sendall(
            b"".join(method_frame(Basic.Consume(queue="q", nowait=True)) for _ in range(5000))
        )
        leaker.sync()
        assert leaker.next().body == b"held"
        endings = {"channel.close": leaker.reopen, "connection.close": leaker.close}
        endings.get(ending, leaker.drop)()
        assert peer.take().body == b"held"
        assert peer.status().consumer_count == 0


@pytest.mark.parametrize("ending", ["end", "close", None])
def test_hundreds_of_links_end_in_steps_and_give_back_what_they_held(router, ending):
    with amqp091.connect(router.port) as peer:
        peer.publish(b"held", peer.queue())
        leaker = amqp10.Peer(router.port)
        handles = [leaker.receiver("q", name=str(number)) for number in range(600)]
        leaker.flow(handles[-1], 1)
        leaker.expect("transfer")
        if ending is not None:
            leaker.send(ending)
            leaker.expect(ending)
        leaker.drop()
        assert peer.take().body == b"held"
        assert peer.status().consumer_count == 0


def test_a_brief_pause_loses_nothing_of_a_peer_that_has_left(rig):
    class Pausing(Endpoint):
        def parse(self, data, position):
            handled.append(data[position : position + 1])
            if len(handled) == 1:
                self.wire.yield_time()
            else:
                self.wire.pause()
                self.wire.resume()
            return position + 1

    handled, (connection, _) = [], rig.connect()
    connection.attach(Pausing(connection))
    connection.received(b"abcde")
    connection.disconnected()
    for _ in range(20):
        rig.round()
    assert (b"".join(handled), connection.closed) == (b"abcde", True)


@pytest.mark.parametrize("ending", ["close_session", "the window's end", "a return without them"])
def test_hundreds_of_native_subscriptions_end_over_several_turns(ending):
    count, window_ms = 600, 1 if ending == "the window's end" else 60_000
    settings = {"jms": {"reconnect_window_ms": window_ms}}
    with parleymq.Router(settings) as router, RawClient(router.port) as old:
        old.log_in(client_id="c", epoch=1)
        old.ask("open_session", session=1)
        for number in range(count):
            old.ask("open_consumer", session=1, consumer=number, destination="topic:t")
        clients = router.call(lambda kernel: list(kernel.get(BrokerSwiftlet).clients))
        (subscriptions,) = [each.subscriptions.open for each in clients if each.subscriptions.open]
        for subscription in list(subscriptions)[::100]:
            subscription.when_cancelled(lambda: time.sleep(COSTLY_SECONDS))
        seen = watch(router, lambda: len(subscriptions), 0)
        with RawClient(router.port) as new:
            if ending == "close_session":
                old.ask("close_session", session=1)
            elif ending == "the window's end":
                old.socket.shutdown(socket.SHUT_RDWR)
            else:
                new.log_in(client_id="c", epoch=2, previous_epoch=1)
                new.send("reopened")
            eventually(lambda: 0 in seen)
        assert seen - {0, count}
        queues = router.kernel.get(QueuesSwiftlet).host("/").queues
        eventually(lambda: len(queues) < 10)
