"""Imports definitions, whole or not at all.

Every item is first planned, which changes nothing. A small plan is then applied in that same turn,
which is one commit. A large one would hold up every client, so its items are first written to the
store, and then applied a slice at a time. If the router stops midway, it goes on at its next start.
"""

import asyncio
import contextlib
import logging
import operator
from collections import Counter
from collections.abc import Container, Coroutine, Iterator, Mapping, Sequence
from typing import Any, Final, TypeVar

from parleymq.stacks.mgmt.engine import hints
from parleymq.stacks.model.errors import ParleyError, PreconditionFailed, Unsupported
from parleymq.swiftlets.auth.users import ADMINISTRATOR, User
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.kernel.slices import CHEAP_ITEMS, ROWS, gathered, sliced
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

from .call import Call, ToolVisit
from .definitions import PRODUCT_NAME, Fields, Item, Plan, Section, unknown_component

log = logging.getLogger("parleymq.mgmt")

T = TypeVar("T")
Entry = tuple[str, int, Fields]
"""An entry is an item, with the key of its list and its index in that list."""

_KIND: Final = "import"
_MANIFEST: Final = "whole"
"""This key is saved after the last slice. Once it exists, the import must be completed."""
_PARAMETERS: Final = "parameters"
_RABBITMQS_VERSION: Final = ("rabbitmq_version", "rabbit_version")
_ABOUT_THE_VHOST: Final = ("metadata", "limits", "default_queue_type")
"""These keys stand at the top level of a file that holds a single vhost."""
_ERRORS_NAMED: Final = 5


class Importer:
    def __init__(self, kernel: Kernel, sections: Sequence[Section]) -> None:
        self._kernel = kernel
        self._store = kernel.get(StoreSwiftlet).store
        self._sections = {(section.key, section.component): section for section in sections}
        self._orders = {section.key: section.order for section in sections}
        self._one_at_a_time = asyncio.Lock()
        self._tasks: set[asyncio.Task[Any]] = set()
        if self._store.all(_KIND):
            self._start(self._resume())

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def load(
        self, call: Call, document: Mapping[str, Any], dry_run: bool, skip_unsupported: bool
    ) -> dict[str, Any]:
        """Import the document. The import goes on even if the caller is cancelled."""
        work = self._load(call, document, dry_run, skip_unsupported)
        return await asyncio.shield(self._start(work))

    def _start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _load(
        self, call: Call, document: Mapping[str, Any], dry_run: bool, skip_unsupported: bool
    ) -> dict[str, Any]:
        async with self._one_at_a_time, contextlib.AsyncExitStack() as plans:
            entries = await gathered(
                call.kernel.scheduler, self._entries(document, call.vhost), CHEAP_ITEMS
            )
            is_own = document.get("product_name") == PRODUCT_NAME
            is_export = not is_own and not document.keys().isdisjoint(_RABBITMQS_VERSION)
            plan = plans.enter_context(Plan(call, is_export=is_export))
            changing = await self._plan_all(plan, entries)
            if (left_out := plan.all_left_out()) != plan.left_out:
                plan = plans.enter_context(Plan(call, is_export=plan.is_export, left_out=left_out))
                changing = await self._plan_all(plan, entries)
            _check(plan, dry_run or skip_unsupported)
            if not dry_run and len(entries) <= ROWS:
                plan.apply()
            elif not dry_run:
                await self._save(call, changing)
                plan.notes += await self._apply_saved(call, set(plan.unsupported))
        return {
            "applied": not dry_run,
            "changes": dict(Counter(map(operator.itemgetter(0), changing))),
            "unsupported": plan.unsupported,
            "notes": plan.notes,
        }

    async def _plan_all(self, plan: Plan, entries: list[Entry]) -> list[Entry]:
        """Return the entries that change something. The plan keeps only the last slice's steps."""
        changing: list[Entry] = []
        done = 0
        async for some in sliced(plan.call.kernel.scheduler, entries):
            plan.call.progress("checking", done, len(entries), "definitions")
            done += len(some)
            plan.steps.clear()
            changing += [entry for entry in some if self._plan(plan, entry)]
        return changing

    def _entries(self, document: Mapping[str, Any], vhost: str) -> Iterator[Entry]:
        orders, is_own = self._orders, document.get("product_name") == PRODUCT_NAME
        if not orders.keys() & document.keys():
            known = ", ".join(orders)
            raise PreconditionFailed(f"these are no definitions: there is none of {known}")
        if about := {key: document[key] for key in _ABOUT_THE_VHOST if document.get(key)}:
            if isinstance(metadata := about.get("metadata"), dict):
                # It describes the exported vhost. RabbitMQ protects no other by it.
                about["metadata"] = metadata | {"protected_from_deletion": None}
            yield "vhosts", 0, {"name": vhost} | about
        keys = [key for key in document if key not in _ABOUT_THE_VHOST]
        for key in sorted(keys, key=lambda key: (key not in orders, orders.get(key, 0))):
            items = document[key]
            if isinstance(items, list) and all(isinstance(item, dict) for item in items):
                section = self._sections.get((key, "")) if is_own else None
                defaults = {} if section is None else section.own_defaults
                for index, fields in enumerate(items):
                    yield key, index, {**defaults, **fields}
            elif key in orders:
                raise PreconditionFailed(f"{key!r} must be a list of objects")
            elif isinstance(items, dict) and items:
                yield key, 0, items

    def _section(self, key: str, fields: Fields) -> Section:
        component = str(fields.get("component")) if key == _PARAMETERS else ""
        if (key, component) not in self._sections:
            raise Unsupported(unknown_component(fields.get("component", key)))
        return self._sections[key, component]

    def _plan(self, plan: Plan, entry: Entry) -> bool:
        """Plan one item, and return whether it changes anything."""
        (key, index, fields), steps = entry, len(plan.steps)
        try:
            self._section(key, fields).plan(plan, Item(fields))
        except ParleyError as error:
            label = f"{key}[{index}]" + (f" {name!r}" if (name := _name(fields)) else "")
            problems = plan.unsupported if isinstance(error, Unsupported) else plan.errors
            problems.append(f"{label}: {error}")
        return len(plan.steps) > steps

    async def _save(self, call: Call, entries: list[Entry]) -> None:
        number = 0
        async for some in sliced(call.kernel.scheduler, entries):
            kept = [(k, i, self._section(k, fields).storable(fields)) for k, i, fields in some]
            self._store.put(_KIND, str(number), kept)
            number += 1
        self._store.put(_KIND, _MANIFEST, {"slices": number, "vhost": call.vhost})

    async def _apply_saved(self, call: Call, reported: Container[str] = ()) -> list[str]:
        """Each slice is planned anew, since clients go on declaring and deleting meanwhile."""
        conflicts: list[str] = []
        slices = self._store.get(_KIND, _MANIFEST)["slices"]
        for key in map(str, range(slices)):
            call.progress("adding", int(key), slices, "batches")
            await call.kernel.scheduler.next_slice()
            with Plan(call) as plan:
                for entry in self._store.get(_KIND, key) or ():
                    self._plan(plan, entry)
                plan.apply()
            self._store.delete(_KIND, key)
            conflicts += plan.errors + [each for each in plan.unsupported if each not in reported]
        self._store.delete(_KIND, _MANIFEST)
        if not conflicts:
            return []
        note = f"left out, since others changed the router meanwhile: {_summary(conflicts)}"
        log.warning("of an import, this was %r", note)
        return [note]

    async def _resume(self) -> None:
        async with self._one_at_a_time:
            while not self._kernel.is_serving():
                await asyncio.sleep(0.01)
            if manifest := self._store.get(_KIND, _MANIFEST):
                log.info("completing an import that was interrupted")
                user = User(name=_KIND, verifier=None, tags=(ADMINISTRATOR,))
                visit = ToolVisit(peer="the router")
                await self._apply_saved(
                    Call(kernel=self._kernel, user=user, vhost=manifest["vhost"], visit=visit)
                )
            for key in self._store.all(_KIND):
                self._store.delete(_KIND, key)


def _check(plan: Plan, unsupported_may_stay: bool) -> None:
    if plan.errors:
        raise PreconditionFailed(f"nothing was imported: {_summary(plan.errors)}")
    if plan.unsupported and not unsupported_may_stay:
        raise Unsupported(
            f"nothing was imported: {_summary(plan.unsupported)}; {hints.SKIP_UNSUPPORTED}"
        )
    for check in plan.checks.values():
        check()


def _name(fields: Fields) -> Any:
    return fields.get("name", fields.get("user", fields.get("destination")))


def _summary(problems: list[str]) -> str:
    more = len(problems) - _ERRORS_NAMED
    return "; ".join(problems[:_ERRORS_NAMED]) + (f"; and {more} more" if more > 0 else "")
