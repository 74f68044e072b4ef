import collections
import warnings
from pathlib import Path
from typing import Any

import click

from parleymq.admin import Admin, UnsavedWarning
from parleymq.cli import options
from parleymq.cli.terminal import printable
from parleymq.stacks.mgmt.engine.features import FAMILY
from parleymq.stacks.model.errors import NotFound, PreconditionFailed
from parleymq.stacks.model.values import pack_value
from parleymq.swiftlets.ha import identity
from parleymq.swiftlets.ha.set_aside import read_entries
from parleymq.swiftlets.store.disk import Disk
from parleymq.swiftlets.store.errors import StoreError

_CHUNK_BYTES = 4 * 2**20


@click.group("ha")
@options.pins_option
def command() -> None:
    """Recover an HA group, and what its instances have set aside."""


@command.command("id")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def show_id(folder: Path) -> None:
    """Print the id of the instance in a data FOLDER, for --ha-force.

    A folder that has none, such as a restored backup, is given one. It is then an HA instance's.
    """
    disk = Disk(folder)
    try:
        if identity.FILE not in disk.names():
            disk.lock()
        click.echo(identity.Identity(disk).id)
    except (StoreError, OSError) as error:
        raise click.ClickException(str(error)) from error
    finally:
        disk.unlock()


@command.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@options.connection_options
def recover(file: Path) -> None:
    """Put the messages of a set-aside FILE back in their queues, and list what cannot come back.

    It is safe to run again, and on each instance's file: no message comes back twice.
    """
    with (
        Admin(options.url(), pins=options.pins(), registry=options.registry(FAMILY)) as admin,
        warnings.catch_warnings(action="error", category=UnsavedWarning),
    ):
        recovery = _Recovery(admin)
        try:
            for entry in read_entries(file):
                recovery.take(entry)
            recovery.list_definitions()
        except (StoreError, UnsavedWarning) as error:
            raise click.ClickException(f"{error}; keep {file}") from error
        finally:
            recovery.list_queues()
    if recovery.problems:
        raise click.ClickException(f"some messages are not back; keep {file}, and run this again")
    _say(f"every readable message of {file} is back, and the file can be removed")


class _Recovery:
    def __init__(self, admin: Admin) -> None:
        self.problems: dict[str, str] = {}
        """The error that stopped each queue. Such a queue gets no more messages, to keep order."""
        self._admin = admin
        self._counts: dict[str, collections.Counter[str]] = {}
        self._definitions: list[Any] = []

    def take(self, entry: dict[str, Any]) -> None:
        if "definitions" in entry:
            self._definitions.append(entry["definitions"])
        for queue_index in entry.get("queue_indexes", ()):
            self._take_queue_index(
                queue_index | {"messages": entry["messages"], "sound": entry["sound"]}
            )
        if entry.get("unreadable"):
            _say(f"lost: {entry['unreadable']} messages, which were damaged on the instance's disk")
        if entry.get("lost_commits"):
            _say("lost: whatever was in the commits that were damaged on the instance's disk")

    def list_definitions(self) -> None:
        """Print the definitions that differ. Call it last: recovery declares queues too."""
        for definitions in self._definitions:
            differing = self._admin.run("/ha", "compare_set_aside", definitions=definitions)
            for kind, key, was_deleted in differing:
                change, name = "deletion" if was_deleted else "definition", key.replace("\0", " ")
                _say(f"not brought back: the {change} of the {kind} {name!r}; repeat it if wanted")

    def list_queues(self) -> None:
        for label, counts in self._counts.items():
            words = [f"{counts['brought']} brought back"]
            if counts["known"]:
                words.append(f"{counts['known']} were back already")
            if counts["made"]:
                words.append("and it was declared again")
            if label in self.problems:
                left = counts["all"] - counts["brought"] - counts["known"]
                words.append(f"{left} not brought back: {self.problems[label]}")
            _say(f"{label}: {', '.join(words)}")

    def _take_queue_index(self, queue_index: dict[str, Any]) -> None:
        if saved := queue_index.get("definition"):
            label = f"{queue_index['kind']} {saved['name']!r} in vhost {saved['vhost']!r}"
        elif owner := queue_index.get("owner"):
            label = f"{owner['name']} in vhost {owner['vhost']!r}"
            self.problems[label] = "they could replace newer ones; publish them again if wanted"
        else:
            label = "a queue without a name"
            self.problems[label] = "its definition was damaged"
        counts = self._counts.setdefault(label, collections.Counter())
        counts["all"] += sum(end - first for first, end in queue_index["runs"])
        if label in self.problems:
            return
        try:
            outcome = self._send(pack_value(queue_index))
        except (NotFound, PreconditionFailed) as error:
            outcome = {"problem": str(error)}
        if problem := outcome.pop("problem"):
            self.problems[label] = problem
        counts.update(outcome)

    def _send(self, data: bytes) -> Any:
        for at in range(0, len(data), _CHUNK_BYTES):
            piece, is_last = data[at : at + _CHUNK_BYTES], at + _CHUNK_BYTES >= len(data)
            outcome = self._admin.run("/ha", "take_set_aside", piece=piece, is_last=is_last)
        return outcome


def _say(line: str) -> None:
    click.echo(printable(line))
