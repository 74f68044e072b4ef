"""Version 2: positional arrays, delete, and entries with a content type and a read-only flag."""

from typing import Any

from parleymq.plugin import ANY, TEXT, Converter, Layout, Table, TableStack, down, hookimpl, up

from .model import DELETE, FAMILY, Entry

TABLE = Table(
    layout=Layout.POSITIONAL,
    frames=(
        up(1, "put", key=TEXT, entry=ANY),
        up(2, "get", key=TEXT),
        down(3, "ok", entry=ANY),
        down(4, "error", code=TEXT, reason=TEXT),
        up(5, "delete", key=TEXT),
    ),
)


def to_wire(entry: Entry) -> Any:
    return [entry.value, entry.content_type, entry.read_only]


def from_wire(wire: Any) -> Entry:
    value, content_type, read_only = wire
    return Entry(value, content_type, read_only)


@hookimpl
def parleymq_stacks() -> list[TableStack]:
    return [TableStack(family=FAMILY, version=2, table=TABLE, features=frozenset({DELETE}))]


@hookimpl
def parleymq_converters() -> list[Converter[Entry]]:
    return [Converter(family=FAMILY, version=2, model=Entry, to_wire=to_wire, from_wire=from_wire)]
