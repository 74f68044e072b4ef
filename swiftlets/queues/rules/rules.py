"""What a queue's arguments and policy mean. Their names and values are RabbitMQ's."""

from collections.abc import Mapping
from typing import Any, Final

import attrs

from parleymq.stacks.model.ages import EXPECTED_AGE, age_ms
from parleymq.stacks.model.errors import PreconditionFailed, Unsupported
from parleymq.stacks.model.message import MAX_NAME_BYTES
from parleymq.stacks.model.ports.commands import DeclareQueue

from .backoff import RETRY_TYPES, Backoff

UNLIMITED: Final = -1
QUORUM_DELIVERY_LIMIT: Final = 20
DEDUPLICATION_WINDOW_MS: Final = 10 * 60_000
JMS_PRIORITIES: Final = 9
JMS_DEFAULT_PRIORITY: Final = 4
CLASSIC: Final = "classic"
QUORUM: Final = "quorum"
STREAM: Final = "stream"

# Each number's least and greatest value. Of an argument and a policy, the lower one holds.
_NUMBERS: Final = {
    "message-ttl": (0, 2**60),
    "expires": (1, 2**60),
    "max-length": (0, 2**60),
    "max-length-bytes": (0, 2**60),
    "delivery-limit": (-(2**60), 2**60),
    "max-priority": (0, 255),
    "consumer-timeout": (0, 2**60),
    "stream-max-segment-size-bytes": (0, 3_000_000_000),
    "stream-filter-size-bytes": (16, 255),
    "delayed-retry-min": (0, 2**60),
    "delayed-retry-max": (0, 2**60),
    "deduplication-window": (1, 2**60),
}
_CHOICES: Final = {
    "overflow": ("drop-head", "reject-publish", "reject-publish-dlx"),
    "dead-letter-strategy": ("at-most-once", "at-least-once"),
    "queue-type": (CLASSIC, QUORUM, STREAM),
    "queue-mode": ("default", "lazy"),
    "delayed-retry-type": RETRY_TYPES,
}
_NAMES: Final = ("dead-letter-exchange", "dead-letter-routing-key", "alternate-exchange")
_FLAGS: Final = ("single-active-consumer", "message-groups", "message-deduplication")
_UNSUPPORTED: Final = (
    "federation-upstream",
    "federation-upstream-set",
)
KNOWN: Final = (*_NUMBERS, *_CHOICES, *_NAMES, *_FLAGS, "max-age")
ONLY_OF_STREAMS: Final = ("max-age", "stream-max-segment-size-bytes", "stream-filter-size-bytes")
_OF_STREAMS: Final = (*ONLY_OF_STREAMS, "max-length-bytes", "queue-type", "consumer-timeout")
NOT_OF_STREAMS: Final = [key for key in KNOWN if key not in (*_OF_STREAMS, "alternate-exchange")]
# Release 0.1.0 stored these without a look, so a saved queue may have any value for them.
_ONCE_IGNORED: Final = (
    *("delayed-retry-type", "delayed-retry-min", "delayed-retry-max"),
    *("message-groups", "deduplication-window"),
)
_NOT_COMPARED: Final = ("consumer-timeout", "alternate-exchange")
_COMPARED: Final = [key for key in KNOWN if key not in _NOT_COMPARED]


@attrs.frozen(kw_only=True)
class QueueType:
    """How a value of `x-queue-type` makes a queue behave."""

    name: str
    stores_transient: bool = False
    """A message is stored whatever it says of itself, since this type's users count on that."""
    every_return_fails: bool = False
    """A message that comes back counts towards the delivery limit even if it was not rejected."""
    has_two_priorities: bool = False
    tells_delivery_count: bool = False
    """A consumer gets the count in a header."""


QUEUE_TYPES: Final = {
    CLASSIC: QueueType(name=CLASSIC),
    QUORUM: QueueType(
        name=QUORUM,
        stores_transient=True,
        every_return_fails=True,
        has_two_priorities=True,
        tells_delivery_count=True,
    ),
    STREAM: QueueType(name=STREAM, stores_transient=True),
}


@attrs.frozen(kw_only=True)
class Rules:
    policy: str | None = None
    """The name of the policy that these rules come from."""
    operator_policy: str | None = None
    type: QueueType = QUEUE_TYPES[CLASSIC]
    message_ttl_ms: int = UNLIMITED
    expires_ms: int = UNLIMITED
    max_length: int = UNLIMITED
    max_bytes: int = UNLIMITED
    overflow: str = "drop-head"
    dead_letter_exchange: str | None = None
    dead_letter_key: str | None = None
    dead_letter_queue: str = ""
    """Where messages go that are given up for one of `kept_reasons`, if there is no exchange."""
    kept_reasons: tuple[str, ...] = ()
    keeps_dead_letters: bool = False
    delivery_limit: int = UNLIMITED
    max_priority: int = 0
    default_priority: int = 0
    single_active_consumer: bool = False
    consumer_timeout_ms: int = 0
    max_age_ms: int = UNLIMITED
    stream_segment_bytes: int = 500_000_000
    stream_filter_bytes: int = 16
    backoff: Backoff = attrs.field(factory=Backoff)
    has_groups: bool = False
    deduplicates: bool = False
    deduplication_window_ms: int = DEDUPLICATION_WINDOW_MS

    def drops_more_than(self, other: "Rules") -> bool:
        """Whether a message that the other rules keep, or dead-letter, could be given up."""
        limits = zip(self._dropping_limits(), other._dropping_limits(), strict=True)
        if any(ours != UNLIMITED and not UNLIMITED < theirs <= ours for ours, theirs in limits):
            return True
        if other.dead_letter_exchange is None:
            return bool(other.kept_reasons) and not self.kept_reasons
        return (
            self.dead_letter_exchange != other.dead_letter_exchange
            or self.dead_letter_key != other.dead_letter_key
            or self.keeps_dead_letters < other.keeps_dead_letters
        )

    def _dropping_limits(self) -> list[int]:
        lengths = [self.max_length, self.max_bytes]
        if self.overflow != "drop-head":
            lengths = [UNLIMITED, UNLIMITED]
        return [self.message_ttl_ms, self.expires_ms, self.delivery_limit, *lengths]


NO_RULES: Final = Rules()


def check_values(values: Mapping[str, Any], prefix: str, owner: str) -> None:
    """Refuse a wrong or unsupported value. Names that mean nothing to a broker are ignored."""
    for name, value in values.items():
        key = name.removeprefix(prefix) if name.startswith(prefix) else ""
        if key in _UNSUPPORTED:
            raise Unsupported(f"{name}={value!r} is not supported, for {owner}")
        if expected := _expected(key, value):
            raise PreconditionFailed(f"invalid arg '{name}' for {owner}: expected {expected}")


def has_right_types(values: Mapping[str, Any]) -> bool:
    """Whether saved rules can be applied. A later release may allow more values than this one."""
    return all(
        isinstance(value, int if key in _NUMBERS or key in _FLAGS else str)
        for key, value in values.items()
        if key in KNOWN
    )


def type_of(arguments: Mapping[str, Any]) -> str:
    named = arguments.get("x-queue-type")
    return str(named) if named in (QUORUM, STREAM) else CLASSIC


def default_type_named(name: object, owner: str) -> str:
    """RabbitMQ's exports may hold a type's module name, or "undefined"."""
    for kind in QUEUE_TYPES:
        if name in (kind, f"rabbit_{kind}_queue"):
            return kind
    if name == "undefined":
        return CLASSIC
    raise Unsupported(
        f"the default queue type {name!r} is not supported, for {owner}:"
        f" expected {CLASSIC}, {QUORUM} or {STREAM}"
    )


def with_default_type(command: DeclareQueue, default_type: str) -> DeclareQueue:
    """A queue whose flags a quorum queue or a stream cannot have stays classic."""
    fits = command.durable and not command.exclusive and not command.auto_delete
    if default_type == CLASSIC or not fits or "x-queue-type" in command.arguments:
        return command
    return attrs.evolve(command, arguments={**command.arguments, "x-queue-type": default_type})


def check_declaration(command: DeclareQueue, owner: str) -> None:
    arguments = command.arguments
    check_values({k: v for k, v in arguments.items() if k != "x-alternate-exchange"}, "x-", owner)
    if "x-dead-letter-routing-key" in arguments and "x-dead-letter-exchange" not in arguments:
        problem = "it needs x-dead-letter-exchange"
        raise PreconditionFailed(f"invalid arg 'x-dead-letter-routing-key' for {owner}: {problem}")
    kind = type_of(arguments)
    for key in NOT_OF_STREAMS if kind == STREAM else ONLY_OF_STREAMS:
        if f"x-{key}" in arguments:
            raise PreconditionFailed(f"invalid arg 'x-{key}' for {owner} of queue type {kind}")
    if kind != CLASSIC:
        for name, wrong in (
            ("auto-delete", command.auto_delete),
            ("exclusive-owner", command.exclusive),
            ("non-durable", not command.durable),
            ("x-max-priority", "x-max-priority" in arguments),
        ):
            if wrong:
                raise PreconditionFailed(f"invalid property '{name}' for {owner}")


def check_equivalent(current: DeclareQueue, asked: DeclareQueue, owner: str) -> None:
    defaults = {"x-queue-type": CLASSIC}
    have, want = defaults | dict(current.arguments), defaults | dict(asked.arguments)
    if type_of(have) == QUORUM:
        # A program from before the queue became a quorum queue may still send this.
        have.pop("x-queue-mode", None)
        want.pop("x-queue-mode", None)
    pairs = [
        ("durable", current.durable or current.exclusive, asked.durable or asked.exclusive),
        ("auto_delete", current.auto_delete, asked.auto_delete),
        *((f"x-{key}", have.get(f"x-{key}"), want.get(f"x-{key}")) for key in _COMPARED),
    ]
    check_same(pairs, owner)


def check_same(pairs: list[tuple[str, Any, Any]], owner: str) -> None:
    for name, current, asked in pairs:
        if current != asked:
            raise PreconditionFailed(
                f"inequivalent arg '{name}' for {owner}:"
                f" received {_shown(asked)} but current is {_shown(current)}"
            )


def _shown(value: Any) -> str:
    if value is None:
        return "none"
    return f"'{str(value).lower() if isinstance(value, bool) else value}'"


def rules_for(arguments: Mapping[str, Any], policy: Mapping[str, Any], defaults: Rules) -> Rules:
    if not arguments and not policy:
        return defaults
    if type_of(arguments) == STREAM:
        return _stream_rules(arguments, policy, defaults)
    values = dict(policy)
    for key in KNOWN:
        value = arguments.get(f"x-{key}")
        if value is not None and not (key in _ONCE_IGNORED and _expected(key, value)):
            both_bound = key in _NUMBERS and values.get(key, UNLIMITED) > UNLIMITED
            if not both_bound or UNLIMITED < value < values[key]:
                values[key] = value
    quorum = type_of(arguments) == QUORUM
    delivery_limit = QUORUM_DELIVERY_LIMIT if quorum else defaults.delivery_limit
    # A limit that nobody asked for must lose nothing.
    unasked = quorum and "delivery-limit" not in values and not defaults.kept_reasons
    return attrs.evolve(
        defaults,
        kept_reasons=("delivery_limit",) if unasked else defaults.kept_reasons,
        type=QUEUE_TYPES[type_of(arguments)],
        message_ttl_ms=values.get("message-ttl", UNLIMITED),
        expires_ms=values.get("expires", UNLIMITED),
        max_length=values.get("max-length", UNLIMITED),
        max_bytes=values.get("max-length-bytes", UNLIMITED),
        overflow=values.get("overflow", defaults.overflow),
        dead_letter_exchange=values.get("dead-letter-exchange"),
        dead_letter_key=values.get("dead-letter-routing-key"),
        keeps_dead_letters=values.get("dead-letter-strategy") == "at-least-once",
        delivery_limit=max(UNLIMITED, values.get("delivery-limit", delivery_limit)),
        max_priority=arguments.get("x-max-priority", defaults.max_priority),
        single_active_consumer=arguments.get("x-single-active-consumer", False),
        consumer_timeout_ms=values.get("consumer-timeout", defaults.consumer_timeout_ms),
        backoff=defaults.backoff.under(values),
        has_groups=values.get("message-groups", False),
        deduplicates=values.get("message-deduplication", False),
        deduplication_window_ms=values.get("deduplication-window", DEDUPLICATION_WINDOW_MS),
    )


def _stream_rules(
    arguments: Mapping[str, Any], policy: Mapping[str, Any], defaults: Rules
) -> Rules:
    """A policy beats a stream's argument, since that is the only way to keep more."""
    values = {name[2:]: value for name, value in arguments.items() if name.startswith("x-")}
    values.update(policy)
    return Rules(
        type=QUEUE_TYPES[STREAM],
        max_bytes=values.get("max-length-bytes", UNLIMITED),
        max_age_ms=age_ms(values.get("max-age")) or UNLIMITED,
        stream_segment_bytes=values.get(
            "stream-max-segment-size-bytes", defaults.stream_segment_bytes
        ),
        stream_filter_bytes=values.get("stream-filter-size-bytes", defaults.stream_filter_bytes),
        consumer_timeout_ms=values.get("consumer-timeout", defaults.consumer_timeout_ms),
    )


def _expected(key: str, value: Any) -> str:
    """What a value should have been, or nothing if it is right."""
    if key in _NUMBERS:
        least, most = _NUMBERS[key]
        if not isinstance(value, int) or isinstance(value, bool) or not least <= value <= most:
            return f"a whole number from {least} to {most}"
    elif key in _CHOICES and value not in _CHOICES[key]:
        return " or ".join(_CHOICES[key])
    elif key in _NAMES and not (isinstance(value, str) and len(value.encode()) <= MAX_NAME_BYTES):
        return f"text of at most {MAX_NAME_BYTES} bytes"
    elif key in _FLAGS and not isinstance(value, bool):
        return "true or false"
    elif key == "max-age" and not age_ms(value):
        return EXPECTED_AGE
    return ""
