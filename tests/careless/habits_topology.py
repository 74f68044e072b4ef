"""These habits set up queues and exchanges so that the router starts a lot of work itself."""

import contextlib

from pika.spec import Connection, Queue

from .scene import repeat


def fan_out_widely(scene):
    exchange = scene.exchange("fanout")
    queues = scene.queues(scene.scaled(4000), exchange=exchange)
    body, count = scene.draw_load(most_count=2000)
    scene.fill("", body, count, exchange)
    scene.expect(queues[-1], count)


def overflow_many_queues(scene):
    """Each of many queues holds one message, and dead-letters it when the next comes."""
    (dead, to_dead), exchange = scene.dead_letters(), scene.exchange("fanout")
    queues = scene.queues(scene.scaled(150), to_dead | {"x-max-length": 1}, exchange)
    scene.fill("", scene.draw_load(2**20, copies=2)[0], 1, exchange)
    scene.fill("", b"the next", 1, exchange)
    scene.expect(dead, len(queues))


def let_a_backlog_expire(scene):
    (dead, to_dead), (body, count) = scene.dead_letters(), scene.draw_load(copies=2)
    scene.fill(scene.queue(to_dead | {"x-message-ttl": scene.pick(0, 3000)}), body, count)
    scene.expect(dead, count)


def delay_through_an_exchange(scene):
    exchange = scene.exchange("x-delayed-message", {"x-delayed-type": "fanout"})
    (queue,), (body, count) = scene.queues(1, exchange=exchange), scene.draw_load(copies=2)
    scene.fill("", body, count, exchange, headers={"x-delay": scene.pick(1, 4000)})
    scene.expect(queue, count)


def bind_many_headers(scene):
    queue, exchange = scene.queue(), scene.exchange("headers")
    shops = range(scene.scaled(10_000))
    scene.send_methods([Queue.Bind(0, queue, exchange, "", True, {"shop": n}) for n in shops])
    scene.fill("", b"", count := scene.scaled(60_000), exchange, headers={"shop": 1})
    scene.expect(queue, count)


def leave_small_between_large(scene):
    """A few small messages wait between large ones that are dropped at once."""
    waiting, passing = scene.queue(), scene.queue({"x-max-length": 10})
    frames = scene.peer.message_frames(bytes(100), waiting, delivery_mode=2) * 3
    frames += scene.peer.message_frames(bytes(12_000), passing, delivery_mode=2)
    repeat(scene.peer.socket, frames, count := 2 * scene.allowance_bytes // len(frames))
    scene.expect(waiting, 3 * count)


def fill_the_disk(scene):
    """A publisher goes on until it is blocked. Declaring what exists, and a purge, still work."""
    queue, publisher = scene.queue(), scene.connect_091()
    frames = publisher.message_frames(bytes(scene.pick(1000, 2**20)), queue, delivery_mode=2)
    publisher.socket.settimeout(3)
    with contextlib.suppress(TimeoutError):
        repeat(publisher.socket, frames, 2**40)
    publisher.next(Connection.Blocked)
    publisher.drop()
    scene.peer.queue(queue)
    scene.peer.call(Queue.Purge(queue=queue))


HABITS = [
    fan_out_widely,
    overflow_many_queues,
    let_a_backlog_expire,
    delay_through_an_exchange,
    bind_many_headers,
    leave_small_between_large,
    fill_the_disk,
]
