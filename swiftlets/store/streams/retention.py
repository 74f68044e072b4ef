# parleymq: compiled
"""Decides where a stream's spans end, and which are dropped. It drops only whole ones."""

from __future__ import annotations

from typing import Final

from .spans import StreamSpans

NO_LIMIT: Final = -1
_STEPS: Final = 8
"""A stream passes a limit by about one part in this many, before its oldest span is dropped."""
_FINEST_STEPS: Final = 256
"""No span ends before it has one part in this many of its stream, since each takes memory."""


class Retention:
    def __init__(self, spans: StreamSpans) -> None:
        self.max_bytes = NO_LIMIT
        self.max_age_ms = NO_LIMIT
        self.span_bytes = 0
        self._spans: Final = spans
        self._open_bytes = 0
        self._opened_at_ms = 0

    def set(self, max_bytes: int, max_age_ms: int, span_bytes: int) -> None:
        self.max_bytes, self.max_age_ms = max_bytes, max_age_ms
        is_unlimited = max_bytes == NO_LIMIT
        self.span_bytes = span_bytes if is_unlimited else min(span_bytes, max_bytes // _STEPS)

    def begins_span(self, size: int, time_ms: int) -> bool:
        """Count a new block, and return whether it is the first of a span."""
        is_full = self._open_bytes >= max(self.span_bytes, self._spans.size // _FINEST_STEPS)
        is_old = 0 <= self.max_age_ms <= _STEPS * (time_ms - self._opened_at_ms)
        begins = is_full or is_old or not self._open_bytes
        if begins:
            self._open_bytes, self._opened_at_ms = 0, time_ms
        self._open_bytes += size
        return begins

    def new_start(self, synced_end: int, now_ms: int) -> int:
        """Return the first offset to keep."""
        spans = self._spans
        start, size = spans.start, spans.size
        for placed in spans.placed:
            span = placed.span
            size -= span.size
            is_surplus = size > 0 and 0 <= self.max_bytes <= size
            is_old = 0 <= self.max_age_ms < now_ms - span.time_ms
            if span.end > synced_end or not (is_surplus or is_old):
                break
            start = span.end
        return start
