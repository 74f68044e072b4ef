"""Notice 400: only the root of a topic, which stands for everything under it."""

from typing import Any

from parleymq.negotiation import Converter, Stack, hookimpl
from parleymq.stacks.model.notice import Notice, checked_notice


def to_wire(notice: Notice) -> Any:
    return {"vhost": notice.vhost, "root": notice.root, "durable": notice.durable}


def from_wire(wire: Any) -> Notice:
    return checked_notice(wire["vhost"], wire["durable"], root=wire["root"])


@hookimpl
def parleymq_stacks() -> list[Stack]:
    return [Stack(family="notice", version=400)]


@hookimpl
def parleymq_converters() -> list[Converter[Notice]]:
    return [
        Converter(
            family="notice",
            version=400,
            model=Notice,
            to_wire=to_wire,
            from_wire=from_wire,
            droppable=frozenset[Any]({"pattern", "selector"}),
        )
    ]
