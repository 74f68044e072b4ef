"""Links between instances that are damaged or slow. On the simulated world."""

import pytest

from parleymq.stacks.kit.framed import FramedEndpoint
from parleymq.stacks.model.buffers import Outbox
from parleymq.stacks.model.message import NATIVE, Message
from parleymq.stacks.model.ports.wire import Wire
from parleymq.stacks.smqpha.engine.bulk import BULK_BYTES, send_bulk
from testbed.stacks import REGISTRY
from tests.support.ha_world import ADDRESS, Pipe, World

OLDEST = REGISTRY.stacks("smqpha")[0]


class Unconnected(Wire):
    def wrote(self):
        """What is written stays in `out`."""


@pytest.mark.parametrize("layer", ["link", "tunnel"])
def test_a_damaged_length_renews_the_link(layer, monkeypatch):
    """In the standby's first word on the log, when no commit is on its way to be missed."""
    transmit, damaged = Pipe.transmit, []

    def damaging(pipe, data):
        if data and (at := data.find(b"\xa5frame\xa4have")) > 0 and not damaged:
            damaged.append(data := bytearray(data))
            data[1 if layer == "link" else at - 4] ^= 0x40
        transmit(pipe, data and bytes(data))

    monkeypatch.setattr(Pipe, "transmit", damaging)
    world = World(0, min_copies=2, etcd_failure_rate=0, releases=[OLDEST.version])
    assert world.run(10_000, world.is_whole)
    assert damaged


def test_a_commit_that_takes_longer_than_the_timeout_gets_through(monkeypatch):
    world = World(0, min_copies=2, etcd_failure_rate=0)
    assert world.run(10_000, world.is_whole)
    transmit, piece = Pipe.transmit, 200_000

    def slowly(pipe, data):
        for at in range(0, len(data), piece) if data else ():
            transmit(pipe, data[at : at + piece])
            pipe.arrives_at_ms += 100 * (len(data) > piece)
        if data is None:
            transmit(pipe, None)

    monkeypatch.setattr(Pipe, "transmit", slowly)
    active = next(node for node in world.nodes.values() if node.storage)
    store, confirmed = active.storage.store, []

    def send():
        message = Message(NATIVE, b"", bytes(30 * piece), ADDRESS)
        message.id = store.new_id()
        store.queue_index(2).add(message, True)
        store.after_sync(lambda: confirmed.append(message.id))

    senders = dict(active.instance.active.in_sync.senders)
    active.turn.call(send)
    assert world.run(5000, lambda: confirmed)
    assert active.instance.active.in_sync.senders == senders


@pytest.mark.parametrize("stack", REGISTRY.stacks("smqpha.log"), ids=lambda stack: stack.name)
@pytest.mark.parametrize("size", [0, BULK_BYTES - 1, BULK_BYTES, 3 * BULK_BYTES])
def test_data_that_is_not_copied_makes_the_same_frame(stack, size):
    wire = Unconnected("peer", True)
    end, data = FramedEndpoint(wire, stack, False), Outbox()
    end.send("commit", {"oldest": 7, "data": b"x" * size})
    packed = b"".join(wire.out.take())
    data.add(b"x" * size)
    send_bulk(end, "commit", {"oldest": 7}, data)
    assert b"".join(wire.out.take()) == packed
