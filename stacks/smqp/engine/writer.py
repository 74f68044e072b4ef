# parleymq: compiled
"""Writes a client's frames on one connection, and batches its messages and acknowledgements."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from parleymq.stacks.kit.framed import FramedEndpoint
from parleymq.stacks.model.message import LEAST_STEP_MS, UNSTEPPED, Message

from .send_window import SendWindow


class Writer:
    def __init__(self, end: FramedEndpoint, send_window: SendWindow) -> None:
        self.end = end
        self.wire = end.wire
        self._send_window = send_window
        self._batch = end.codec.batch("send")
        self._producer = 0
        self._first = 0
        self._before_flush: list[Callable[[], None]] = []

    def send(self, name: str, fields: dict[str, Any]) -> None:
        """Write a frame after everything that was batched."""
        self.flush()
        self.end.send(name, fields)

    def publish(self, producer: int, sequence: int, message: Message, now_ms: int) -> None:
        """Batch a message. Those of a transaction have the sequence 0: its commit confirms them."""
        batch = self._batch
        if producer != self._producer:
            self._send_batch()
            self._producer = producer
        if not batch.count:
            self._first = sequence
            self.wire.wrote()
        batch.add(message, now_ms)
        if batch.full():
            self._send_batch()

    def follow_clock(self, message: Message, now_ms: int) -> None:
        """Move a message's times by the steps of the wall clock since the last call for it."""
        if message.expires_at_ms or message.deliver_at_ms:
            offset_ms = now_ms - self.wire.monotonic_ms()
            step_ms = offset_ms - message.stepped_ms
            if message.stepped_ms != UNSTEPPED and abs(step_ms) >= LEAST_STEP_MS:
                message.move_times(step_ms)
            message.stepped_ms = offset_ms

    def before_flush(self, callback: Callable[[], None]) -> None:
        self._before_flush.append(callback)
        self.wire.wrote()

    def flush(self) -> None:
        self._send_batch()
        if self._before_flush:
            callbacks, self._before_flush = self._before_flush, []
            for callback in callbacks:
                callback()

    def _send_batch(self) -> None:
        if self._batch.count:
            fields = {
                "producer": self._producer,
                "sequence": self._first,
                "confirmed": self._send_window.confirmed,
            }
            self.end.send("send", fields, self._batch)
