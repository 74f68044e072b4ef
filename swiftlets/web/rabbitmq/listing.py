"""What the query may ask of a listing: a filter by name, an order, a page, and `columns`."""

import asyncio
import functools
from collections.abc import Mapping
from typing import Any, Final

from parleymq.stacks.kit.mgmt.changes import Row
from parleymq.swiftlets.web.replies import Refusal, encode
from parleymq.swiftlets.web.searching import containing, matching, order

_MAX_PAGE_SIZE: Final = 500
_SLICE_ROWS: Final = 250


async def listed(rows: list[Row], query: Mapping[str, str]) -> str:
    """The JSON of the answer."""
    total = len(rows)
    if name := query.get("name"):
        names = [str(row.get("name", "")) for row in rows]
        is_regex = query.get("use_regex") == "true"
        wanted = set(await matching(names, name) if is_regex else containing(names, name))
        rows = [row for row in rows if row.get("name") in wanted]
    if column := query.get("sort"):
        keys = column.split(".")
        rows.sort(key=lambda row: order(functools.reduce(_inner, keys, row)))
    if query.get("sort_reverse") == "true":
        rows.reverse()
    if "page" in query:
        return encode(_page(rows, total, query))
    slices = []
    for start in range(0, len(rows), _SLICE_ROWS):
        some = [narrowed(row, query) for row in rows[start : start + _SLICE_ROWS]]
        slices.append(encode(some)[1:-1])
        await asyncio.sleep(0)
    return f"[{','.join(slices)}]"


def narrowed(row: Row, query: Mapping[str, str]) -> Row:
    columns = query.get("columns")
    return _only(row, [column.split(".") for column in columns.split(",")]) if columns else row


def _only(value: Any, paths: list[list[str]]) -> Any:
    if not isinstance(value, dict) or [] in paths:
        return value
    keys = dict.fromkeys(path[0] for path in paths if path[0] in value)
    return {key: _only(value[key], [p[1:] for p in paths if p[0] == key]) for key in keys}


def _inner(value: Any, key: str) -> Any:
    return value.get(key) if isinstance(value, dict) else None


def _page(rows: list[Row], total: int, query: Mapping[str, str]) -> dict[str, Any]:
    try:
        page, size = int(query["page"]), int(query.get("page_size", "100"))
    except ValueError:
        page = size = 0
    if page < 1 or not 1 <= size <= _MAX_PAGE_SIZE:
        raise Refusal(400, f"page must be at least 1, and page_size from 1 to {_MAX_PAGE_SIZE}")
    pages = -(-len(rows) // size)
    if page > max(pages, 1):
        raise Refusal(400, "page_out_of_range")
    shown = [narrowed(row, query) for row in rows[(page - 1) * size : page * size]]
    return {
        "filtered_count": len(rows),
        "item_count": len(shown),
        "items": shown,
        "page": page,
        "page_count": pages,
        "page_size": size,
        "total_count": total,
    }
