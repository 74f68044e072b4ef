"""The keys of policies and arguments, as tools offer them, and where a queue's rules come from."""

import operator
from collections.abc import Iterator, Mapping
from typing import Any, Final

import attrs

from parleymq.stacks.model.ages import age_ms
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.model import Property, fixed
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.queues.rules.policies import FIXED_AT_DECLARATION, OF_AN_OPERATOR
from parleymq.swiftlets.queues.rules.rules import NO_RULES, Rules


@attrs.frozen
class RuleKey:
    field: str
    """This is the field of `Rules` that the key decides."""
    type: type
    summary: str
    choices: Mapping[str, str] = attrs.field(factory=dict)

    def read(self, rules: Rules) -> Any:
        return operator.attrgetter(self.field)(rules)


QUEUE_TYPES: Final = {
    "classic": "Only persistent messages are stored.",
    "quorum": "Every message is stored, and every return counts as a failure.",
    "stream": "A log that many read again.",
}
RULE_KEYS: Final = {
    "queue-type": RuleKey("type.name", str, "Its type.", QUEUE_TYPES),
    "max-length": RuleKey("max_length", int, "The most ready messages."),
    "max-length-bytes": RuleKey("max_bytes", int, "The most bytes in their bodies."),
    "overflow": RuleKey(
        "overflow",
        str,
        "What happens when it is full.",
        {
            "drop-head": "The oldest message is given up.",
            "reject-publish": "The new message is refused.",
            "reject-publish-dlx": "The new message is refused, and dead-lettered.",
        },
    ),
    "message-ttl": RuleKey("message_ttl_ms", int, "How many milliseconds a message may wait."),
    "expires": RuleKey("expires_ms", int, "It is deleted after this many milliseconds unused."),
    "delivery-limit": RuleKey("delivery_limit", int, "How often a message may fail."),
    "consumer-timeout": RuleKey(
        "consumer_timeout_ms", int, "How many milliseconds a delivery may stay unacknowledged."
    ),
    "dead-letter-exchange": RuleKey("dead_letter_exchange", str, "Where dead letters go."),
    "dead-letter-routing-key": RuleKey(
        "dead_letter_key", str, "Their routing key. Without one, each keeps its own."
    ),
    "dead-letter-strategy": RuleKey(
        "keeps_dead_letters",
        str,
        "What happens to a dead letter that no queue takes.",
        {"at-most-once": "It is dropped.", "at-least-once": "It is kept, and tried again."},
    ),
    "delayed-retry-type": RuleKey(
        "backoff.type",
        str,
        "Which returned messages wait for a retry.",
        {
            "disabled": "None waits.",
            "all": "All wait.",
            "failed": "Those that have failed wait.",
            "returned": "Those that were given back without failing wait.",
        },
    ),
    "delayed-retry-min": RuleKey("backoff.min_ms", int, "The milliseconds for each failure."),
    "delayed-retry-max": RuleKey("backoff.max_ms", int, "The longest wait, in milliseconds."),
    "message-groups": RuleKey("has_groups", bool, "Each group keeps its order."),
    "message-deduplication": RuleKey("deduplicates", bool, "It drops duplicates."),
    "deduplication-window": RuleKey(
        "deduplication_window_ms", int, "How many milliseconds it remembers a message's key."
    ),
    "max-priority": RuleKey("max_priority", int, "The highest priority that it tells apart."),
    "single-active-consumer": RuleKey("single_active_consumer", bool, "One consumer at a time."),
    "max-age": RuleKey("max_age_ms", str, "How long a stream keeps messages, as in 7D or 12h."),
    "stream-max-segment-size-bytes": RuleKey(
        "stream_segment_bytes", int, "The size of a stream's files."
    ),
}
ALTERNATE_EXCHANGE: Final = fixed(
    "alternate-exchange", str, "Where an exchange sends what no binding matches."
)


def _offered(name: str, key: RuleKey) -> Property:
    return fixed(name, key.type, key.summary, choices=key.choices)


ARGUMENT_KEYS: Final = [_offered(f"x-{name}", key) for name, key in RULE_KEYS.items()]
POLICY_KEYS: Final = [
    *(_offered(name, key) for name, key in RULE_KEYS.items() if name not in FIXED_AT_DECLARATION),
    ALTERNATE_EXCHANGE,
]
OPERATOR_KEYS: Final = [each for each in POLICY_KEYS if each.name in OF_AN_OPERATOR]


def rules_in_force(call: Call, queue: Queue) -> list[dict[str, Any]]:
    """List each rule that was asked for or that limits the queue, and say who decided it."""
    rows = []
    for name, key in RULE_KEYS.items():
        value = key.read(queue.rules)
        asked = list(_asked(call, queue, name))
        won = next((each for each in asked if _in_field(name, each[0]) == value), None)
        if asked or value != key.read(NO_RULES):
            shown, origin, see = won or (value, "default", "")
            lost = [f"{each[1]}: {each[0]}" for each in asked if each[0] != shown]
            rows.append(
                {"rule": name, "value": shown, "origin": origin, "overrides": lost, "see": see}
            )
    return rows


def _asked(call: Call, queue: Queue, name: str) -> Iterator[tuple[Any, str, str]]:
    """Yield each value that was given for a key, with its origin and that origin's path."""
    if f"x-{name}" in queue.declaration.arguments:
        yield queue.declaration.arguments[f"x-{name}"], "argument", ""
    if name in queue.metadata.rules:
        yield queue.metadata.rules[name], "set on the queue", ""
    for collection, policy in (
        ("policies", call.host.policies.get(queue.rules.policy or "")),
        ("operator_policies", call.host.operator_policies.get(queue.rules.operator_policy or "")),
    ):
        if policy is not None and name in policy.definition:
            origin = f"{policy.kind} {policy.name}"
            yield policy.definition[name], origin, f"/{collection}/{policy.name}"


def _in_field(name: str, value: Any) -> Any:
    """Return a given value in the form that `Rules` has."""
    if name == "max-age":
        return age_ms(value)
    return value == "at-least-once" if name == "dead-letter-strategy" else value
