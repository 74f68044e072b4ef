"""A real router stays small and answers others, whatever waits in it or is unacknowledged."""

import contextlib
import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from pika.spec import Basic, Channel, Tx

from testbed.amqp091 import method_frame
from testbed.bystander import Bystander
from tests.careless.scene import LAST, Scene, repeat, skim

pytestmark = [pytest.mark.long, pytest.mark.timeout(3600)]

UNACKNOWLEDGED = int(os.environ.get("SOAK_UNACKNOWLEDGED", 1_000_000))
"""The bounds are promised for ten million."""
MOST_BYTES = 400 * 10**6
MOST_SECONDS = 0.1
_CLOSE = Channel.Close(200, "", 0, 0)


@contextlib.contextmanager
def watched(router):
    """Yield a scene. Its queues outlast it, since only its connections are closed."""
    with Bystander(router) as bystander, contextlib.ExitStack() as stack:
        scene = Scene(router.port, random.Random(1), 0, "q")
        scene.enter_context = stack.enter_context
        scene.peer = scene.connect_091()
        yield scene
        seconds, peak_bytes = bystander.worst()[1], router.memory_bytes("VmHWM")
    print(f"{peak_bytes / 1e6:.0f} MB, {seconds * 1000:.0f} ms")
    assert peak_bytes < MOST_BYTES and seconds < MOST_SECONDS


def hoard(scene, queue, consumers=1):
    """Take all up to the message LAST, which is the only one in the queue that has a body."""
    hoarder = scene.connect_091()
    start = [Basic.Consume(0, queue, f"{n}", nowait=True) for n in range(consumers)]
    hoarder.socket.sendall(b"".join(map(method_frame, start)))
    skim(hoarder.socket)
    for number in range(consumers):
        hoarder.send(Basic.Cancel(f"{number}", nowait=True))
    return hoarder


def finish(peer, *methods):
    peer.socket.sendall(b"".join(map(method_frame, [*methods, _CLOSE])))
    skim(peer.socket, method_frame(Channel.CloseOk()))


@pytest.mark.parametrize(
    ("queues", "consumers", "mode"),
    [(1, 1, 1), (2, 1, 2), (2, 4, 1)],
    ids=["alone", "interleaved", "shared"],
)
def test_millions_are_held_requeued_and_acknowledged(router_process, queues, consumers, mode):
    with watched(router_process) as scene:
        queue, *_ = names = scene.queues(queues)
        frames = [scene.peer.message_frames(bytes(16), name, delivery_mode=mode) for name in names]
        repeat(scene.peer.socket, b"".join(frames), UNACKNOWLEDGED - 1)
        scene.fill(queue, LAST, 1, delivery_mode=mode)
        finish(hoard(scene, queue, consumers), Basic.Nack(0, True, True))
        scene.expect(queue, UNACKNOWLEDGED)
        hoard(scene, queue, consumers).drop()
        scene.expect(queue, UNACKNOWLEDGED)
        finish(hoard(scene, queue, consumers), Basic.Ack(0, True))
        scene.expect(queue, 0)


def test_a_nack_dead_letters_two_gigabytes(router_process):
    with watched(router_process) as scene:
        dead, to_dead = scene.dead_letters()
        scene.fill(queue := scene.queue(to_dead), bytes(100_000), 20_000, delivery_mode=2)
        scene.fill(queue, LAST, 1)
        finish(hoard(scene, queue), Basic.Nack(0, True, False))
        scene.expect(dead, 20_001)


def test_two_gigabytes_expire(router_process):
    with watched(router_process) as scene:
        dead, to_dead = scene.dead_letters()
        queue = scene.queue(to_dead)
        scene.fill(queue, b"", 1, expiration="30000")
        scene.fill(queue, bytes(100_000), 20_000, delivery_mode=2, expiration="1")
        scene.expect(dead, 20_001)


def test_many_queues_share_large_messages_through_a_restart(router_process):
    with watched(router_process) as scene:
        queues = scene.queues(2000, exchange=(exchange := scene.exchange("fanout")))
        scene.fill("", bytes(10**6) + LAST, 6, exchange, delivery_mode=2)
    router_process.stop()
    with watched(router_process.start()) as scene:
        readers = [scene.connect_091() for _ in queues[:500]]
        for reader, queue in zip(readers, queues, strict=False):
            reader.send(Basic.Consume(queue=queue, nowait=True))
        for reader in readers:
            skim(reader.socket)
        scene.expect(queues[-1], 6)


def test_each_of_many_queues_has_a_large_message_that_will_expire(router_process):
    with watched(router_process) as scene:
        queues = scene.queues(2000, {"x-message-ttl": 3_600_000})
        for queue in queues:
            scene.fill(queue, bytes(10**6), 1, delivery_mode=2)
    router_process.stop()
    with watched(router_process.start()) as scene:
        for queue in queues:
            assert scene.peer.get(queue, no_ack=False) is not None


@pytest.mark.parametrize("ending", ["multiple", "rollback", "commit"])
def test_many_gets_are_settled(router_process, ending):
    count = 100_000
    with watched(router_process) as scene:
        scene.fill(queue := scene.queue(), b"", count - 1, delivery_mode=2)
        scene.fill(queue, LAST, 1)
        getter = scene.connect_091()
        with ThreadPoolExecutor(1) as reader:
            reading = reader.submit(skim, getter.socket)
            repeat(getter.socket, method_frame(Basic.Get(queue=queue)), count)
            reading.result()
        rollbacks = [m for tag in range(1, 2000) for m in (Basic.Ack(tag), Tx.Rollback())]
        methods = {
            "multiple": [Basic.Ack(tag, True) for tag in range(1, count + 1)],
            "rollback": [Tx.Select(), *rollbacks, Basic.Ack(0, True), Tx.Rollback()],
            "commit": [Tx.Select(), Basic.Ack(0, True), Tx.Commit()],
        }
        finish(getter, *methods[ending])
        scene.expect(queue, count if ending == "rollback" else 0)
