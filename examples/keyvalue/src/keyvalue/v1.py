"""Version 1: put and get, in named-key maps. An entry is its bytes."""

from typing import Any

from parleymq.plugin import ANY, TEXT, Converter, Layout, Table, TableStack, down, hookimpl, up

from .model import FAMILY, Entry

TABLE = Table(
    layout=Layout.NAMED,
    frames=(
        up(1, "put", key=TEXT, entry=ANY),
        up(2, "get", key=TEXT),
        down(3, "ok", entry=ANY),
        down(4, "error", code=TEXT, reason=TEXT),
    ),
)


@hookimpl
def parleymq_stacks() -> list[TableStack]:
    return [TableStack(family=FAMILY, version=1, table=TABLE)]


@hookimpl
def parleymq_converters() -> list[Converter[Entry]]:
    converter = Converter(
        family=FAMILY,
        version=1,
        model=Entry,
        to_wire=lambda entry: entry.value,
        from_wire=Entry,
        droppable=frozenset[Any]({"content_type"}),
    )
    return [converter]
