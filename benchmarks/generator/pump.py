"""Keeps senders and receivers going, on one thread, and times them."""

import select
import time
from typing import Final

from .lines import Line, Receiver, Sender

_STALL_SECONDS: Final = 60


class Flow:
    """A sender, and the receivers that together get `copies` of each of its messages."""

    def __init__(
        self, sender: Sender | None, receivers: list[Receiver], window: int, copies: int = 1
    ) -> None:
        self.sender = sender
        self.receivers = receivers
        self.received = 0
        self.total = 1 << 60
        """How many to send in all."""
        self._window = window
        self._copies = copies
        self._lead = 2 * window + receivers[0].prefetch if receivers else 1 << 60

    def send(self) -> None:
        """Consumers that lag hold the sender back too."""
        if (sender := self.sender) is not None:
            ahead = self.received // self._copies + self._lead
            sender.send_up_to(min(sender.confirmed + self._window, ahead, self.total))

    def is_done(self) -> bool:
        confirmed = self.sender is None or self.sender.confirmed == self.total
        return confirmed and (not self.receivers or self.received == self.total * self._copies)


def pump(flows: list[Flow], seconds: float | None = None) -> float:
    """Send for so long, or else each flow's total. Returns the time until all had arrived."""
    with select.epoll() as poller:
        lines: dict[int, tuple[Line, Flow]] = {}
        for flow in flows:
            for line in filter(None, (flow.sender, *flow.receivers)):
                lines[line.socket.fileno()] = line, flow
                poller.register(line.socket, select.EPOLLIN | select.EPOLLOUT)
        writing = set(lines)

        def watch(line: Line) -> None:
            descriptor = line.socket.fileno()
            if bool(line.unsent) != (descriptor in writing):
                writing.symmetric_difference_update({descriptor})
                poller.modify(descriptor, select.EPOLLIN | select.EPOLLOUT * bool(line.unsent))

        began, busy = time.perf_counter(), list(flows)
        while busy:
            events = poller.poll(_STALL_SECONDS)
            assert events, "a message was lost, or the broker has stalled"
            for descriptor, event in events:
                line, flow = lines[descriptor]
                if line.unsent:
                    line.write()
                if event != select.EPOLLOUT:
                    _read(line, flow)
                flow.send()
                if writing or line.unsent:
                    watch(line)
                if flow.sender is not None and flow.sender.unsent:
                    watch(flow.sender)
            if seconds is None:
                while busy and busy[-1].is_done():
                    busy.pop()
            elif time.perf_counter() > began + seconds:
                seconds = None
                for flow in flows:
                    flow.total = flow.sender.sent if flow.sender else flow.total
                busy = [flow for flow in flows if not flow.is_done()]
        ended = time.perf_counter()
    for flow in flows:
        for receiver in flow.receivers:
            receiver.acknowledge(at_once=True)
    return ended - began


def _read(line: Line, flow: Flow) -> None:
    if isinstance(line, Receiver):
        before = line.received
        line.read()
        flow.received += line.received - before
        line.acknowledge()
    else:
        line.read()


def latencies(flow: Flow, rate: int, seconds: float) -> list[float]:
    """From when each message was due until it was received, so that a stall counts in full."""
    sender, (receiver,) = flow.sender, flow.receivers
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
