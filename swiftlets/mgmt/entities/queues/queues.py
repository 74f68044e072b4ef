"""`/queues`."""

import operator
from collections.abc import Mapping
from typing import Any, Final

import attrs

from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.ports.commands import DeclareQueue
from parleymq.swiftlets.broker.names import DEFAULT_EXCHANGE_NAME
from parleymq.swiftlets.broker.permissions import CONFIGURE, READ
from parleymq.swiftlets.mgmt.call import MANAGEMENT, POLICYMAKER, Call
from parleymq.swiftlets.mgmt.model import (
    Collection,
    Command,
    Diagnosis,
    Property,
    fixed,
    metric,
    settable,
)
from parleymq.swiftlets.mgmt.swiftlet import ManagementSwiftlet
from parleymq.swiftlets.queues.metadata import NO_METADATA, Metadata
from parleymq.swiftlets.queues.queue import DELAYED, UNDELIVERABLE, Queue
from parleymq.swiftlets.queues.rules.rules import CLASSIC, UNLIMITED, check_values

from . import messages, transfer, why
from .acting import as_client, require_redirection

# Each rule that can be set on one queue: its key in a policy, its field in `Rules`, and its type.
_DEAD_LETTER_KEYS: Final = frozenset(("dead-letter-exchange", "dead-letter-routing-key"))
_RULES: Final[dict[str, tuple[str, str, type, str]]] = {
    "max_length": ("max-length", "max_length", int, "The most ready messages."),
    "max_bytes": ("max-length-bytes", "max_bytes", int, "The most bytes in their bodies."),
    "overflow": ("overflow", "overflow", str, "drop-head, reject-publish or reject-publish-dlx."),
    "message_ttl_ms": ("message-ttl", "message_ttl_ms", int, "How long a message may wait."),
    "delivery_limit": ("delivery-limit", "delivery_limit", int, "How often one may fail."),
    "retry_type": (
        "delayed-retry-type",
        "backoff.type",
        str,
        "Which returned messages wait: disabled, all, failed or returned.",
    ),
    "retry_min_ms": ("delayed-retry-min", "backoff.min_ms", int, "The wait for each failure."),
    "retry_max_ms": ("delayed-retry-max", "backoff.max_ms", int, "The longest wait."),
    "message_groups": ("message-groups", "has_groups", bool, "Each group keeps its order."),
    "deduplication": ("message-deduplication", "deduplicates", bool, "It drops duplicates."),
    "deduplication_window_ms": (
        "deduplication-window",
        "deduplication_window_ms",
        int,
        "How long it remembers a message's key.",
    ),
    "dead_letter_exchange": (
        "dead-letter-exchange",
        "dead_letter_exchange",
        str,
        "Where dead letters go. The default exchange is amq.default.",
    ),
    "dead_letter_key": (
        "dead-letter-routing-key",
        "dead_letter_key",
        str,
        'Their routing key. An empty one is "".',
    ),
}


def _rule(name: str) -> Property:
    _, field, kind, summary = _RULES[name]

    def read(queue: Queue) -> Any:
        value = operator.attrgetter(field)(queue.rules)
        return None if value == UNLIMITED else value

    return settable(name, kind, summary, read, clearable=True, listed=False)


def _counter(name: str, summary: str) -> Property:
    return metric(name, summary, operator.attrgetter(f"counters.{name}"), listed=False)


def _checked_rules(call: Call, name: str, values: dict[str, Any]) -> dict[str, Any]:
    rules = {_RULES[rule][0]: value for rule, value in values.items()}
    if rules.get("dead-letter-exchange") == DEFAULT_EXCHANGE_NAME:
        rules["dead-letter-exchange"] = ""
    given = {key: value for key, value in rules.items() if value is not None}
    check_values(given, "", call.host.label("queue", name))
    if not _DEAD_LETTER_KEYS.isdisjoint(rules):
        _require_dead_letter_route(call, name, rules)
    return rules


def _require_dead_letter_route(call: Call, name: str, changes: dict[str, Any]) -> None:
    """Check the route that the changes leave, since clearing half of one makes another."""
    queue = call.host.queues.get(name)
    own = _with_rules(NO_METADATA if queue is None else queue.metadata, changes).rules
    if not _DEAD_LETTER_KEYS.isdisjoint(own):
        call.require_tag("redirect dead letters", POLICYMAKER)
        call.require(READ, "queue", name)
        require_redirection(call, own)
        if queue is not None and "dead-letter-exchange" not in own:
            require_redirection(
                call, {"dead-letter-exchange": queue.rules.dead_letter_exchange, **own}
            )


def _check_undeclared(rules: dict[str, Any], arguments: Mapping[str, Any]) -> None:
    for key in rules:
        if f"x-{key}" in arguments:
            raise PreconditionFailed(f"the queue was declared with x-{key}, which cannot change")


def _with_rules(metadata: Metadata, rules: dict[str, Any]) -> Metadata:
    merged = {**metadata.rules, **rules}
    return attrs.evolve(metadata, rules={k: v for k, v in merged.items() if v is not None})


def _create(
    call: Call,
    name: str,
    durable: bool = True,
    auto_delete: bool = False,
    arguments: dict[str, Any] | None = None,
    jms_defaults: bool | None = None,
    **values: Any,
) -> None:
    rules = _checked_rules(call, name, values)
    _check_undeclared(rules, arguments or {})
    if jms_defaults and call.host.default_queue_type != CLASSIC:
        arguments = {"x-queue-type": CLASSIC} | (arguments or {})
    with as_client(call) as client:
        client.declare_queue(
            DeclareQueue(
                name=name, durable=durable, auto_delete=auto_delete, arguments=arguments or {}
            )
        )
    queue = call.host.queue(name)
    metadata = attrs.evolve(queue.metadata, native=jms_defaults is not False)
    call.host.change_metadata(queue, _with_rules(metadata, rules))


def _update(call: Call, queue: Queue, **values: Any) -> None:
    call.require(CONFIGURE, "queue", queue.name)
    rules = _checked_rules(call, queue.name, values)
    _check_undeclared(rules, queue.declaration.arguments)
    call.host.change_metadata(queue, _with_rules(queue.metadata, rules))


def delete_queue(call: Call, queue: Queue) -> None:
    call.require(CONFIGURE, "queue", queue.name)
    call.host.delete_queue(queue)


def _purge(call: Call, queue: Queue) -> dict[str, int]:
    call.require(READ, "queue", queue.name)
    return {"purged": queue.purge()}


def explain(call: Call, queue: Queue) -> list[dict[str, str]]:
    diagnoses = call.kernel.get(ManagementSwiftlet).tree.parts(Diagnosis)
    found = [cause for diagnosis in diagnoses for cause in diagnosis.causes(call, queue)]
    if not found:
        flowing = f"{queue.ready} ready and {queue.unsettled} unacknowledged; nothing holds them up"
        busy = queue.ready or queue.unsettled
        found = [("draining", flowing) if busy else ("empty", "no message is waiting")]
    found += why.duplicates(queue)
    return [{"cause": cause, "detail": detail} for cause, detail in found]


DEPTH: Final = (
    metric("ready", "Messages that wait for a consumer."),
    metric("unacknowledged", "Delivered, and not yet settled.", lambda queue: queue.unsettled),
    metric(
        "delayed",
        "Not yet due, or dead letters that no queue has taken yet.",
        lambda queue: queue.held_count(DELAYED) + queue.held_count(UNDELIVERABLE),
    ),
    metric("oldest_ms", "How long the oldest ready message has waited.", messages.oldest_ms),
    metric("consumers", "Its consumers.", lambda queue: len(queue.consumers.subscriptions)),
)
_SELECTOR: Final = fixed("selector", str, "Only the messages that match.")
_COUNT: Final = fixed("count", int, "At most this many. By default, all that are ready now.")
QUEUE_COMMANDS: Final = (
    Command("why", "Why it is not draining.", explain, changes=False),
    Command(
        "view",
        "Show ready messages, and leave them there.",
        messages.view,
        (
            fixed("count", int, "At most this many; 10 by default."),
            _SELECTOR,
            fixed("body_bytes", int, "Longer bodies are cut; 1024 by default."),
        ),
        changes=False,
    ),
    Command(
        "forms",
        "Show one ready message as each protocol's consumer would get it.",
        messages.forms,
        (fixed("position", int, "Its place in the queue; 1 by default."), _SELECTOR),
        changes=False,
    ),
    Command("purge", "Discard its ready and delayed messages.", _purge),
    Command(
        "move",
        "Move ready messages to another queue.",
        messages.move,
        (fixed("to", str, "That queue's name.", required=True), _COUNT, _SELECTOR),
    ),
    Command(
        "requeue",
        "Send dead letters back to the queues in which they died.",
        messages.requeue,
        (_COUNT, _SELECTOR),
    ),
)

QUEUES = Collection[Queue](
    name="queues",
    summary="The queues of this vhost.",
    scoped=True,
    delegates=(POLICYMAKER, MANAGEMENT),
    items=lambda call: call.host.queues,
    properties=(
        *DEPTH,
        fixed("durable", bool, "It outlasts a restart. True by default."),
        fixed(
            "auto_delete",
            bool,
            "It ends with its last consumer.",
            lambda queue: queue.declaration.auto_delete,
            listed=False,
        ),
        Property(
            "exclusive",
            bool,
            "It belongs to one connection.",
            lambda queue: queue.declaration.exclusive,
            listed=False,
        ),
        fixed(
            "arguments",
            dict,
            "As an AMQP client declares them.",
            lambda queue: dict(queue.declaration.arguments),
            listed=False,
        ),
        fixed(
            "jms_defaults",
            bool,
            "Ten priorities and the common dead-letter queue. True by default.",
            lambda queue: queue.metadata.native,
            listed=False,
        ),
        Property(
            "policy", str, "The policy in force.", lambda queue: queue.rules.policy, listed=False
        ),
        Property(
            "operator_policy",
            str,
            "The operator policy in force.",
            lambda queue: queue.rules.operator_policy,
            listed=False,
        ),
        *map(_rule, _RULES),
        metric(
            "ready_bytes",
            "In ready bodies. After a restart it takes a while to count them.",
            listed=False,
        ),
        metric("retrying", "The delayed messages that wait for a retry.", listed=False),
        metric("busy_groups", "Message groups that have a message under way.", listed=False),
        metric(
            "waiting_for_group",
            "Ready messages that were found to wait for an earlier one of their group.",
            listed=False,
        ),
        _counter("published", "Taken in since the start."),
        _counter("delivered", "Since the start."),
        _counter("acknowledged", "Since the start."),
        _counter("redelivered", "Since the start."),
        _counter("dropped", "Given up with nowhere to go, since the start."),
        _counter("duplicates", "Confirmed and not stored again, since the start."),
        _counter("forgotten_keys", "Keys that memory could not keep for the whole window."),
    ),
    create=_create,
    update=_update,
    delete=delete_queue,
    commands=(*QUEUE_COMMANDS, transfer.TAKE),
)
