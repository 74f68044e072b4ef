import json
import os
import shutil
import tarfile
from pathlib import Path

import click

from parleymq.stacks.mgmt.engine.backup import LISTING
from parleymq.swiftlets.store.disk import Disk
from parleymq.swiftlets.store.end_record import record_end
from parleymq.swiftlets.store.errors import StoreError
from parleymq.swiftlets.store.layout import segment_numbers
from parleymq.swiftlets.store.recovery import recover
from parleymq.swiftlets.store.segments import CommitReader


@click.command("restore")
@click.argument("backup", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    default="parleymq-data",
    envvar=["PARLEYMQ_DATA", "PARLEYMQ_STORE_DATA"],
    show_envvar=True,
    show_default=True,
    help="The folder to restore into. It must hold no store.",
)
def command(backup: Path, data: Path) -> None:
    """Make a data folder from what `parleymq admin -c "backup FILE"` wrote."""
    disk = Disk(data)
    try:
        disk.lock()
        if segment_numbers(disk.names()):
            raise click.ClickException(f"{data} already holds a store; restore into another folder")
        with disk.staging() as staged:
            sizes = _unpack(backup, staged.folder)
            _verify(staged, sizes)
    except (tarfile.TarError, ValueError) as error:
        raise click.ClickException(f"{backup} is not a whole backup: {error}") from error
    except StoreError as error:
        raise click.ClickException(f"nothing was restored: {error}") from error
    finally:
        disk.unlock()
    start = f"parleymq serve --data {data}, and the router's former --name"
    click.echo(f"restored {sum(sizes.values())} bytes; start with: {start}")


def _unpack(backup: Path, folder: Path) -> dict[str, int]:
    """Extract the segments alone, so that no name in the archive leads out of the folder."""
    sizes: dict[str, int] = {}
    with tarfile.open(backup) as archive:
        for member in archive:
            content = archive.extractfile(member) if member.isfile() else None
            if content and member.name == LISTING and sizes and json.load(content) == sizes:
                return sizes
            if content is None or not segment_numbers([member.name]):
                raise ValueError(f"{member.name!r} does not belong in it")
            (folder / member.name).touch(0o600)
            with open(folder / member.name, "wb") as out:
                shutil.copyfileobj(content, out)
                out.flush()
                os.fsync(out.fileno())
            sizes[member.name] = member.size
    raise ValueError("its end is missing")


def _verify(disk: Disk, sizes: dict[str, int]) -> None:
    """Check every checksum, and record the log's end.

    A backup has no torn tail, so recovery must cut none, now or later.
    """
    segments = recover(disk).segments
    for segment in segments:
        segment.size = sizes[segment.name]
        commits = CommitReader(disk, segment, True)
        while commits.next():
            pass
    record_end(disk, segments, segments[-1].size, sync=True)
