"""What the query may ask of a listing: a filter by name, an order, a page, and `columns`."""

import functools
import operator
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, Final

from parleymq.stacks.mgmt.engine.changes import Row
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.slices import CHEAP_ITEMS, ordered, sliced
from parleymq.swiftlets.web.replies import Refusal, encode
from parleymq.swiftlets.web.searching import containing, matching, order

from .api_request import Pages
from .figures import with_samples

_MAX_PAGE_SIZE: Final = 500
_MAX_KEYS_IN_A_COLUMN: Final = 16
_ARRANGING: Final = frozenset(("name", "sort", "sort_reverse", "page"))
_HISTORY: Final = frozenset(("lengths_age", "msg_rates_age", "data_rates_age", "node_stats_age"))

Columns = dict[str, "Columns | None"]
"""This holds the wanted keys of a map. None means that a value is wanted whole."""


async def listed(
    scheduler: Scheduler, pages: Pages, query: Mapping[str, str]
) -> AsyncIterator[str]:
    """Yield the JSON of the response, in pieces."""
    narrow = narrowing(query)
    if _ARRANGING.isdisjoint(query):
        pieces = (encode(list(map(narrow, page)))[1:-1] async for page in pages if page)
    else:
        texts, total = await _arranged(scheduler, pages, query, narrow)
        if "page" in query:
            yield _page(texts, total, query)
            return
        pieces = (",".join(some) async for some in sliced(scheduler, texts))
    before = "["
    async for piece in pieces:
        yield before + piece
        before = ","
    yield "]" if before == "," else "[]"


async def _arranged(
    scheduler: Scheduler, pages: Pages, query: Mapping[str, str], narrow: Callable[[Row], Row]
) -> tuple[list[str], int]:
    """Return the filtered and sorted rows as JSON, which takes less memory, and the number of rows
    before filtering."""
    keys = query.get("sort", "").split(".")[:_MAX_KEYS_IN_A_COLUMN]
    rows = [
        (str(row.get("name", "")), order(functools.reduce(_inner, keys, row)), encode(narrow(row)))
        async for page in pages
        for row in page
    ]
    total = len(rows)
    if name := query.get("name"):
        names = list(map(operator.itemgetter(0), rows))
        if query.get("use_regex") == "true":
            wanted = set(await matching(scheduler, names, name))
        else:
            wanted = set(await containing(scheduler, names, name))
        rows = [
            row
            async for some in sliced(scheduler, rows, CHEAP_ITEMS)
            for row in some
            if row[0] in wanted
        ]
    if query.get("sort"):
        rows = await ordered(scheduler, rows, operator.itemgetter(1))
    if query.get("sort_reverse") == "true":
        rows.reverse()
    return [row[2] async for some in sliced(scheduler, rows, CHEAP_ITEMS) for row in some], total


def narrowing(query: Mapping[str, str]) -> Callable[[Row], Row]:
    """Return what gives a row the columns that the query asks for, and samples if it does."""
    columns = _columns(query)
    if _HISTORY.isdisjoint(query):
        return columns
    return lambda row: columns(with_samples(row))


def _columns(query: Mapping[str, str]) -> Callable[[Row], Row]:
    if not query.get("columns"):
        return lambda row: row
    wanted: Columns = {}
    for column in query["columns"].split(","):
        _want(wanted, column.split(".")[:_MAX_KEYS_IN_A_COLUMN])
    return functools.partial(_only, wanted)


def _want(wanted: Columns, keys: list[str]) -> None:
    if len(keys) == 1:
        wanted[keys[0]] = None
    elif (inner := wanted.setdefault(keys[0], {})) is not None:
        _want(inner, keys[1:])


def _only(wanted: Columns | None, value: Any) -> Any:
    if wanted is not None and isinstance(value, list):
        return [_only(wanted, each) for each in value]
    if wanted is None or not isinstance(value, dict):
        return value
    return {key: _only(wanted[key], inner) for key, inner in value.items() if key in wanted}


def _inner(value: Any, key: str) -> Any:
    return value.get(key) if isinstance(value, dict) else None


def _page(texts: list[str], total: int, query: Mapping[str, str]) -> str:
    try:
        page, size = int(query["page"]), int(query.get("page_size", "100"))
    except ValueError:
        page = size = 0
    if page < 1 or not 1 <= size <= _MAX_PAGE_SIZE:
        raise Refusal(400, f"page must be at least 1, and page_size from 1 to {_MAX_PAGE_SIZE}")
    pages = -(-len(texts) // size)
    if page > max(pages, 1):
        raise Refusal(400, "page_out_of_range")
    shown = texts[(page - 1) * size : page * size]
    about = {
        "filtered_count": len(texts),
        "item_count": len(shown),
        "page": page,
        "page_count": pages,
        "page_size": size,
        "total_count": total,
    }
    return f'{encode(about)[:-1]},"items":[{",".join(shown)}]}}'
