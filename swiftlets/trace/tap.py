"""Queues one connection's bytes for a trace.

This is the only work that a trace adds to the connection's own reads and writes.
"""

import time
from typing import Final

from parleymq.negotiation import Registry
from parleymq.swiftlets.net.connection import Connection

from .recording import Recording
from .transcript import Transcript

_MAX_UNDECIDED_BYTES: Final = 128 * 1024


class Tap:
    def __init__(self, registry: Registry, recording: Recording, connection: Connection) -> None:
        self.recording = recording
        self._registry = registry
        self._connection = connection
        self._stack_at_start = connection.stack
        self._transcript: Transcript | None = None
        self._undecided: list[tuple[bool, float, bytes]] = []
        """The traffic that came before it was known whether the trace wants the connection."""
        self._undecided_bytes = 0

    def received(self, data: bytes) -> None:
        self._record(not self._connection.dialled, data)

    def sent(self, data: bytes) -> None:
        self._record(self._connection.dialled, data)

    def ended(self) -> None:
        if self._transcript is not None:
            self.recording.add(self._transcript.closing(time.time()), 0)

    def _record(self, from_client: bool, data: bytes) -> None:
        if self._transcript is not None:
            self.recording.add(self._transcript.carrying(from_client, time.time(), data), len(data))
            return
        self._undecided.append((from_client, time.time(), data))
        self._undecided_bytes += len(data)
        connection = self._connection
        wanted = self.recording.wants(connection)
        if wanted:
            here, there = connection.addresses()
            ends = (here, there) if self._connection.dialled else (there, here)
            self._transcript = Transcript(self._registry, self._stack_at_start, *ends)
            self.recording.connections += 1
            for chunk in self._undecided:
                self.recording.add(self._transcript.carrying(*chunk), len(chunk[2]))
            self._undecided = []
        elif wanted is False or self._undecided_bytes > _MAX_UNDECIDED_BYTES:
            connection.remove_tap(self)
