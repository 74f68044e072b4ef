# parleymq: compiled
"""When the router may take what a connection sends, and when it may say that it has."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Final

from parleymq.stacks.kit.parking import Parking
from parleymq.stacks.model.ports.broker import Broker, Client
from parleymq.stacks.model.ports.wire import Wire

from .channel import Channel
from .links import Allowance

_PARKED_OVERHEAD_BYTES: Final = 512


class Intake:
    """One for each connection."""

    def __init__(self, wire: Wire, broker: Broker, client: Client) -> None:
        self.wire = wire
        self.client = client
        self.allowance = Allowance(broker.limits.max_message_bytes)
        self.closed = False
        self.parking = Parking(wire, broker)
        self._flushes: list[Callable[[], None]] = []
        self._holding = False
        self._paused = False

    def park(self, publish: Callable[[], None], size: int) -> None:
        self.parking.park(publish, size + _PARKED_OVERHEAD_BYTES)

    def unpark(self) -> None:
        self.parking.release()
        self.flush()

    def close(self) -> None:
        self.closed = True
        self.parking.close()

    def at_flush(self, callback: Callable[[], None]) -> None:
        self._flushes.append(callback)

    def flush(self) -> None:
        """A read has been handled."""
        while self._flushes:
            flushes, self._flushes = self._flushes, []
            for callback in flushes:
                callback()

    def when_safe(self, answer: Callable[[], None]) -> None:
        """Answers keep their order, and wait until all that came before them is on disk."""
        self.flush()
        self.client.when_safe(functools.partial(self._answer, answer))

    def hold_until_safe(self, answer: Callable[[], None]) -> None:
        """Like `when_safe`, and read no further frame meanwhile, since it may build on this."""
        self._holding = True
        self.when_safe(functools.partial(self._go_on, answer))
        if self._holding:
            self._paused = True
            self.wire.pause()

    def _answer(self, answer: Callable[[], None]) -> None:
        if not self.closed:
            answer()

    def _go_on(self, answer: Callable[[], None]) -> None:
        self._holding = False
        if self._paused:
            self._paused = False
            self.wire.resume()
        answer()


class _Run:
    def __init__(self, number: int, settled: bool, state: bytes) -> None:
        self.first = number
        self.last = number
        self.settled = settled
        self.state = state


class Confirms:
    """Gathers one session's answers to transfers into ranges, and sends them once they are safe."""

    def __init__(self, intake: Intake, channel: Channel) -> None:
        self._intake = intake
        self._channel = channel
        self._runs: list[_Run] = []
        self._latest: _Run | None = None

    def add(self, number: int, settled: bool, state: bytes) -> None:
        run = self._latest
        if run is None:
            self._intake.at_flush(self._flush)
        elif number == run.last + 1 and settled == run.settled and state is run.state:
            run.last = number
            return
        run = self._latest = _Run(number, settled, state)
        self._runs.append(run)

    def _flush(self) -> None:
        runs, self._runs, self._latest = self._runs, [], None
        self._intake.when_safe(functools.partial(self._send, runs))

    def _send(self, runs: list[_Run]) -> None:
        for run in runs:
            self._channel.dispose(True, run.first, run.last, run.settled, run.state)
