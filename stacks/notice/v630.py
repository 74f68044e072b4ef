"""Notice 630: an array, with the full pattern."""

from typing import Any

from parleymq.negotiation import Converter, Stack, hookimpl
from parleymq.stacks.model.notice import Notice, checked_notice


def to_wire(notice: Notice) -> Any:
    return [notice.vhost, notice.durable, notice.pattern]


def from_wire(wire: Any) -> Notice:
    vhost, durable, pattern = wire
    return checked_notice(vhost, durable, pattern=pattern)


@hookimpl
def parleymq_stacks() -> list[Stack]:
    return [Stack(family="notice", version=630)]


@hookimpl
def parleymq_converters() -> list[Converter[Notice]]:
    return [
        Converter(
            family="notice",
            version=630,
            model=Notice,
            to_wire=to_wire,
            from_wire=from_wire,
            droppable=frozenset[Any]({"selector"}),
        )
    ]
