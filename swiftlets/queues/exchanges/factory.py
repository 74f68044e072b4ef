"""Makes an exchange from its declaration."""

from collections.abc import Callable, Mapping
from typing import Final

from parleymq.stacks.model.errors import PreconditionFailed, Unsupported
from parleymq.stacks.model.message import pack_name
from parleymq.stacks.model.ports.commands import DeclareExchange
from parleymq.swiftlets.queues.rules.rules import check_values

from .exchange import Exchange
from .headers import HeadersExchange
from .topic import TopicExchange
from .types import ConsistentHashExchange, DirectExchange

ExchangeTypes = Mapping[str, Callable[[DeclareExchange], Exchange]]

DELAYING_TYPE: Final = "x-delayed-message"
EXCHANGE_TYPES: Final[ExchangeTypes] = {
    "direct": DirectExchange,
    "fanout": Exchange,
    "topic": TopicExchange,
    "headers": HeadersExchange,
    "x-consistent-hash": ConsistentHashExchange,
}
BUILT_IN: Final = {
    "": "direct",
    "amq.direct": "direct",
    "amq.fanout": "fanout",
    "amq.topic": "topic",
    "amq.headers": "headers",
    "amq.match": "headers",
}


def new_exchange(types: ExchangeTypes, command: DeclareExchange, owner: str) -> Exchange:
    """Check a declaration and build its exchange, without changing anything."""
    pack_name(command.name)
    check_values({"alternate-exchange": command.arguments.get("alternate-exchange", "")}, "", owner)
    delaying = command.type == DELAYING_TYPE
    kind = command.arguments.get("x-delayed-type") if delaying else command.type
    if not isinstance(kind, str) or kind not in types:
        if delaying:
            raise PreconditionFailed(f"x-delayed-type must be an exchange type, for {owner}")
        raise Unsupported(f"unknown exchange type {kind!r}")
    return types[kind](command)
