"""These habits are careless uses of AMQP 1.0."""

from concurrent.futures import ThreadPoolExecutor

from parleymq.stacks.amqp10.performatives import make
from testbed.amqp10 import ACCEPTED, RELEASED, frame, message

from .scene import LAST, skim

_FRAME_BYTES = 60_000
_ENDLESS = 2**31 - 1


def hoard_transfers(scene):
    """A receiver grants endless credit, and settles everything with one disposition."""
    dead, to_dead = scene.dead_letters()
    queue, (body, count) = scene.queue(to_dead), scene.draw_load(most_count=500_000, copies=2)
    scene.fill(queue, body, count)
    scene.fill(queue, LAST, 1)
    hoarder = scene.connect_10(window=_ENDLESS)
    handle = hoarder.receiver(f"/queues/{queue}", _ENDLESS)
    skim(hoarder.socket)
    hoarder.flow(handle, 0)
    scene.linger()
    endings = {
        "accept": (ACCEPTED, 0, 0),
        "release": (RELEASED, count + 1, 0),
        "reject": (make("rejected"), 0, count + 1),
        "vanish": (None, count + 1, 0),
    }
    state, returned, rejected = endings[scene.pick(*endings)]
    if state is not None:
        hoarder.send("disposition", role=True, first=0, last=count, settled=True, state=state)
        hoarder.send("close")
        while hoarder.socket.recv(2**20):
            pass
    hoarder.drop()
    scene.expect(dead, rejected)
    scene.expect(queue, returned)


def interleave_large_transfers(scene):
    """Several connections send large messages on several links, a frame of each in turn."""
    body, _ = scene.draw_load(2**20)
    payload, address = message(body), f"/exchanges/{scene.exchange('fanout')}"
    senders = [scene.connect_10() for _ in range(scene.scaled(16))]

    def send(sender):
        handles = [sender.sender(address, name=f"link {number}") for number in range(3)]
        for start in range(0, len(payload), _FRAME_BYTES):
            part, more = payload[start : start + _FRAME_BYTES], start + _FRAME_BYTES < len(payload)
            for handle in handles:
                if start:
                    sender.send("transfer", handle=handle, payload=part, more=more)
                else:
                    sender.transfer(handle, part, more=more, settled=True)
        sender.sync()

    with ThreadPoolExecutor(len(senders)) as pool:
        list(pool.map(send, senders))


def leak_links(scene):
    target = make("target", address=f"/queues/{scene.queue()}")
    attaching = b"".join(
        frame("attach", name=f"{n}.", handle=n, role=False, initial_delivery_count=0, target=target)
        for n in range(1000)
    )
    for _ in range(scene.scaled(40)):
        leaker = scene.connect_10(container_id=scene.name())
        leaker.write(attaching)
        skim(leaker.socket, b"999.")
    scene.linger()


def churn_named_links(scene):
    """Each message is sent exactly once, on a link with a name that is never used again."""
    queue, count = scene.queue(), scene.scaled(4000)
    sender = scene.connect_10(container_id=scene.name())
    for _ in range(count):
        options = {"name": scene.name(), "rcv_settle_mode": 1}
        handle = sender.sender(
            f"/queues/{queue}", {"durable": 2, "expiry_policy": "never"}, **options
        )
        number = sender.transfer(handle, message(b"once"))
        assert sender.expect("disposition")["state"] == ACCEPTED
        sender.send("disposition", role=False, first=number, settled=True, state=ACCEPTED)
        sender.detach(handle)
    scene.expect(queue, count)


HABITS = [hoard_transfers, interleave_large_transfers, leak_links, churn_named_links]
