"""Shows how far long work has come, in one line of a terminal that is drawn again and again."""

import os
import sys
import time
from typing import Final

import click

from parleymq.admin import Progress

from .terminal import printable

_REDRAW_SECONDS: Final = 0.1
_CLEAR: Final = "\r\x1b[K"


class ProgressLine:
    """It writes nothing unless it is wanted and standard error is a terminal."""

    def __init__(self, is_wanted: bool = True) -> None:
        self._is_on = is_wanted and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._stage: tuple[str, bool] | None = None
        self._began_at = self._drawn_at = 0.0

    def show(self, progress: Progress) -> None:
        now, stage = time.monotonic(), (progress.stage, progress.total is None)
        if not self._is_on or (stage == self._stage and now - self._drawn_at < _REDRAW_SECONDS):
            return
        if self._stage is None:
            self._began_at = now
        self._stage, self._drawn_at = stage, now
        text = printable(f"{_described(progress)}, {now - self._began_at:.0f} s")
        # A line that wrapped could not be drawn over.
        width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
        click.echo(_CLEAR + text[: width - 1], err=True, nl=False)

    def clear(self) -> None:
        """Make room for other output."""
        if self._stage is not None:
            self._stage = None
            click.echo(_CLEAR, err=True, nl=False)


def _described(progress: Progress) -> str:
    done, total, begun = progress.done, progress.total, f"{progress.router}: {progress.stage}"
    if not total:
        return begun
    return f"{begun} {done:,} of {total:,} {progress.unit} ({100 * done // total}%)"
