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
    Property,
    fixed,
    metric,
    settable,
)
from parleymq.swiftlets.mgmt.swiftlet import ManagementSwiftlet
from parleymq.swiftlets.queues.metadata import NO_METADATA, Metadata
from parleymq.swiftlets.queues.queue import DELAYED, UNDELIVERABLE, Queue
from parleymq.swiftlets.queues.rules.rules import (
    CLASSIC,
    NOT_OF_STREAMS,
    STREAM,
    UNLIMITED,
    check_values,
    type_of,
)

from . import messages, transfer, why
from .acting import as_client, require_redirection
from .exchanges import bindings_to
from .paths import dead_letter_path
from .rule_keys import ARGUMENT_KEYS, RULE_KEYS, rules_in_force

_DEAD_LETTER_KEYS: Final = frozenset(("dead-letter-exchange", "dead-letter-routing-key"))
# Each rule that can be set on one queue, with its key in a policy.
_RULES: Final = {
    "max_length": "max-length",
    "max_bytes": "max-length-bytes",
    "overflow": "overflow",
    "message_ttl_ms": "message-ttl",
    "delivery_limit": "delivery-limit",
    "retry_type": "delayed-retry-type",
    "retry_min_ms": "delayed-retry-min",
    "retry_max_ms": "delayed-retry-max",
    "message_groups": "message-groups",
    "deduplication": "message-deduplication",
    "deduplication_window_ms": "deduplication-window",
    "dead_letter_exchange": "dead-letter-exchange",
    "dead_letter_key": "dead-letter-routing-key",
}
_ADVICE: Final = {"dead_letter_exchange": " The default exchange is amq.default."}


def _rule(name: str) -> Property:
    key = RULE_KEYS[_RULES[name]]

    def read(queue: Queue) -> Any:
        value = key.read(queue.rules)
        return None if value == UNLIMITED else value

    summary = key.summary + _ADVICE.get(name, "")
    return settable(
        name, key.type, summary, read, clearable=True, listed=False, choices=key.choices
    )


def _own_rules(queue: Queue) -> dict[str, Any]:
    own = queue.metadata.rules
    return {name: own[key] for name, key in _RULES.items() if key in own}


def _counter(name: str, summary: str) -> Property:
    return metric(name, summary, operator.attrgetter(f"counters.{name}"), listed=False)


def _checked_rules(call: Call, name: str, values: dict[str, Any]) -> dict[str, Any]:
    rules = {_RULES[rule]: value for rule, value in values.items()}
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


def _check_settable(rules: dict[str, Any], arguments: Mapping[str, Any]) -> None:
    for key, value in rules.items():
        if value is not None and key in NOT_OF_STREAMS and type_of(arguments) == STREAM:
            raise PreconditionFailed(f"a stream has no {key}; only max_bytes can be set on it")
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
    _check_settable(rules, arguments or {})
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
    _check_settable(rules, queue.declaration.arguments)
    call.host.change_metadata(queue, _with_rules(queue.metadata, rules))


def delete_queue(call: Call, queue: Queue) -> None:
    call.require(CONFIGURE, "queue", queue.name)
    call.host.delete_queue(queue)


def _purge(call: Call, queue: Queue) -> dict[str, int]:
    call.require(READ, "queue", queue.name)
    return {"purged": queue.purge()}


def _history(call: Call, queue: Queue, day: bool = False) -> list[dict[str, Any]]:
    return call.kernel.get(ManagementSwiftlet).history.rows(queue, day)


DAY: Final = fixed("day", bool, "The last day, coarsely, instead of the last hour.")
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
_REF: Final = fixed("ref", str, "Only the one message that `view` has shown with this ref.")
_COUNT: Final = fixed("count", int, "At most this many. By default, all that are ready now.")
_TO: Final = fixed("to", str, "That queue's name, or NAME@ROUTER.", required=True)
WHY: Final = Command("why", "Why it is not draining.", why.diagnose, changes=False)
HISTORY: Final = Command(
    "history", "Its depth and rates over time.", _history, (DAY,), changes=False
)
QUEUE_COMMANDS: Final = (
    WHY,
    Command(
        "view",
        "Show ready messages, and leave them there.",
        messages.view,
        (
            fixed("count", int, "At most this many; 10 by default."),
            _SELECTOR,
            fixed("body_bytes", int, "Longer bodies are cut; 1024 by default."),
            _REF,
        ),
        changes=False,
    ),
    Command(
        "forms",
        "Show one ready message as each protocol's consumer would get it.",
        messages.forms,
        (fixed("position", int, "Its place in the queue; 1 by default."), _SELECTOR, _REF),
        changes=False,
    ),
    Command("purge", "Discard its ready and delayed messages.", _purge),
    Command(
        "move",
        "Move ready messages to another queue.",
        messages.move,
        (_TO, _COUNT, _SELECTOR, _REF),
        reports_progress=True,
    ),
    Command(
        "requeue",
        "Send dead letters back to the queues in which they died.",
        messages.requeue,
        (_COUNT, _SELECTOR, _REF),
        reports_progress=True,
    ),
    Command(
        "discard",
        "Delete one ready message.",
        messages.discard,
        (attrs.evolve(_REF, required=True),),
    ),
    HISTORY,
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
            keys=ARGUMENT_KEYS,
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
        Property("own_rules", dict, "The rules set on it alone.", _own_rules, listed=False),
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
    ),
    create=_create,
    update=_update,
    delete=delete_queue,
    commands=(
        *QUEUE_COMMANDS,
        transfer.TAKE,
        Command("rules", "The rules in force, and their origins.", rules_in_force, changes=False),
        Command("bindings", "The bindings that lead to it.", bindings_to, changes=False),
        Command(
            "dead_letters",
            "Where its dead letters go.",
            lambda call, queue: attrs.asdict(dead_letter_path(call, queue)),
            changes=False,
        ),
    ),
)
