"""Notice 750: the pattern and the selector."""

from typing import Any

from parleymq.negotiation import Converter, Stack, hookimpl
from parleymq.stacks.model.notice import Notice, checked_notice


def to_wire(notice: Notice) -> Any:
    return [notice.vhost, notice.durable, notice.pattern, notice.selector]


def from_wire(wire: Any) -> Notice:
    vhost, durable, pattern, selector = wire
    return checked_notice(vhost, durable, pattern=pattern, selector=selector)


@hookimpl
def parleymq_stacks() -> list[Stack]:
    return [Stack(family="notice", version=750)]


@hookimpl
def parleymq_converters() -> list[Converter[Notice]]:
    return [
        Converter(
            family="notice",
            version=750,
            model=Notice,
            to_wire=to_wire,
            from_wire=from_wire,
        )
    ]
