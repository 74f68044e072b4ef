"""These habits are careless uses of AMQP 0-9-1."""

from concurrent.futures import ThreadPoolExecutor

from pika.spec import Basic, Channel, Tx

from testbed.amqp091 import method_frame

from .scene import LAST, repeat, skim

_MOST_TRANSACTION_BYTES = 250 * 10**6


def hoard_deliveries(scene):
    """A consumer with no prefetch limit takes everything, and settles it with one frame."""
    dead, to_dead = scene.dead_letters()
    queue, (body, count) = scene.queue(to_dead), scene.draw_load(copies=2)
    scene.fill(queue, body, count)
    scene.fill(queue, LAST, 1)
    hoarder = scene.connect_091()
    hoarder.send(Basic.Consume(queue=queue, consumer_tag="c", nowait=True))
    skim(hoarder.socket)
    hoarder.send(Basic.Cancel("c", nowait=True))
    scene.linger()
    count += 1
    endings = {
        "ack": ([Basic.Ack(count, True)], 0, 0),
        "requeue": ([Basic.Nack(count, True, True)], count, 0),
        "reject": ([Basic.Nack(count, True, False)], 0, count),
        "recover": ([Basic.Recover(True)], count, 0),
        "commit": ([Tx.Select(), Basic.Ack(count, True), Tx.Commit()], 0, 0),
        "roll back": ([Tx.Select(), Basic.Ack(count, True), Tx.Rollback()], count, 0),
        "vanish": ([], count, 0),
    }
    methods, returned, rejected = endings[scene.pick(*endings)]
    if methods:
        hoarder.socket.sendall(
            b"".join(map(method_frame, [*methods, Channel.Close(200, "", 0, 0)]))
        )
        skim(hoarder.socket, method_frame(Channel.CloseOk()))
    hoarder.drop()
    scene.expect(dead, rejected)
    scene.expect(queue, returned)


def acknowledge_one_by_one(scene):
    """Many gets are acknowledged singly, each with `multiple` or from the newest down."""
    queue, count = scene.queue(), scene.scaled(80_000)
    scene.fill(queue, b"", count - 1)
    scene.fill(queue, LAST, 1)
    getter = scene.connect_091()
    with ThreadPoolExecutor(1) as reader:
        reading = reader.submit(skim, getter.socket)
        repeat(getter.socket, method_frame(Basic.Get(queue=queue)), count)
        reading.result()
    ascending = scene.pick(True, False)
    tags = range(1, count + 1) if ascending else range(count, 0, -1)
    acknowledgements = [method_frame(Basic.Ack(tag, ascending)) for tag in tags]
    getter.socket.sendall(b"".join(acknowledgements) + method_frame(Channel.Close(200, "", 0, 0)))
    skim(getter.socket, method_frame(Channel.CloseOk()))
    scene.expect(queue, 0)


def never_read(scene):
    """Many consumers subscribe, and never read their sockets."""
    exchange, (body, count) = scene.exchange("fanout"), scene.draw_load(1000, most_count=20_000)
    queues = scene.queues(scene.scaled(200), exchange=exchange)
    sleepers = [scene.connect_091() for _ in queues]
    for sleeper, queue in zip(sleepers, queues, strict=True):
        sleeper.consume(queue)
    scene.fill("", body, count, exchange)
    scene.linger()
    for sleeper in sleepers:
        sleeper.drop()
    scene.expect(queues[-1], count)


def send_large_at_once(scene):
    """Many connections send a large message at the same moment. Nothing keeps it."""
    body, _ = scene.draw_load(2**20)
    senders = [scene.connect_091() for _ in range(scene.scaled(60))]
    frames = scene.peer.message_frames(body, "", scene.exchange("fanout"))

    def send(sender):
        sender.socket.sendall(frames)
        sender.sync()

    with ThreadPoolExecutor(len(senders)) as pool:
        list(pool.map(send, senders))


def stall_in_a_message(scene):
    """Publishers stop half-way through a large message, while another sends one whole."""
    queue, (body, _) = scene.queue(), scene.draw_load(2**20)
    frames = scene.peer.message_frames(body, queue)
    for _ in range(scene.scaled(30)):
        stalled = scene.connect_091().socket
        stalled.settimeout(0.2)
        try:
            stalled.sendall(frames[: len(frames) // 2])
        except TimeoutError:
            continue
    scene.fill(queue, body, 1)
    scene.expect(queue, 1)


def leak_channels(scene):
    opening = b"".join(method_frame(Channel.Open(), number) for number in range(2, 2001))
    for _ in range(scene.scaled(80)):
        leaker = scene.connect_091()
        leaker.socket.sendall(opening)
        skim(leaker.socket, method_frame(Channel.OpenOk(), 2000))
    scene.linger()


def fill_a_transaction(scene):
    """A transaction is as large as it may be. The router wants twice its size of free disk."""
    queue, (body, count) = scene.queue(), scene.draw_load(copies=2)
    count = min(count, _MOST_TRANSACTION_BYTES // (len(body) + 300))
    publisher = scene.connect_091()
    publisher.call(Tx.Select())
    scene.fill(queue, body, count, peer=publisher)
    scene.linger()
    ending = scene.pick("commit", "roll back", "vanish")
    if ending != "vanish":
        publisher.call(Tx.Commit() if ending == "commit" else Tx.Rollback())
    publisher.drop()
    scene.expect(queue, count if ending == "commit" else 0)


HABITS = [
    hoard_deliveries,
    acknowledge_one_by_one,
    never_read,
    send_large_at_once,
    stall_in_a_message,
    leak_channels,
    fill_a_transaction,
]
