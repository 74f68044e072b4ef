"""Copies streams, with their consumers' offsets and their publishers' sequences.

The router knows how far each copy has come, so the command can be interrupted and run again.
"""

import contextlib
import time
from collections.abc import Iterator
from typing import Any, Final

from parleymq.admin import Admin
from parleymq.stacks.model.errors import ConnectionLost, NotFound, ParleyError, error_from
from parleymq.stacks.model.formats.entry_runs import entry_runs

from .inventory import Tracking
from .rabbitmq import ManagementApi

_SLICE_SECONDS: Final = 5
_LOAD_BYTES: Final = 2 * 2**20
_LOAD_CHUNKS: Final = 1024
_LOAD_ENTRIES: Final = 16384
_ANY_SIZE: Final = 2**32
"""The router checks each message against its own limit."""


class StreamCopy:
    def __init__(self, admin: Admin, broker: ManagementApi, name: str) -> None:
        self._admin = admin
        self._broker = broker
        self._source = broker.streams
        self._name = name
        self._origin = f"{broker.streams.origin()} {name}"
        self._progress: dict[str, Any] = {}
        self._tracking = Tracking()
        self._last_chunk: int | None = None
        """The source's last chunk when the copy had caught up."""
        self._source_end = 0

    def obstacle(self) -> str:
        """Return why the stream cannot be copied, or "" if it can."""
        try:
            self._run("loaded")
        except NotFound:
            is_taken = any(row["name"] == self._name for row in self._admin.list("/queues"))
            return "the queue of that name here is no stream" if is_taken else ""
        return str(self._progress["obstacle"])

    def step(self) -> str:
        """Copy for a while. Return what was new in the source, or "" if nothing was."""
        try:
            return self._step()
        except ConnectionLost:
            raise
        except ParleyError as error:
            raise error_from(error.code, f"stream {self._name!r}: {error}") from error

    def position(self) -> tuple[int, int]:
        """Return the offset that the copy has reached, and about where the source ends."""
        at = self._progress.get("next", 0)
        return at, max(at, self._source_end)

    def results(self) -> Iterator[str]:
        end, same_below, first = (self._progress[key] for key in ("next", "same_below", "first"))
        offsets = self._tracking.offsets
        yield f"copied {self._name} up to offset {end}; stored offsets: {len(offsets)}"
        if same_below < end:
            yield (
                f"{self._name} was published to here meanwhile: from {same_below} on it has other"
                " offsets than in RabbitMQ, and no stored offset was moved past that"
            )
        for name in sorted(name for name, at in offsets.items() if at + 1 < first):
            yield f"{self._name} now begins at offset {first}, and {name} is at {offsets[name]}"

    def _step(self) -> str:
        # These are read first, so that they never cover a message that was not copied.
        tracking, last_chunk = (
            self._broker.tracking(self._name),
            self._source.last_chunk(self._name),
        )
        self._run("loaded")
        before, self._source_end = self._progress["next"], last_chunk or 0
        if last_chunk != self._last_chunk and not self._catch_up():
            return f"at offset {self._progress['next']} of about {last_chunk}"
        self._last_chunk, has_moved = last_chunk, tracking != self._tracking
        if has_moved:
            self._run("load", offsets=tracking.offsets, sequences=tracking.sequences)
            self._tracking = tracking
        if self._progress["next"] != before:
            return f"at offset {self._progress['next']}"
        return "offsets are still stored in RabbitMQ" if has_moved else ""

    def _catch_up(self) -> bool:
        """Return False if the time for one step ran out first."""
        until, offset = time.monotonic() + _SLICE_SECONDS, self._progress["next"]
        rows: list[list[Any]] = []
        size = entries = 0
        with contextlib.closing(self._source.chunks(self._name, offset)) as chunks:
            for chunk in chunks:
                first = max(chunk.first, offset)
                for run in entry_runs(bytes(chunk.data), _ANY_SIZE, first - chunk.first):
                    rows.append([first, chunk.time_ms, run.data])
                    first += run.records
                    size, entries = size + len(run.data), entries + run.entries
                    if size >= _LOAD_BYTES or entries >= _LOAD_ENTRIES or len(rows) == _LOAD_CHUNKS:
                        self._run("load", chunks=rows)
                        rows, size, entries = [], 0, 0
                        if time.monotonic() > until:
                            return False
        if rows:
            self._run("load", chunks=rows)
        return True

    def _run(self, command: str, **values: Any) -> None:
        path = f"/streams/{self._name}"
        self._progress = self._admin.run(path, command, source=self._origin, **values)
