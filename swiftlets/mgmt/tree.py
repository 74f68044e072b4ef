"""One router's management tree: what every tool can do, with the checks that all of them share."""

import difflib
import fnmatch
import functools
import inspect
import logging
import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from typing import Any, Final, TypeVar

from parleymq.negotiation import PluginError
from parleymq.stacks.mgmt.engine import hints
from parleymq.stacks.mgmt.engine.changes import Row
from parleymq.stacks.mgmt.engine.paths import Path
from parleymq.stacks.model.errors import (
    AccessRefused,
    LimitExceeded,
    NotFound,
    PreconditionFailed,
    Unsupported,
)
from parleymq.swiftlets.broker.permissions import CONFIGURE, READ, WRITE
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.slices import CHEAP_ITEMS, ordered, sliced

from . import values as value_checks
from .call import MANAGEMENT, MONITORING, POLICYMAKER, Call
from .model import Collection, Given, Password, Property, Unindexed

audit = logging.getLogger("parleymq.audit")

T = TypeVar("T")

_MAX_MATCH_LENGTH: Final = 1024
_LOGGED_LENGTH: Final = 2000
_NAME: Final = r"[a-z][a-z0-9_]*"


class Tree:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._parts: list[object] = []
        self._readers = functools.lru_cache(64)(self._find_readers)
        self.collections: dict[str, Collection[Any]] = {}
        parts = kernel.registry.collect("parleymq_entities", object)
        # Built-in parts come first, so that a clash of names is blamed on the plugin.
        for plugin, part in sorted(parts, key=lambda each: not each[0].startswith("parleymq.")):
            if isinstance(part, Collection):
                if problem := self._problem(part):
                    raise PluginError(f"plugin {plugin!r} is refused: in /{part.name}, {problem}")
                self.collections[part.name] = part
            self._parts.append(part)
        # The audit log stays on, even if an administrator raises the log level.
        audit.setLevel(logging.INFO)

    def parts(self, kind: type[T]) -> list[T]:
        return [part for part in self._parts if isinstance(part, kind)]

    def describe(self, call: Call, path: Path) -> list[dict[str, Any]]:
        """Describe the path's collection or, at the root, every one that the user may see."""
        if path.collection:
            return [_described(call, self._visible(call, path), path.name)]
        return [
            _described(call, collection, "")
            for _, collection in sorted(self.collections.items())
            if call.has_tag(*_viewer_tags(collection))
        ]

    async def pages(
        self,
        call: Call,
        path: Path,
        properties: Sequence[str] = (),
        match: str = "",
        only: Sequence[str] | None = None,
    ) -> AsyncIterator[list[Row]]:
        """Yield rows in order of name, a page at a time, so that messages flow in between."""
        collection = self._visible(call, path)
        readers = self._readers(collection.name, tuple(dict.fromkeys(properties)))
        if path.name or only is not None:
            every = collection.items(call)
            items = {name: every[name] for name in only or [path.name] if name in every}
            names = list(items)
        else:
            items = await _snapshot(call.kernel.scheduler, collection.items(call), match)
            names = await ordered(call.kernel.scheduler, items)
        async for some in sliced(call.kernel.scheduler, names):
            yield [_row(name, items[name], readers) for name in some]

    async def entities(self, call: Call, path: Path, match: str) -> dict[str, Any]:
        """Return a copy of the matching `items`, which stays as it is while other work runs."""
        return await _snapshot(call.kernel.scheduler, self.items(call, path), match)

    def reader(self, call: Call, path: Path, name: str) -> Callable[[Any], Any]:
        """Return the function that reads one property of the collection's entities."""
        return _shown(self._visible(call, path), [name])[0].reader()

    def items(self, call: Call, path: Path) -> Mapping[str, Any]:
        """Return the entities themselves rather than rows, for code that only reads them."""
        return self._visible(call, path).items(call)

    def get(self, call: Call, path: Path) -> Row:
        collection = self._visible(call, path)
        readers = [(each.name, each.reader()) for each in _shown(collection, ())]
        return _row(path.name or collection.name, self._item(call, collection, path), readers)

    def create(self, call: Call, path: Path, values: Mapping[str, Any]) -> str:
        collection = self._changeable(call, path)
        if collection.create is None:
            raise Unsupported(f"nothing can be created in /{collection.name}")
        if collection.named != bool(path.name):
            problem = "needs a name" if collection.named else "takes no name, only values"
            raise PreconditionFailed(f"a new entity in /{collection.name} {problem}")
        if path.name and path.name in collection.items(call):
            raise PreconditionFailed(f"{str(path)!r} already exists")
        given = [each for each in collection.properties if each.given is not Given.NEVER]
        value_checks.require_all(given, values, str(path))
        checked = value_checks.checked(given, values, str(path))
        name = collection.create(call, path.name, **checked) or path.name
        _log(call, "created", collection, Path(collection.name, name), given, checked)
        return name

    def update(self, call: Call, path: Path, values: Mapping[str, Any]) -> None:
        collection = self._changeable(call, path)
        item = self._item(call, collection, path)
        given = [each for each in collection.properties if each.given is Given.ANY_TIME]
        for each in collection.properties:
            if each.name in values and each not in given:
                raise PreconditionFailed(f"{each.name} of {str(path)!r} cannot be changed")
        checked = value_checks.checked(given, values, str(path))
        if collection.update is None or not checked:
            raise PreconditionFailed(f"no property of {str(path)!r} was given to set")
        collection.update(call, item, **checked)
        _log(call, "set", collection, path, given, checked)

    def delete(self, call: Call, path: Path) -> None:
        collection = self._changeable(call, path)
        if collection.delete is None:
            raise Unsupported(f"nothing can be deleted from /{collection.name}")
        collection.delete(call, self._item(call, collection, path))
        _log(call, "deleted", collection, path, (), {})

    async def run(
        self, call: Call, path: Path, name: str, values: Mapping[str, Any]
    ) -> tuple[Any, bool]:
        """Run a command. Return its result, and whether it is a command that changes things."""
        collection = self._visible(call, path)
        commands = {command.name: command for command in collection.commands}
        if (command := commands.get(name)) is None:
            raise Unsupported(
                f"{self._router()} has no command {name!r} for /{collection.name};"
                f" it has {', '.join(commands) or 'none'}"
            )
        if command.changes:
            self._changeable(call, path)
        if command.private:
            call.require_tag(f"run {name}")
        item = self._item(call, collection, path)
        value_checks.require_all(command.parameters, values, name)
        checked = value_checks.checked(command.parameters, values, name)
        result = command.run(call, item, **checked)
        if command.changes:
            # This is logged before a long command ends, since it may be cut short half done.
            _log(call, f"ran {name} on", collection, path, command.parameters, checked)
        return await result if inspect.isawaitable(result) else result, command.changes

    def _find_readers(self, collection: str, properties: tuple[str, ...]) -> list[tuple[str, Any]]:
        shown = _shown(self.collections[collection], properties)
        return [(p.name, p.reader()) for p in shown if properties or p.listed]

    def _visible(self, call: Call, path: Path) -> Collection[Any]:
        if not path.collection:
            raise PreconditionFailed("give a path such as /queues or /queues/NAME")
        if (collection := self.collections.get(path.collection)) is None:
            nearest = difflib.get_close_matches(path.collection[:100], self.collections, n=1)
            hint = f"; did you mean /{nearest[0]}?" if nearest else ""
            raise NotFound(f"{self._router()} has no {'/' + path.collection!r}{hint}")
        call.require_tag(f"look at /{collection.name}", *_viewer_tags(collection))
        if collection.scoped and not call.has_tag(MONITORING):
            _require_vhost(call)
        return collection

    def _changeable(self, call: Call, path: Path) -> Collection[Any]:
        collection = self._visible(call, path)
        call.require_tag(f"change /{collection.name}", *collection.delegates)
        if collection.scoped:
            _require_vhost(call)
        return collection

    def _item(self, call: Call, collection: Collection[T], path: Path) -> T:
        if not path.name and not collection.single:
            raise PreconditionFailed(f"name an entity, as in /{collection.name}/NAME")
        items = collection.items(call)
        if path.name not in items:
            where = f" in vhost {call.vhost!r}" if collection.scoped else ""
            raise NotFound(f"there is no {str(path)!r}{where}")
        return items[path.name]

    def _router(self) -> str:
        return f"router {self._kernel.settings.name} (release {self._kernel.release})"

    def _problem(self, collection: Collection[Any]) -> str:
        if collection.name in self.collections or not re.fullmatch(_NAME, collection.name):
            return "choose a free name of lower-case letters, digits and underscores"
        parameters = [each for command in collection.commands for each in command.parameters]
        for each in (*collection.properties, *parameters):
            if each.type not in value_checks.TYPE_NAMES:
                return f"give {each.name} one of the types that Property lists"
            if each.name == "name" or not re.fullmatch(_NAME, each.name):
                return f"rename the property {each.name!r}"
        if collection.update is None and any(
            each.given is Given.ANY_TIME for each in collection.properties
        ):
            return "add `update`, for its settable properties"
        return ""


async def _snapshot(scheduler: Scheduler, items: Mapping[str, T], match: str) -> dict[str, T]:
    """Return the entities whose names match."""
    if len(match) > _MAX_MATCH_LENGTH:
        raise LimitExceeded(f"match is limited to {_MAX_MATCH_LENGTH} characters")
    if isinstance(items, Unindexed):
        slices, most = sliced(scheduler, items.pairs()), items.max_listed
    elif match:
        slices, most = sliced(scheduler, dict(items).items(), CHEAP_ITEMS), 0
    else:
        return dict(items)
    found: dict[str, T] = {}
    async for pairs in slices:
        some = dict(pairs)
        found |= {name: some[name] for name in fnmatch.filter(some, match)} if match else some
        if 0 < most < len(found):
            raise LimitExceeded(f"a listing is limited to {most} of these; {hints.MATCH}")
    return found


def _viewer_tags(collection: Collection[Any]) -> tuple[str, ...]:
    if collection.private:
        return ()
    return (MONITORING, POLICYMAKER, MANAGEMENT) if collection.scoped else (MONITORING,)


def _may_enter(call: Call) -> bool:
    return call.has_tag() or call.user.permission(call.vhost) is not None


def _require_vhost(call: Call) -> None:
    if not _may_enter(call):
        raise AccessRefused(f"access to vhost {call.vhost!r} refused for user {call.user.name!r}")


def _is_secret(declared: Property) -> bool:
    return declared.secret or declared.type is Password


def _shown(collection: Collection[Any], names: Sequence[str]) -> list[Property]:
    shown = {each.name: each for each in collection.properties if not _is_secret(each)}
    for name in names:
        if name not in shown and name != "name":
            raise NotFound(f"/{collection.name} shows no {name!r}; it shows {', '.join(shown)}")
    return [shown[name] for name in dict.fromkeys(names or shown) if name != "name"]


def _row(name: str, item: object, readers: list[tuple[str, Any]]) -> Row:
    row = {"name": name}
    for key, read in readers:
        row[key] = read(item)
    return row


def _log(
    call: Call,
    action: str,
    collection: Collection[Any],
    path: Path,
    declared: Iterable[Property],
    values: Mapping[str, Any],
) -> None:
    secret = {each.name for each in declared if _is_secret(each)}
    words = [f"user {call.user.name!r} at {call.visit.peer} {action} {str(path)!r}"]
    if collection.scoped:
        words.append(f"in vhost {call.vhost!r}")
    for key, value in values.items():
        shown = (
            value_checks.HIDDEN if key in secret else value_checks.without_passwords(repr(value))
        )
        words.append(f"{key}={shown[:_LOGGED_LENGTH]}")
    audit.info("%s", " ".join(words))


def _described(call: Call, collection: Collection[Any], name: str) -> dict[str, Any]:
    """A tool learns what this user may do, so that it need not offer anything else."""
    may_enter = not collection.scoped or _may_enter(call)
    may_change = may_enter and call.has_tag(*collection.delegates)
    rights = call.rights()
    return {
        "may_change": may_change,
        "rights": [each for each in (CONFIGURE, WRITE, READ) if name and rights.allows(each, name)],
        "name": collection.name,
        "summary": collection.summary,
        "single": collection.single,
        "named": collection.named,
        "scoped": collection.scoped,
        "delegates": list(collection.delegates),
        "creates": collection.create is not None,
        "deletes": collection.delete is not None,
        "properties": list(map(_described_property, collection.properties)),
        "commands": [
            {
                "name": command.name,
                "summary": command.summary,
                "changes": command.changes,
                "reports_progress": command.reports_progress,
                "superseded": command.superseded,
                "may_run": (may_change or not command.changes)
                and (call.has_tag() or not command.private),
                "parameters": list(map(_described_property, command.parameters)),
            }
            for command in collection.commands
        ],
    }


def _described_property(declared: Property) -> dict[str, Any]:
    return {
        "name": declared.name,
        "type": value_checks.TYPE_NAMES[declared.type],
        "summary": declared.summary,
        "given": declared.given.value,
        "required": declared.required,
        "clearable": declared.clearable,
        "secret": _is_secret(declared),
        "listed": declared.listed,
        "figure": declared.metric,
        "choices": dict(declared.choices),
        "keys": list(map(_described_property, declared.keys)),
    }
