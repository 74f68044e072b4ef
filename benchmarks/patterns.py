"""This benchmark measures retries, message groups and duplicate detection, a million of each.

Every load is one confirming publisher and one consumer of 100 B over AMQP 0-9-1, and each message
has a header of its own. The peer is RabbitMQ's plain classic queue, under the same load.
"""

import contextlib
import struct
from collections.abc import Callable, Iterator
from typing import Final

from pika.spec import Basic, Queue

from benchmarks.generator.amqp091 import Receiver, Sender, message
from benchmarks.generator.pump import Pipeline, pump
from benchmarks.harness import Bench, Result, at_most, times
from testbed.amqp091 import connect

MILLION: Final = 1_000_000
QUEUE: Final = "patterns"
GROUP: Final = "x-group-id"
_WINDOW: Final = 1000
_RING: Final = 1000
_LAP_DIGITS: Final = 6
_NACK: Final = struct.Struct(">BHIIQBB")
_MULTIPLE_AND_REQUEUE: Final = 3


class Numbering(Sender):
    """A message's header is the number of the ring's lap, and then its place in the ring."""

    def __init__(self, port: int, header: str, first_lap: int, laps: int) -> None:
        lap = "L" * _LAP_DIGITS
        ring = [message("", QUEUE, headers={header: f"{lap}{n:03}"}) for n in range(_RING)]
        super().__init__(connect(port), ring)
        self._lap_at = ring[0].index(lap.encode())
        self._first_lap, self._laps = first_lap, laps

    def ready(self, first: int, count: int) -> int:
        if not first:
            lap = self._first_lap + self.sent // _RING % self._laps
            for place, digit in enumerate(b"%0*d" % (_LAP_DIGITS, lap)):
                self.ring[self._lap_at + place :: self.stride] = bytes([digit]) * _RING
        return count


class Failing(Receiver):
    def acknowledgement(self, after: int) -> bytes:
        size = _NACK.size - 8
        return _NACK.pack(1, 1, size, Basic.Nack.INDEX, self.received, _MULTIPLE_AND_REQUEUE, 0xCE)


def declare(port: int, **arguments: object) -> None:
    with connect(port) as peer:
        peer.queue(QUEUE, {f"x-{key.replace('_', '-')}": arguments[key] for key in arguments})


def rate(sender: Sender | None, receiver: Receiver | None, count: int = MILLION) -> float:
    pipeline = Pipeline(sender, [] if receiver is None else [receiver], _WINDOW)
    pipeline.total = count
    with contextlib.ExitStack() as sockets:
        for connection in filter(None, (sender, receiver)):
            sockets.callback(connection.socket.close)
        return count / pump([pipeline])


def flow(
    port: int, header: str = GROUP, first_lap: int = 0, kind: type[Receiver] = Receiver
) -> float:
    """Pass a million messages through, each with another value in the header."""
    sender = Numbering(port, header, first_lap, MILLION // _RING)
    return rate(sender, kind(connect(port), [QUEUE], _WINDOW))


def plain(port: int) -> float:
    declare(port)
    return flow(port)


def groups(port: int) -> float:
    declare(port, message_groups=True)
    return flow(port)


def groups_beside_a_stuck_one(port: int) -> float:
    declare(port, message_groups=True)
    stuck = [message("", QUEUE, headers={GROUP: "stuck"})] * _RING
    rate(Sender(connect(port), stuck), None)
    with connect(port) as holder:
        holder.get(QUEUE, no_ack=False)
        return flow(port)


def backlog_of_few_groups(port: int) -> float:
    """Each group has a thousand messages waiting, and the consumer has room for every group."""
    declare(port, message_groups=True)
    rate(Numbering(port, GROUP, 0, 1), None)
    return rate(None, Receiver(connect(port), [QUEUE], _WINDOW))


def keys(port: int) -> float:
    declare(port, message_deduplication=True)
    return flow(port, "x-deduplication-header")


def keys_beside_spilled_ones(port: int) -> float:
    """Ten million earlier keys are in the window, and most of them on disk."""
    declare(port, message_deduplication=True)
    laps = MILLION // _RING
    return [flow(port, "x-deduplication-header", million * laps) for million in range(11)][-1]


def failures(port: int) -> float:
    declare(port, delayed_retry_type="failed", delayed_retry_min=3_600_000)
    return flow(port, kind=Failing)


def beside_retries(port: int) -> float:
    failures(port)
    return flow(port)


LOADS: Final[dict[str, tuple[Callable[[int], float], bool]]] = {
    "a plain queue": (plain, True),
    "a million groups": (groups, True),
    "a million groups, beside a million stuck in one": (groups_beside_a_stuck_one, True),
    "a backlog of a million in 1,000 groups": (backlog_of_few_groups, False),
    "a million keys": (keys, True),
    "a million keys, beside ten million on disk": (keys_beside_spilled_ones, False),
    "a million failures that back off": (failures, False),
    "beside a million that wait for a retry": (beside_retries, True),
}
"""Each load, and whether it must reach ten times the peer's plain queue."""


def run(bench: Bench) -> Iterator[Result]:
    peer = None
    if bench.rabbitmq is not None:
        peer = plain(bench.rabbitmq.port)
        with connect(bench.rabbitmq.port) as cleaner:
            cleaner.call(Queue.Delete(queue=QUEUE))
    peak_bytes = 0
    for name, (load, has_target) in LOADS.items():
        with bench.new_router() as router:
            yield Result(name, "msg/s", load(router.port), peer, times(10) if has_target else None)
            peak_bytes = max(peak_bytes, router.memory_bytes("VmHWM"))
    yield Result("peak memory of these", "MB", peak_bytes / 1e6, target=at_most(400))
