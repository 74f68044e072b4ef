"""This module sets a load up on a broker, runs it, and clears it away."""

import contextlib
import ctypes
import statistics
from collections.abc import Iterator
from typing import Final, TypeVar

from pika.spec import Exchange, Queue

from testbed.amqp091 import Peer, connect

from . import amqp091, amqp10
from .connections import NonBlockingConnection, Receiver, Sender
from .load import BrokerPorts, Workload
from .pump import Pipeline, latencies, pump

C = TypeVar("C", bound=NonBlockingConnection)

PROTOCOLS: Final = {"0-9-1": amqp091, "1.0": amqp10}
_SET_TIMER_SLACK: Final = 29


class LoadSetup(contextlib.ExitStack):
    """This class makes the queues and connections of one load, and removes them on exit."""

    def __init__(self, ports: BrokerPorts, load: Workload) -> None:
        super().__init__()
        self._ports = ports
        self._load = load
        self._admin: Peer = self.enter_context(connect(ports.port))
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
        return self._closed_on_exit(protocol.sender(self._ports, self._load, exchange, key))

    def receiver(self, queue: str) -> Receiver:
        return self._closed_on_exit(
            PROTOCOLS[self._load.consumer].receiver(self._ports, self._load, queue)
        )

    def pipelines(self) -> Iterator[Pipeline]:
        load = self._load
        for pair in range(load.pairs):
            queues = [self.queue(f"load.{pair}.{copy}") for copy in range(load.copies)]
            exchange = self.fan_out(f"load.{pair}", queues) if load.copies > 1 else ""
            receivers = list(map(self.receiver, queues))
            yield Pipeline(self.sender(exchange, queues[0]), receivers, load.window, load.copies)

    def _closed_on_exit(self, connection: C) -> C:
        self.callback(connection.socket.close)
        return connection


def rate(ports: BrokerPorts, load: Workload, seconds: float) -> float:
    """Return the deliveries per second. Every message is confirmed and acknowledged."""
    with LoadSetup(ports, load) as setup:
        if load.backlog:
            return load.backlog / _backlog_seconds(setup, load)
        return rate_of(list(setup.pipelines()), seconds)


def rate_of(pipelines: list[Pipeline], seconds: float) -> float:
    taken = pump(pipelines, seconds)
    return sum(pipeline.received for pipeline in pipelines) / taken


def p99_latency_us(ports: BrokerPorts, load: Workload, per_second: int, seconds: float) -> float:
    # The kernel would otherwise wake the sender up to 50 us late.
    ctypes.CDLL(None).prctl(_SET_TIMER_SLACK, 1, 0, 0, 0)
    with LoadSetup(ports, load) as setup:
        (pipeline,) = setup.pipelines()
        return 1e6 * statistics.quantiles(latencies(pipeline, per_second, seconds), n=100)[-1]


def _backlog_seconds(setup: LoadSetup, load: Workload) -> float:
    queue = setup.queue("load.backlog")
    filling = Pipeline(setup.sender("", queue), [], load.window)
    filling.total = load.backlog
    seconds = pump([filling])
    draining = Pipeline(None, [setup.receiver(queue)], load.window)
    draining.total = load.backlog
    return seconds + pump([draining])
