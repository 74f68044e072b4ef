"""What can be done to one router. Entities are dicts of their properties, with a `name`."""

import builtins
import contextlib
import functools
import os
import time
import warnings
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, TypeVar

import attrs

from parleymq.stacks.kit.verifier import Verifier
from parleymq.stacks.mgmt.engine.changes import Changes, Row
from parleymq.stacks.mgmt.engine.client import Pending
from parleymq.stacks.mgmt.engine.features import PUSHED_UPDATES
from parleymq.stacks.mgmt.engine.paths import Path
from parleymq.stacks.model.errors import (
    ConnectionLost,
    NotFound,
    ParleyError,
    PreconditionFailed,
    ProtocolError,
)

from . import files
from .connection import AdminConnection, NoAnswer
from .results import Cause, Imported, StackUse, Stranded, UnsavedWarning, Update

A = TypeVar("A", bound=attrs.AttrsInstance)
Rows = builtins.list[Row]


class ManagedRouter:
    def __init__(
        self, name: str, vhost: str, connections: Callable[[str], AdminConnection]
    ) -> None:
        self.name = name
        self.vhost = vhost
        """The virtual host whose queues, exchanges, policies and permissions the paths refer to."""
        self._connection = functools.partial(connections, name)

    @property
    def release(self) -> int:
        return self._connection().logged_in().release

    @property
    def version(self) -> int:
        """The negotiated version of the management protocol."""
        return self._connection().logged_in().stack.version

    # The tree.

    def describe(self, path: str = "/") -> Rows:
        """Return the declaration of the path's collection, or of all collections for `/`."""
        found: Rows = self._read("describe", path).value
        return found

    def list(self, path: str, properties: Sequence[str] = (), match: str = "") -> Rows:
        """A collection's entities, by name. `match` is a pattern with `*` and `?`."""
        return self._read("list", path, _filter(properties, match)).rows

    def get(self, path: str) -> Row:
        """All properties of one entity."""
        found: Row = self._read("get", path).value
        return found

    def create(self, path: str, /, **values: Any) -> str:
        """Create an entity and return its name. The router chooses the name of a binding."""
        declared = self.describe(path)[0]["properties"]
        name = str(self._change("create", path, _with_verifiers(declared, values)))
        if Path.parse(path).collection == "users":
            self._warn_of_locked_out_links()
        return name

    def set(self, path: str, /, **values: Any) -> None:
        declared = self.describe(path)[0]["properties"]
        self._change("update", path, _with_verifiers(declared, values))

    def delete(self, path: str) -> None:
        self.describe(path)
        self._change("delete", path, {})

    def run(self, path: str, command: str, /, **values: Any) -> Any:
        """Run one of an entity's commands."""
        commands = [each for each in self.describe(path)[0]["commands"] if each["name"] == command]
        values = _with_verifiers(commands[0]["parameters"] if commands else [], values)
        return self._change("run", path, {"command": command, "values": values})

    def watch(
        self,
        path: str,
        properties: Sequence[str] = (),
        match: str = "",
        interval: float = 1,
        push: bool | None = None,
    ) -> Generator[Update]:
        """The entities as they are now, and again after each change.

        The router pushes the changes where its version can, and otherwise is polled. `push`
        insists on one or the other.
        """
        self.describe(path)
        stack = self._connection().logged_in().stack
        if push:
            stack.require(PUSHED_UPDATES, self._connection().options.installed)
        pushed = push is not False and PUSHED_UPDATES in stack.features
        source = self._pushed if pushed else self._polled
        return _updates(source(path, _filter(properties, match), interval))

    # Queues.

    def why(self, queue: str) -> builtins.list[Cause]:
        """Why the queue of this name is not draining."""
        return [_record(Cause, row) for row in self.run(f"/queues/{queue}", "why")]

    def purge(self, queue: str) -> int:
        return int(self.run(f"/queues/{queue}", "purge")["purged"])

    def view(self, queue: str, count: int = 10, selector: str = "", body_bytes: int = 1024) -> Rows:
        values = {"count": count, "selector": selector, "body_bytes": body_bytes}
        return builtins.list(self.run(f"/queues/{queue}", "view", **values))

    def move(self, queue: str, to: str, count: int | None = None, selector: str = "") -> int:
        values = _selection(count, selector)
        return int(self.run(f"/queues/{queue}", "move", to=to, **values)["moved"])

    def requeue(self, queue: str, count: int | None = None, selector: str = "") -> int:
        """Send dead letters back to the queues in which they died."""
        return int(
            self.run(f"/queues/{queue}", "requeue", **_selection(count, selector))["requeued"]
        )

    # Versions.

    def versions(self) -> builtins.list[StackUse]:
        found = []
        for row in self.list("/stacks"):
            family, _, version = row["name"].partition("/")
            found.append(_record(StackUse, row | {"family": family, "version": int(version)}))
        return sorted(found, key=lambda use: (use.family, use.version))

    def check_release(self, release: int) -> builtins.list[Stranded]:
        """What would become of today's users if the router went back to that release."""
        return [_record(Stranded, r) for r in self.run("/router", "check_release", release=release)]

    def retire(self, family: str, version: int, force: bool = False) -> builtins.list[str]:
        """Stop serving a stack. Returns the users of it that `force` has cut off."""
        return builtins.list(self._on_stack(family, version, "retire", force=force)["cut_off"])

    def restore(self, family: str, version: int) -> None:
        self._on_stack(family, version, "restore")

    # Definitions and backups.

    def export_definitions(self) -> dict[str, Any]:
        """Return the definitions in RabbitMQ's layout. Keep them private: they hold verifiers."""
        return dict(self.run("/router", "export"))

    def import_definitions(
        self, document: Mapping[str, Any], dry_run: bool = False, skip_unsupported: bool = False
    ) -> Imported:
        options = {"dry_run": dry_run, "skip_unsupported": skip_unsupported}
        result = self.run("/router", "import", document=dict(document), **options)
        if document.get("users"):
            self._warn_of_locked_out_links()
        return _record(Imported, result)

    def backup(self, file: str | os.PathLike[str]) -> int:
        """Write a snapshot of the store to a local tar file, and return the store's size."""

        def read(name: str, offset: int) -> bytes:
            values = {"file": name, "offset": offset}
            return bytes(
                self._change("run", "/store", {"command": "read_snapshot", "values": values})
            )

        sizes = {each["file"]: each["bytes"] for each in self.run("/store", "snapshot")}
        connection = self._connection()
        try:
            files.write_backup(file, sizes, read)
        except BaseException:
            if connection.is_open():
                # Ending a snapshot that was read whole would count as a backup, so replace it.
                self.run("/store", "snapshot")
            raise
        finally:
            if connection.is_open():
                self.run("/store", "end_snapshot")
        return sum(sizes.values())

    def _warn_of_locked_out_links(self) -> None:
        """The first user ends the guest, as whom a neighbour may have logged in."""
        # The change is made, and may itself have ended this login.
        with contextlib.suppress(ParleyError):
            for link in self.list("/links", ["state", "problem"]):
                if link["state"] == "up" and link["problem"]:
                    problem = f"the link from {link['name']!r} is locked out: {link['problem']}"
                    warnings.warn(problem, stacklevel=3)

    def _on_stack(self, family: str, version: int, command: str, **values: Any) -> Any:
        if not any((use.family, use.version) == (family, version) for use in self.versions()):
            raise NotFound(f"router {self.name} (release {self.release}) has no {family} {version}")
        return self.run(f"/stacks/{family}/{version}", command, **values)

    def _ask(self, operation: str, path: str, arguments: Mapping[str, Any]) -> Pending:
        connection = self._connection()
        return connection.answer(connection.ask(operation, self.vhost, path, arguments))

    def _read(
        self, operation: str, path: str, arguments: Mapping[str, Any] | None = None
    ) -> Pending:
        """Send a read, and repeat it once if the router has restarted or a link lost a frame."""
        try:
            return self._ask(operation, path, arguments or {})
        except NoAnswer:
            raise
        except (ConnectionLost, ProtocolError):
            return self._ask(operation, path, arguments or {})

    def _change(self, operation: str, path: str, arguments: Mapping[str, Any]) -> Any:
        """Send a change, which is never repeated.

        Callers read first, to be sure that the connection is alive.
        """
        pending = self._ask(operation, path, arguments)
        if pending.unsaved:
            problem = (
                f"router {self.name} has a full disk, or too few copies in its HA group:"
                " this is saved once there is room, or a standby"
            )
            warnings.warn(problem, UnsavedWarning, stacklevel=3)
        return pending.value

    def _pushed(
        self, path: str, arguments: Mapping[str, Any], interval: float
    ) -> Generator[dict[str, Any]]:
        connection = self._connection()
        end = connection.logged_in()
        pending = end.watch(self.vhost, path, arguments, int(interval * 1000))
        try:
            while True:
                connection.restart_timeout()
                connection.wait(lambda: bool(pending.updates) or pending.done, interval)
                if pending.error is not None:
                    raise pending.error
                yield pending.updates.popleft()
                connection.keep_alive()
                connection.flush()
        finally:
            end.unwatch(pending)
            connection.flush()

    def _polled(
        self, path: str, arguments: Mapping[str, Any], interval: float
    ) -> Generator[dict[str, Any]]:
        changes = Changes()
        while True:
            changes.see(self._read("list", path, arguments).rows)
            yield changes.finish()
            time.sleep(interval)


def _updates(changes: Generator[dict[str, Any]]) -> Generator[Update]:
    rows: dict[str, Row] = {}
    try:
        for number, change in enumerate(changes):
            changed = {row["name"]: row for row in change["changed"]}
            rows |= changed
            for name in change["removed"]:
                del rows[name]
            if changed or change["removed"] or not number:
                current = [row for _, row in sorted(rows.items())]
                yield Update(rows=current, changed=[*changed], removed=change["removed"])
    finally:
        changes.close()


def _filter(properties: Sequence[str], match: str) -> dict[str, Any]:
    return {"properties": [*properties], "match": match}


def _selection(count: int | None, selector: str) -> dict[str, Any]:
    return {"selector": selector} | ({} if count is None else {"count": count})


def _record(kind: type[A], row: Mapping[str, Any]) -> A:
    """Build a result from a row, ignoring any keys that a later router has added."""
    return kind(**{name: row[name] for name in attrs.fields_dict(kind)})


def _with_verifiers(declared: Rows, values: dict[str, Any]) -> dict[str, Any]:
    """Replace each password with its SCRAM verifier, so that no password leaves this process."""
    for name in (each["name"] for each in declared if each["type"] == "password"):
        if name in values:
            if not isinstance(values[name], str) or not values[name]:
                raise PreconditionFailed(f"{name} must be text, and not empty")
            values[name] = Verifier.of(values[name]).text()
    return values
