"""The router's log. Text from outside goes in with %r, so that it cannot act on a terminal."""

import logging
from typing import Final

_BURST: Final = 20
_WINDOW_SECONDS: Final = 10


class RateLimit(logging.Filter):
    """Lets each kind of line through a few times in a window, then says how many it held back."""

    def __init__(self) -> None:
        super().__init__()
        self._windows: dict[object, tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        kind = (record.pathname, record.lineno, record.msg)
        began, count = self._windows.get(kind, (record.created, 0))
        if record.created - began > _WINDOW_SECONDS:
            if count > _BURST:
                record.msg = f"{record.msg} ({count - _BURST} more like it were not logged)"
            began, count = record.created, 0
        self._windows[kind] = (began, count + 1)
        return count < _BURST


def limited_log(name: str) -> logging.Logger:
    """Return a rate-limited logger, for events that a peer can cause at will."""
    log = logging.getLogger(f"parleymq.{name}")
    if not log.filters:
        log.addFilter(RateLimit())
    return log


def configure_log(level: str) -> None:
    logging.getLogger("parleymq").setLevel(level.upper())
