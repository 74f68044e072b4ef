"""This module keeps senders and receivers going, on one thread, and times them."""

import select
import time
from typing import Final

from .connections import NonBlockingConnection, Receiver, Sender

_STALL_SECONDS: Final = 60


class Pipeline:
    """A pipeline is a sender, and the receivers that together get `copies` of each message."""

    def __init__(
        self, sender: Sender | None, receivers: list[Receiver], window: int, copies: int = 1
    ) -> None:
        self.sender = sender
        self.receivers = receivers
        self.received = 0
        self.total = 1 << 60
        """The sender stops after this many messages."""
        self._window = window
        self._copies = copies
        self._lead = 2 * window + receivers[0].prefetch if receivers else 1 << 60

    def send(self) -> None:
        """Send what the confirm window allows. Consumers that lag hold the sender back too."""
        if (sender := self.sender) is not None:
            ahead = self.received // self._copies + self._lead
            sender.send_up_to(min(sender.confirmed + self._window, ahead, self.total))

    def is_done(self) -> bool:
        confirmed = self.sender is None or self.sender.confirmed == self.total
        return confirmed and (not self.receivers or self.received == self.total * self._copies)


def pump(pipelines: list[Pipeline], seconds: float | None = None) -> float:
    """Send for `seconds`, or else each pipeline's total. Return the time until all had arrived."""
    with select.epoll() as poller:
        connections: dict[int, tuple[NonBlockingConnection, Pipeline]] = {}
        for pipeline in pipelines:
            for connection in filter(None, (pipeline.sender, *pipeline.receivers)):
                connections[connection.socket.fileno()] = connection, pipeline
                poller.register(connection.socket, select.EPOLLIN | select.EPOLLOUT)
        writing = set(connections)

        def watch(connection: NonBlockingConnection) -> None:
            descriptor = connection.socket.fileno()
            if bool(connection.unsent) != (descriptor in writing):
                writing.symmetric_difference_update({descriptor})
                poller.modify(
                    descriptor, select.EPOLLIN | select.EPOLLOUT * bool(connection.unsent)
                )

        began, busy = time.perf_counter(), list(pipelines)
        while busy:
            events = poller.poll(_STALL_SECONDS)
            assert events, "a message was lost, or the broker has stalled"
            for descriptor, event in events:
                connection, pipeline = connections[descriptor]
                if connection.unsent:
                    connection.write()
                if event != select.EPOLLOUT:
                    _read(connection, pipeline)
                pipeline.send()
                if writing or connection.unsent:
                    watch(connection)
                if pipeline.sender is not None and pipeline.sender.unsent:
                    watch(pipeline.sender)
            if seconds is None:
                while busy and busy[-1].is_done():
                    busy.pop()
            elif time.perf_counter() > began + seconds:
                seconds = None
                for pipeline in pipelines:
                    pipeline.total = pipeline.sender.sent if pipeline.sender else pipeline.total
                busy = [pipeline for pipeline in pipelines if not pipeline.is_done()]
        ended = time.perf_counter()
    for pipeline in pipelines:
        for receiver in pipeline.receivers:
            receiver.acknowledge(at_once=True)
    return ended - began


def _read(connection: NonBlockingConnection, pipeline: Pipeline) -> None:
    if isinstance(connection, Receiver):
        before = connection.received
        connection.read()
        pipeline.received += connection.received - before
        connection.acknowledge()
    else:
        connection.read()


def latencies(pipeline: Pipeline, rate: int, seconds: float) -> list[float]:
    """Send at a fixed rate, and return the latency of each message.

    A latency starts when the message was due, not when it was sent, so a stall counts in full.
    """
    sender, (receiver,) = pipeline.sender, pipeline.receivers
    assert sender is not None
    found: list[float] = []
    began, total = time.perf_counter(), int(rate * seconds)
    while len(found) < total:
        sender.send_up_to(min(total, 1 + int((time.perf_counter() - began) * rate)))
        wait = began + sender.sent / rate - time.perf_counter() if sender.sent < total else 1
        readable = select.select([receiver.socket, sender.socket], [], [], max(0, wait))[0]
        if receiver.socket in readable:
            receiver.read()
            elapsed = time.perf_counter() - began
            found += [elapsed - number / rate for number in range(len(found), receiver.received)]
            receiver.acknowledge()
        if sender.socket in readable:
            sender.read()
        if sender.unsent:
            sender.write()
    return found
