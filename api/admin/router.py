"""What can be done to one router. Entities are dicts of their properties, with a `name`.

Every method takes an entity's name as well as its path.
"""

import builtins
import contextlib
import functools
import itertools
import os
import time
import warnings
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, Final, TypeVar

import attrs

from parleymq.negotiation import NegotiationError
from parleymq.stacks.kit.verifier import Verifier
from parleymq.stacks.mgmt.engine import hints
from parleymq.stacks.mgmt.engine.changes import Changes, Row
from parleymq.stacks.mgmt.engine.client import Pending
from parleymq.stacks.mgmt.engine.features import PUSHED_UPDATES
from parleymq.stacks.mgmt.engine.paths import Path
from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.errors import (
    AccessRefused,
    ConnectionLost,
    NotFound,
    ParleyError,
    PreconditionFailed,
    ProtocolError,
    QueueFull,
)

from . import files, ordering, remote_move
from .connection import AdminConnection, NoAnswer
from .names import Names
from .results import Cause, Imported, Progress, StackUse, Stranded, UnsavedWarning, Update

A = TypeVar("A", bound=attrs.AttrsInstance)
Rows = builtins.list[Row]

_LIKE_QUEUES: Final = ("queues", "subscriptions", "backlogs")
_STAGES: Final = {"move": "moving", "requeue": "moving", "import": "importing"}
"""These built-in commands may take long, also on a router that reports no progress."""


class ManagedRouter:
    def __init__(
        self,
        name: str,
        vhost: str,
        connections: Callable[[str], AdminConnection],
        progress: Callable[[Progress], None] | None = None,
    ) -> None:
        self.name = name
        self.vhost = vhost
        """The virtual host whose queues, exchanges, policies and permissions the paths refer to."""
        self._connection = functools.partial(connections, name)
        self._connections = connections
        self._progress = progress

    @property
    def release(self) -> int:
        return self._connection().logged_in().release

    @property
    def version(self) -> int:
        """The negotiated version of the management protocol."""
        return self._connection().logged_in().stack.version

    @property
    def _names(self) -> Names:
        return Names(lambda operation, path: self._read(operation, path).value)

    # The tree.

    def resolve(self, name: str, command: str = "", changes: bool = False) -> str:
        """Return the path that a name or path means, for an entity's command or for a change."""
        return str(self._names.path(name, command, changes))

    def resolve_new(self, name: str) -> str:
        """Return the path of the entity that `create` would make."""
        return str(self._names.new_path(name))

    def describe(self, path: str = "/") -> Rows:
        """Return the declaration of the path's collection, or of all collections for `/`."""
        found: Rows = self._read("describe", self.resolve(path)).value
        return found

    def list(
        self,
        path: str,
        properties: Sequence[str] = (),
        match: str = "",
        *,
        sort: str | Sequence[str] = (),
        limit: int | None = None,
    ) -> Rows:
        """A collection's entities, by name. `match` is a pattern with `*` and `?`.

        `sort` names properties to sort by, as in `"-ready"` for the fullest queue first.
        """
        path, keys = self.resolve(path), ordering.sort_keys(sort)
        rows = self._read("list", path, self._filter(path, properties, match, keys)).rows
        return ordering.ordered(rows, keys, limit)

    def get(self, path: str) -> Row:
        """All properties of one entity."""
        found: Row = self._read("get", self.resolve(path)).value
        return found

    def create(self, path: str, /, **values: Any) -> str:
        """Create an entity and return its name. The router chooses the name of a binding."""
        path = self.resolve_new(path)
        declared = self.describe(path)[0]["properties"]
        name = str(self._change("create", path, _with_verifiers(declared, values)))
        if Path.parse(path).collection == "users":
            self._warn_of_locked_out_links()
        return name

    def set(self, path: str, /, **values: Any) -> None:
        path = self.resolve(path, changes=True)
        declared = self.describe(path)[0]["properties"]
        self._change("update", path, _with_verifiers(declared, values))

    def delete(self, path: str) -> None:
        path = self.resolve(path, changes=True)
        self.describe(path)
        self._change("delete", path, {})

    def run(self, path: str, command: str, /, **values: Any) -> Any:
        """Run one of an entity's commands."""
        path = self.resolve(path, command)
        collection = self.describe(path)[0]
        declared: Row = next((c for c in collection["commands"] if c["name"] == command), {})
        values = _with_verifiers(declared.get("parameters", []), values)
        is_move = command == "move" and collection["name"] in _LIKE_QUEUES
        if is_move and isinstance(values.get("to"), str):
            values["to"] = self._names.name(values["to"], "queues", "streams")
            self._check_remote_move(path, values["to"], values)
        arguments: dict[str, Any] = {"command": command, "values": values}
        if self._progress is None or not declared.get("reports_progress", command in _STAGES):
            return self._change("run", path, arguments)
        if "reports_progress" in declared:
            arguments["progress"] = True
        report = functools.partial(self._report_latest, _STAGES.get(command, command))
        return self._change("run", path, arguments, report)

    def watch(
        self,
        path: str,
        properties: Sequence[str] = (),
        match: str = "",
        interval: float = 1,
        push: bool | None = None,
        *,
        sort: str | Sequence[str] = (),
        limit: int | None = None,
    ) -> Generator[Update]:
        """The entities as they are now, and again after each change.

        The router pushes the changes where its version can, and otherwise is polled. `push`
        insists on one or the other.
        """
        path, keys = self.resolve(path), ordering.sort_keys(sort)
        self.describe(path)
        stack = self._connection().logged_in().stack
        if push:
            stack.require(PUSHED_UPDATES, self._connection().options.installed)
        pushed = push is not False and PUSHED_UPDATES in stack.features
        source = self._pushed if pushed else self._polled
        return _updates(
            source(path, self._filter(path, properties, match, keys), interval), keys, limit
        )

    # Queues.

    def why(self, queue: str) -> builtins.list[Cause]:
        """Why the queue is not draining."""
        return [_record(Cause, row) for row in self._on_queue(queue, "why")]

    def purge(self, queue: str) -> int:
        return int(self._on_queue(queue, "purge")["purged"])

    def view(self, queue: str, count: int = 10, selector: str = "", body_bytes: int = 1024) -> Rows:
        values = {"count": count, "selector": selector, "body_bytes": body_bytes}
        return builtins.list(self._on_queue(queue, "view", **values))

    def move(self, queue: str, to: str, count: int | None = None, selector: str = "") -> int:
        """Move ready messages to another queue, which may be `NAME@ROUTER`."""
        values = _selection(count, selector)
        return int(self._on_queue(queue, "move", to=to, **values)["moved"])

    def requeue(self, queue: str, count: int | None = None, selector: str = "") -> int:
        """Send dead letters back to the queues in which they died."""
        return int(self._on_queue(queue, "requeue", **_selection(count, selector))["requeued"])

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

    def retire(
        self, family: str, version: int | None = None, force: bool = False
    ) -> builtins.list[str]:
        """Stop serving a stack. Returns the users of it that `force` has cut off.

        Without `version`, `family` is the stack's name or path, such as `smqp/400`.
        """
        return builtins.list(
            self.run(self._stack(family, version), "retire", force=force)["cut_off"]
        )

    def reinstate(self, family: str, version: int | None = None) -> None:
        """Serve a retired stack again."""
        path = self._stack(family, version)
        commands = [each["name"] for each in self.describe(path)[0]["commands"]]
        self.run(path, "reinstate" if "reinstate" in commands else "restore")

    restore = reinstate
    """This is its name in 0.1.0, whose routers know the command by no other."""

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
            self._report("copying", starts[name] + offset, total, "bytes")
            values = {"file": name, "offset": offset}
            return bytes(
                self._change("run", "/store", {"command": "read_snapshot", "values": values})
            )

        sizes = {each["file"]: each["bytes"] for each in self.run("/store", "snapshot")}
        *offsets, total = itertools.accumulate(sizes.values(), initial=0)
        starts = dict(zip(sizes, offsets, strict=True))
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
        return int(total)

    def _warn_of_locked_out_links(self) -> None:
        """The first user ends the guest, as whom a neighbour may have logged in."""
        # The change is made, and may itself have ended this login.
        with contextlib.suppress(ParleyError):
            for link in self.list("/links", ["state", "problem"]):
                if link["state"] == "up" and link["problem"]:
                    problem = f"the link from {link['name']!r} is locked out: {link['problem']}"
                    warnings.warn(problem, stacklevel=3)

    def _on_queue(self, queue: str, command: str, **values: Any) -> Any:
        return self.run(str(self._names.of("queues", queue)), command, **values)

    def _check_remote_move(self, path: str, to: str, values: Mapping[str, Any]) -> None:
        """Look at a queue on another router first, since the router that sends cannot."""
        if "@" not in to or self._names.exists(Path("queues", to)):
            return
        destination = Destination.parse(to)
        name, router = destination.name, destination.router
        if router == self.name or router not in self._read("routers", "/").value:
            return
        try:
            target = ManagedRouter(router, self.vhost, self._connections).get(f"/queues/{name}")
        except NotFound as error:
            raise NotFound(f"nothing was moved: on router {router}, {error}") from error
        except (AccessRefused, ConnectionLost, NegotiationError) as error:
            warnings.warn(f"cannot see whether {to!r} has room: {error}", stacklevel=3)
            return
        count = "1" if values.get("ref") else str(values.get("count"))
        most = int(count) if count.isdecimal() and len(count) <= 18 else None
        if problem := remote_move.obstacle(self.get(path), target, most):
            raise QueueFull(f"nothing was moved: queue {name!r} on router {router} {problem}")

    def _stack(self, family: str, version: int | None) -> str:
        name = family.removeprefix("/stacks/") if version is None else f"{family}/{version}"
        if not any(row["name"] == name for row in self.list("/stacks", ["name"])):
            stack = name.replace("/", " ")
            raise NotFound(f"router {self.name} (release {self.release}) has no {stack}")
        return f"/stacks/{name}"

    def _filter(
        self, path: str, properties: Sequence[str], match: str, keys: builtins.list[str]
    ) -> dict[str, Any]:
        if keys:
            properties = ordering.with_keys(properties, keys, self.describe(path)[0]["properties"])
        return {"properties": [*properties], "match": match}

    def _report(self, stage: str, done: int = 0, total: int | None = None, unit: str = "") -> None:
        if self._progress is not None:
            self._progress(
                Progress(router=self.name, stage=stage, done=done, total=total, unit=unit)
            )

    def _report_latest(self, first_stage: str, pending: Pending) -> None:
        """Report each stage's latest count, and keep the last one to repeat while none comes."""
        if not pending.rows:
            self._report(first_stage)
        for row in {row["stage"]: row for row in pending.rows}.values():
            self._report(row["stage"], row["done"], row["total"], row["unit"])
        del pending.rows[:-1]

    def _ask(
        self,
        operation: str,
        path: str,
        arguments: Mapping[str, Any],
        meanwhile: Callable[[Pending], None] | None = None,
    ) -> Pending:
        connection = self._connection()
        try:
            return connection.answer(
                connection.ask(operation, self.vhost, path, arguments), meanwhile
            )
        except ParleyError as error:
            hints.respell(error, hints.in_python)
            raise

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

    def _change(
        self,
        operation: str,
        path: str,
        arguments: Mapping[str, Any],
        meanwhile: Callable[[Pending], None] | None = None,
    ) -> Any:
        """Send a change, which is never repeated.

        Callers read first, to be sure that the connection is alive.
        """
        pending = self._ask(operation, path, arguments, meanwhile)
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
                    raise hints.respell(pending.error, hints.in_python)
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


def _updates(
    changes: Generator[dict[str, Any]], keys: list[str], limit: int | None
) -> Generator[Update]:
    rows: dict[str, Row] = {}
    try:
        for number, change in enumerate(changes):
            changed = {row["name"]: row for row in change["changed"]}
            rows |= changed
            for name in change["removed"]:
                del rows[name]
            if changed or change["removed"] or not number:
                current = ordering.ordered([row for _, row in sorted(rows.items())], keys, limit)
                yield Update(rows=current, changed=[*changed], removed=change["removed"])
    finally:
        changes.close()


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
