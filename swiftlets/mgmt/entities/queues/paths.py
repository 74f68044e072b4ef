"""Where a message would go, from an exchange or as a dead letter. Nothing is published."""

from typing import Any, Final

import attrs

from parleymq.stacks.model.errors import Unsupported
from parleymq.stacks.model.formats.amqp091.property_map import NO_PROPERTIES, set_properties
from parleymq.stacks.model.message import AMQP091, Message, address_of
from parleymq.swiftlets.broker.names import DEFAULT_EXCHANGE_NAME, REMOTE_EXCHANGE
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.queues.exchanges.exchange import Exchange
from parleymq.swiftlets.queues.queue import Queue

_MAX_NAMED: Final = 100


def route(
    call: Call, exchange: Exchange, key: str = "", headers: dict[str, Any] | None = None
) -> dict[str, Any]:
    if exchange.name == REMOTE_EXCHANGE:
        # Matching there would make a backlog.
        raise Unsupported(f"a key of {REMOTE_EXCHANGE} is QUEUE@ROUTER, and goes to that queue")
    queues = _reached(call, exchange, key, headers)
    return {"count": len(queues), "queues": sorted(each.name for each in queues[:_MAX_NAMED])}


def _reached(call: Call, exchange: Exchange, key: str, headers: Any = None) -> list[Queue]:
    message = Message(AMQP091, NO_PROPERTIES, b"", address_of(exchange.name, key))
    set_properties(message, {"headers": headers}, call.kernel.turn.now_ms())
    return call.host.topology.walk(exchange, [key], message, None)


@attrs.frozen
class DeadLetterPath:
    exchange: str | None = None
    key: str | None = None
    queues: list[str] | None = None
    """This is None where the queues depend on each message."""
    problem: str = ""
    reasons: list[str] = attrs.field(factory=list)
    """If there are any, only messages that are given up for these reasons take this path."""


def dead_letter_path(call: Call, queue: Queue) -> DeadLetterPath:
    rules = queue.rules
    name, key = rules.dead_letter_exchange, rules.dead_letter_key
    if name is None:
        is_kept = bool(rules.dead_letter_queue and rules.kept_reasons)
        queues = [rules.dead_letter_queue] if is_kept else []
        return DeadLetterPath(queues=queues, reasons=list(rules.kept_reasons))
    shown, exchange = name or DEFAULT_EXCHANGE_NAME, call.host.exchanges.get(name)
    if exchange is None:
        return DeadLetterPath(shown, key, [], f"its dead-letter exchange {name!r} does not exist")
    if name == REMOTE_EXCHANGE:
        return DeadLetterPath(shown, key)
    if name and not exchange.bindings and exchange.alternate is None:
        return DeadLetterPath(shown, key, [], f"its dead-letter exchange {name!r} has no binding")
    if key is None and exchange.declaration.type != "fanout":
        return DeadLetterPath(shown, key)
    try:
        reached = _reached(call, exchange, key or "")
    except Unsupported as error:
        return DeadLetterPath(shown, key, [], str(error))
    if not exchange.by_key_alone or (not reached and _leads_on(exchange)):
        return DeadLetterPath(shown, key)
    problem = "" if reached else f"no queue takes its dead letters' key {key!r} from {shown!r}"
    return DeadLetterPath(shown, key, [each.name for each in reached[:_MAX_NAMED]], problem)


def _leads_on(exchange: Exchange) -> bool:
    """Return whether other exchanges may get its messages, and match them by their headers."""
    return bool(exchange.alternate) or any(each.exchange for each in exchange.bindings.values())
