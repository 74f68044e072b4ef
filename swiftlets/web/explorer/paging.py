"""One page of a collection: filtered, searched and sorted."""

import glob
import operator
from collections.abc import Callable, Mapping
from typing import Any, Final

from parleymq.stacks.mgmt.engine.paths import Path
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.slices import CHEAP_ITEMS, ordered, sliced
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.definitions import Item
from parleymq.swiftlets.mgmt.model import fixed
from parleymq.swiftlets.mgmt.values import convert
from parleymq.swiftlets.web import reading
from parleymq.swiftlets.web.searching import order

from .remote import RelayedRouter

_PROPERTIES: Final = fixed("properties", list, "")


async def page_of(
    call: Call, remote: RelayedRouter | None, path: Path, wanted: Item
) -> dict[str, Any]:
    """On this router, only that page's entities are read whole."""
    scheduler, tree = call.kernel.scheduler, reading.tree_of(call.kernel)
    properties = convert(_PROPERTIES, wanted.take("properties", list, []))
    column, match = wanted.take("sort", str, "name"), _pattern(wanted.take("search", str, ""))
    where = wanted.take("where", dict, {})
    if remote is None:
        entities = await tree.entities(call, path, match)
    else:
        asked = list(dict.fromkeys([*properties, *where]))
        arguments = {"properties": asked, "match": match}
        listing = await remote.ask("list", call.vhost, str(path), arguments)
        entities = {}
        async for rows in sliced(scheduler, listing.rows, CHEAP_ITEMS):
            entities.update((row["name"], row) for row in rows)

    def reader(name: str) -> Callable[[Any], Any]:
        return (
            tree.reader(call, path, name) if remote is None else operator.methodcaller("get", name)
        )

    names = list(entities)
    for name, value in where.items():
        read = reader(name)
        names = [
            each
            async for some in sliced(scheduler, names, CHEAP_ITEMS)
            for each in some
            if read(entities[each]) == value
        ]
    start = max(0, wanted.take("start", int, 0))
    end = start + wanted.take("count", int, len(names))
    key = None if column == "name" else _sort_key(entities, reader(column))
    shown = (await _first(scheduler, names, end, key, wanted.take("reverse", bool, False)))[start:]
    if remote is not None or not shown:
        return {"total": len(names), "rows": [entities[name] for name in shown]}
    found = await reading.rows(call, path.collection, properties, shown)
    return {"total": len(names), "rows": found}


def _pattern(text: str) -> str:
    """Return the pattern for names that contain the text, in either case.

    Unlike `containing`, a pattern works on another router, and before a listing's limit applies.
    """
    letters = (
        f"[{each}{other}]" if other != each and len(other) == 1 else glob.escape(each)
        for each, other in zip(text, map(str.swapcase, text), strict=True)
    )
    return text and f"*{''.join(letters)}*"


def _sort_key(entities: Mapping[str, Any], read: Callable[[Any], Any]) -> Callable[[str], Any]:
    return lambda name: (order(read(entities[name])), name)


async def _first(
    scheduler: Scheduler, names: list[str], count: int, key: Any, reverse: bool
) -> list[str]:
    """Return the first names in order. An early page needs no sorting of the rest."""
    if count <= 0:
        return []
    if count > CHEAP_ITEMS:
        every = await ordered(scheduler, names, key)
        return (every[::-1] if reverse else every)[:count]
    best: list[str] = []
    async for some in sliced(scheduler, names, CHEAP_ITEMS):
        best = sorted(best + some, key=key, reverse=reverse)[:count]
    return best
