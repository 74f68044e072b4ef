import asyncio
import collections
import contextlib
from collections.abc import Iterator
from pathlib import Path

import click

from parleymq.cli.options import pins_option
from parleymq.cli.terminal import printable
from parleymq.swiftlets.queues.hosts.repair import (
    describe_owners,
    malformed_definitions,
    repair_definitions,
)
from parleymq.swiftlets.queues.storage.priority_level import LEVEL_BITS
from parleymq.swiftlets.queues.storage.watermarks import invalidate_watermarks
from parleymq.swiftlets.store.disk import Disk
from parleymq.swiftlets.store.errors import StoreError
from parleymq.swiftlets.store.recovery import stream_starts
from parleymq.swiftlets.store.salvage import salvage
from parleymq.swiftlets.store.scan import FailingDisk, LogScan

_EXISTING = click.Path(exists=True, file_okay=False, path_type=Path)


@click.group("store")
@pins_option
def command() -> None:
    """Check or repair the data folder of a router that is stopped."""


@command.command()
@click.argument(
    "data", type=_EXISTING, envvar=["PARLEYMQ_DATA", "PARLEYMQ_STORE_DATA"], default="parleymq-data"
)
def check(data: Path) -> None:
    """Read every checksum, and report damage by file and offset."""
    with _scanned(data) as (_, scan):
        invalid = malformed_definitions(scan.contents)
    for kind, key in invalid:
        click.echo(printable(f"the definition of the {kind} {key!r} makes no sense"))
    if scan.problems or invalid:
        raise click.ClickException(f"{data} is damaged; `parleymq store repair` saves the rest")
    waiting = sum(ids.count for ids in scan.contents.queue_indexes.values())
    streams = len(stream_starts(scan.contents))
    more = f" besides those of {streams} stream{'s' * (streams > 1)}" if streams else ""
    click.echo(f"{data} is sound, and holds {waiting} messages{more}")


@command.command()
@click.argument("data", type=_EXISTING)
@click.argument("new", type=click.Path(file_okay=False, path_type=Path))
def repair(data: Path, new: Path) -> None:
    """Save all that is readable in DATA into the folder NEW, and list what was lost."""
    if new.exists() and any(new.iterdir()):
        raise click.ClickException(f"{new} is not empty; name a new folder")
    with _scanned(data) as (source, scan):
        for change in repair_definitions(scan.contents):
            click.echo(printable(change))
        if scan.lost_commits:
            invalidate_watermarks(scan.contents)
        target = Disk(new)
        try:
            target.lock()
            with target.staging() as staged:
                losses = asyncio.run(salvage(scan, source, staged))
        finally:
            target.unlock()
    lost = collections.Counter(losses.of_streams)
    for queue_index, count in losses.of_queue_indexes.items():
        lost[queue_index >> LEVEL_BITS] += count
    names = describe_owners(scan.contents)
    for number, count in lost.items():
        click.echo(printable(f"{names[number]} has lost {count} messages"))
    if scan.lost_commits:
        click.echo("whole commits are lost too, with whatever they sent, acknowledged or defined")
    click.echo(f"saved; start with: parleymq serve --data {new}")


@contextlib.contextmanager
def _scanned(folder: Path) -> Iterator[tuple[Disk, LogScan]]:
    disk = FailingDisk(folder)
    try:
        disk.lock_to_read()
        scan = LogScan(disk)
        scan.problems[:0] = disk.problems()
        for problem in scan.problems:
            click.echo(printable(problem))
        yield disk, scan
    except StoreError as error:
        raise click.ClickException(str(error)) from error
    finally:
        disk.unlock()
