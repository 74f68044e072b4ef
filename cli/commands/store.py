import asyncio
import collections
import contextlib
from collections.abc import Iterator
from pathlib import Path

import click

from parleymq.cli.options import definitions_option
from parleymq.cli.terminal import printable
from parleymq.swiftlets.queues.lane import LANE_BITS
from parleymq.swiftlets.queues.mending import mend, owners
from parleymq.swiftlets.store.disk import Disk
from parleymq.swiftlets.store.errors import StoreError
from parleymq.swiftlets.store.salvage import salvage
from parleymq.swiftlets.store.survey import Survey

_EXISTING = click.Path(exists=True, file_okay=False, path_type=Path)


@click.group("store")
@definitions_option
def command() -> None:
    """Check or repair the data folder of a router that is stopped."""


@command.command()
@click.argument("data", type=_EXISTING, envvar="PARLEYMQ_DATA", default="parleymq-data")
def check(data: Path) -> None:
    """Read every checksum, and report damage by file and offset."""
    with _locked(data) as disk:
        survey = _survey(disk)
    if survey.problems:
        raise click.ClickException(f"{data} is damaged; `parleymq store repair` saves the rest")
    waiting = sum(ids.count for ids in survey.contents.shelves.values())
    click.echo(f"{data} is sound, and holds {waiting} messages")


@command.command()
@click.argument("data", type=_EXISTING)
@click.argument("new", type=click.Path(file_okay=False, path_type=Path))
def repair(data: Path, new: Path) -> None:
    """Save all that is readable in DATA into the folder NEW, and list what was lost."""
    if new.exists() and any(new.iterdir()):
        raise click.ClickException(f"{new} is not empty; name a new folder")
    with _locked(data) as source:
        survey = _survey(source)
        for change in mend(survey.contents):
            click.echo(printable(change))
        with _locked(new) as target:
            by_shelf = asyncio.run(salvage(survey, source, target))
    lost: collections.Counter[int] = collections.Counter()
    for shelf, count in by_shelf.items():
        lost[shelf >> LANE_BITS] += count
    names = owners(survey.contents)
    for number, count in lost.items():
        click.echo(printable(f"{names[number]} has lost {count} messages"))
    if any("a block fails" not in problem for problem in survey.problems):
        click.echo("whole commits are lost too, with whatever they sent, acknowledged or defined")
    click.echo(f"saved; start with: parleymq serve --data {new}")


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[Disk]:
    disk = Disk(folder)
    try:
        disk.lock()
        yield disk
    except StoreError as error:
        raise click.ClickException(str(error)) from error
    finally:
        disk.unlock()


def _survey(disk: Disk) -> Survey:
    survey = Survey(disk)
    for problem in survey.problems:
        click.echo(printable(problem))
    return survey
