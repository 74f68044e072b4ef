# parleymq: compiled
"""The header `x-delay`, which a delaying exchange reads."""

from __future__ import annotations

from parleymq.stacks.model.formats.conversion import describe, format_of
from parleymq.stacks.model.message import LATEST_MS, Message


def delay_ms(message: Message) -> int:
    delay = (describe(message).properties or {}).get("x-delay")
    if isinstance(delay, str) and delay.isdecimal() and len(delay) < 20:
        return int(delay)
    return int(delay) if isinstance(delay, int | float) and 0 < delay < 2.0**70 else 0


def mark_as_waited(message: Message) -> None:
    """A negative `x-delay` says how long the message waited, and no exchange delays it again."""
    format_of(message).annotate(message, {"x-delay": -min(delay_ms(message), LATEST_MS)})
