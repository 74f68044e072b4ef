"""Sets a load up on a broker, runs it, and clears it away."""

import contextlib
import ctypes
import statistics
from collections.abc import Iterator
from typing import Final, TypeVar

from pika.spec import Exchange, Queue

from testbed.amqp091 import Peer, connect

from . import amqp091, amqp10
from .lines import Line, Receiver, Sender
from .load import Door, Load
from .pump import Flow, latencies, pump

L = TypeVar("L", bound=Line)

PROTOCOLS: Final = {"0-9-1": amqp091, "1.0": amqp10}
_SET_TIMER_SLACK: Final = 29


class Rig(contextlib.ExitStack):
    """The queues and connections of one load on one broker."""

    def __init__(self, door: Door, load: Load) -> None:
        super().__init__()
        self._door = door
        self._load = load
        self._admin: Peer = self.enter_context(connect(door.port))
        self._admin.socket.settimeout(120)
        self.callback(self._admin.close)

    def queue(self, name: str) -> str:
        self.callback(self._admin.call, Queue.Delete(queue=name))
        return str(self._admin.queue(name, self._load.queue_arguments))

    def fan_out(self, name: str, queues: list[str]) -> str:
        self.callback(self._admin.call, Exchange.Delete(exchange=name))
        self._admin.exchange(name, "fanout")
        for queue in queues:
            self._admin.bind(queue, name)
        return name

    def has_consumer(self, queue: str) -> bool:
        return bool(self._admin.status(queue).consumer_count)

    def sender(self, exchange: str, key: str) -> Sender:
        protocol = PROTOCOLS[self._load.publisher]
        return self._kept(protocol.sender(self._door, self._load, exchange, key))

    def receiver(self, queue: str) -> Receiver:
        return self._kept(PROTOCOLS[self._load.consumer].receiver(self._door, self._load, queue))

    def flows(self) -> Iterator[Flow]:
        load = self._load
        for pair in range(load.pairs):
            queues = [self.queue(f"load.{pair}.{copy}") for copy in range(load.copies)]
            exchange = self.fan_out(f"load.{pair}", queues) if load.copies > 1 else ""
            receivers = list(map(self.receiver, queues))
            yield Flow(self.sender(exchange, queues[0]), receivers, load.window, load.copies)

    def _kept(self, line: L) -> L:
        self.callback(line.socket.close)
        return line


def rate(door: Door, load: Load, seconds: float) -> float:
    """Deliveries a second, each confirmed and acknowledged."""
    with Rig(door, load) as rig:
        if load.backlog:
            return load.backlog / _backlog_seconds(rig, load)
        return rate_of(list(rig.flows()), seconds)


def rate_of(flows: list[Flow], seconds: float) -> float:
    taken = pump(flows, seconds)
    return sum(flow.received for flow in flows) / taken


def p99_latency_us(door: Door, load: Load, per_second: int, seconds: float) -> float:
    # The kernel would otherwise wake the sender up to 50 us late.
    ctypes.CDLL(None).prctl(_SET_TIMER_SLACK, 1, 0, 0, 0)
    with Rig(door, load) as rig:
        (flow,) = rig.flows()
        return 1e6 * statistics.quantiles(latencies(flow, per_second, seconds), n=100)[-1]


def _backlog_seconds(rig: Rig, load: Load) -> float:
    queue = rig.queue("load.backlog")
    filling = Flow(rig.sender("", queue), [], load.window)
    filling.total = load.backlog
    seconds = pump([filling])
    draining = Flow(None, [rig.receiver(queue)], load.window)
    draining.total = load.backlog
    return seconds + pump([draining])
