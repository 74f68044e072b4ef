# parleymq: compiled
"""Decides when the router acts on a connection's frames, and when it answers them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Final

from parleymq.stacks.kit.parking import Parking
from parleymq.stacks.model.ports.broker import Broker
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.ports.wire import Wire

from .channel import OutgoingChannel
from .links import MessageSizeLimits

_PARKED_OVERHEAD_BYTES: Final = 512


class ConnectionContext:
    """What the sessions of one connection share at the router's end."""

    def __init__(self, wire: Wire, broker: Broker, client: Client) -> None:
        self.wire: Final = wire
        self.client: Final = client
        self.size_limits: Final = MessageSizeLimits(broker.limits.max_message_bytes)
        self.closed = False
        self.parking: Final = Parking(wire, broker)
        self._flush_callbacks: list[Callable[[], None]] = []
        self._holding = False
        self._paused = False

    def park(self, publish: Callable[[], None], size: int) -> None:
        self.parking.park(publish, size + _PARKED_OVERHEAD_BYTES)

    def unpark(self) -> None:
        self.parking.release(self.flush)

    def begin_commit(self) -> None:
        """A commit may take many turns. Until it ends nothing is unparked, or settled early."""
        self.flush()
        self.parking.is_halted = True

    def close(self) -> None:
        self.closed = True
        self.parking.close()

    def at_flush(self, callback: Callable[[], None]) -> None:
        self._flush_callbacks.append(callback)

    def flush(self) -> None:
        """Run the `at_flush` callbacks. This is called after each read has been handled."""
        while self._flush_callbacks and not self.parking.is_halted:
            callbacks, self._flush_callbacks = self._flush_callbacks, []
            for callback in callbacks:
                callback()

    def when_safe(self, answer: Callable[[], None]) -> None:
        """Send an answer, in order, once all that came before it is on disk."""
        self.flush()
        self.client.when_safe(functools.partial(self._answer, answer))

    def hold_until_safe(self, answer: Callable[[], None]) -> None:
        """Like `when_safe`, and read no further frame meanwhile, since it may build on this."""
        self._holding = True
        self.when_safe(functools.partial(self._resume_and_answer, answer))
        if self._holding:
            self._paused = True
            self.wire.pause()

    def _answer(self, answer: Callable[[], None]) -> None:
        if not self.closed:
            answer()

    def _resume_and_answer(self, answer: Callable[[], None]) -> None:
        self._holding = False
        if self._paused:
            self._paused = False
            self.wire.resume()
        answer()


class _DispositionRange:
    def __init__(self, delivery_id: int, settled: bool, state: bytes) -> None:
        self.first = delivery_id
        self.last = delivery_id
        self.settled = settled
        self.state = state


class DispositionBatcher:
    """Gathers one session's answers to transfers into ranges, and sends them once they are safe."""

    def __init__(self, context: ConnectionContext, channel: OutgoingChannel) -> None:
        self._context: Final = context
        self._channel: Final = channel
        self._ranges: list[_DispositionRange] = []
        self._latest: _DispositionRange | None = None

    def add(self, delivery_id: int, settled: bool, state: bytes) -> None:
        batch = self._latest
        if batch is None:
            self._context.at_flush(self._flush)
        elif delivery_id == batch.last + 1 and settled == batch.settled and state is batch.state:
            batch.last = delivery_id
            return
        batch = self._latest = _DispositionRange(delivery_id, settled, state)
        self._ranges.append(batch)

    def _flush(self) -> None:
        ranges, self._ranges, self._latest = self._ranges, [], None
        self._context.when_safe(functools.partial(self._send, ranges))

    def _send(self, ranges: list[_DispositionRange]) -> None:
        for batch in ranges:
            self._channel.send_disposition(
                True, batch.first, batch.last, batch.settled, batch.state
            )
