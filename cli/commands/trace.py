import contextlib
import gzip
import io
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final, cast

import click

from parleymq.cli import options

_GZIP_MAGIC: Final = b"\x1f\x8b"
_READ_BYTES: Final = 256 * 1024


class _ProgressFile(io.FileIO):
    on_read: Callable[[int], None]

    def readinto(self, buffer: Any, /) -> int:
        size = super().readinto(buffer) or 0
        self.on_read(size)
        return size


@click.command("trace")
@click.argument("capture", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "-o",
    "--output",
    "page",
    type=click.Path(dir_okay=False, path_type=Path),
    envvar="PARLEYMQ_OUTPUT",
    metavar="PAGE.html",
    help="Write a self-contained page instead of lines.",
)
@click.option(
    "--json", "as_json", is_flag=True, envvar="PARLEYMQ_JSON", help="Print one JSON object a line."
)
@options.plugin_option
def command(capture: Path, page: Path | None, as_json: bool) -> None:
    """Explain a pcap or pcapng capture, or a live trace, frame by frame."""
    # Imported here, so that `parleymq --help` does not load dpkt.
    from parleymq.cli.trace.analysis import Analysis
    from parleymq.cli.trace.capture import Capture, NotACapture
    from parleymq.cli.trace.events import Output
    from parleymq.cli.trace.lines import JsonLines, TextLines
    from parleymq.cli.trace.page import Page

    if page and page.exists() and page.samefile(capture):
        raise click.UsageError("the page would overwrite the capture; give -o another name")
    registry = options.registry()
    prints = as_json or not page
    with contextlib.ExitStack() as stack:
        try:
            packets = Capture(_open_capture(capture, stack, prints))
        except NotACapture as error:
            raise click.ClickException(f"cannot read {capture}: {error}") from error
        outputs: list[Output] = []
        if prints:
            out = cast(io.TextIOWrapper, sys.stdout)
            out.reconfigure(errors="backslashreplace", write_through=False)
            outputs.append(JsonLines(out) if as_json else TextLines(out))
        if page:
            # The page holds message bodies, so only its owner may read it.
            page.touch(0o600)
            file = stack.enter_context(page.open("w", encoding="utf-8", errors="replace"))
            outputs.append(Page(file, capture.name))
        Analysis(registry, outputs).run(packets)
    sys.stdout.flush()


def _open_capture(capture: Path, stack: contextlib.ExitStack, prints: bool) -> io.BufferedIOBase:
    """Open the capture, gzipped or not.

    A progress bar shows the reading, unless the trace is printed on the same terminal.
    """
    bar: Any = click.progressbar(
        length=max(1, capture.stat().st_size),
        label="Reading",
        file=sys.stderr,
        hidden=not sys.stderr.isatty() or (prints and sys.stdout.isatty()),
    )
    raw = _ProgressFile(capture)
    raw.on_read = stack.enter_context(bar).update
    file = stack.enter_context(io.BufferedReader(raw, _READ_BYTES))
    return gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file
