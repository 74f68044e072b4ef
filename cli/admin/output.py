"""Prints results as aligned text or as JSON lines, with control characters escaped."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import click

from parleymq.cli.json_lines import value_text
from parleymq.cli.terminal import printable


def show_json(result: Any) -> None:
    text = value_text({"ok": True} if result is None else result)
    click.echo(re.sub(r"[^ -~]+", lambda found: json.dumps(found[0])[1:-1], text))


def show_text(result: Any) -> None:
    if lines := _lines(result):
        click.echo("\n".join(lines))


def _lines(result: Any) -> list[str]:
    if result is None:
        return []
    if isinstance(result, dict):
        pairs = [pair for key, value in result.items() for pair in _pairs(key, value)]
        return _aligned(pairs, [False, False])
    if isinstance(result, list) and all(isinstance(row, dict) for row in result):
        return _table(result) if result else ["(none)"]
    if isinstance(result, str):
        return [_cell(line) for line in result.split("\n")]
    return [_cell(result)]


def _pairs(key: str, value: Any) -> list[list[str]]:
    """Return the table rows for one key. A list of sentences gets a row for each sentence."""
    long = isinstance(value, list) and any(" " in str(each) for each in value)
    cells = [_cell(each) for each in (value if long else [value])]
    return [[_cell(key) if index == 0 else "", cell] for index, cell in enumerate(cells)]


def _table(rows: list[dict[str, Any]]) -> list[str]:
    keys = list(dict.fromkeys(key for row in rows for key in row))
    numeric = [any(type(row.get(key)) in (int, float) for row in rows) for key in keys]
    cells = [[_cell(key) for key in keys], *([_cell(row.get(key)) for key in keys] for row in rows)]
    header, *body = _aligned(cells, numeric)
    return [click.style(header, bold=True), *body]


def _aligned(rows: Sequence[Sequence[str]], numeric: Iterable[bool]) -> list[str]:
    columns = []
    for cells, right in zip(zip(*rows, strict=True), numeric, strict=False):
        widths = [_width(cell) for cell in cells]
        widest = max(widths)
        padded = zip(cells, (" " * (widest - width) for width in widths), strict=True)
        columns.append([space + cell if right else cell + space for cell, space in padded])
    return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth

    return max(wcswidth(text), 0)


def _cell(value: Any) -> str:
    if type(value) is int:
        return str(value)
    if value is None or value in ([], {}):
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        value = ", ".join(value)
    elif isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    text = value if isinstance(value, str) else value_text(value)
    return printable(text).replace("\t", "\\t")
