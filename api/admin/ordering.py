"""Sorts and limits a listing. The tool does this itself, so that it works with every router."""

from collections.abc import Sequence
from typing import Any

from parleymq.stacks.mgmt.engine.changes import Row
from parleymq.stacks.model.errors import PreconditionFailed


def sort_keys(sort: str | Sequence[str]) -> list[str]:
    """A key is a property's name, with `-` before it for the greatest first."""
    return [key for key in (sort.split(",") if isinstance(sort, str) else sort) if key]


def with_keys(properties: Sequence[str], keys: list[str], declared: list[Row]) -> list[str]:
    """Return the properties to ask for, which include those that are sorted by."""
    shown = properties or [p["name"] for p in declared if p["listed"] and not p["secret"]]
    return [*shown, *(key.removeprefix("-") for key in keys)]


def ordered(rows: list[Row], keys: list[str], limit: int | None) -> list[Row]:
    """Rows without a value come last in both directions, and equal ones keep their order."""
    if limit is not None and limit < 0:
        raise PreconditionFailed("the limit must be at least 0")
    for key in reversed(keys):
        name = key.removeprefix("-")
        present = [row for row in rows if row[name] is not None]
        present.sort(key=lambda row: _rank(row[name]), reverse=key != name)
        rows = present + [row for row in rows if row[name] is None]
    return rows[:limit]


def _rank(value: Any) -> tuple[bool, float, str]:
    """One column may hold values of several types, as that of the settings does."""
    return (False, value, "") if isinstance(value, int | float) else (True, 0, str(value))
