"""Policies give queues and exchanges their rules by name, without redeclaring them."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Final

import attrs

from parleymq.stacks.model.errors import PreconditionFailed, Unsupported
from parleymq.stacks.model.ports.commands import DeclareQueue
from parleymq.swiftlets.kernel.patterns import check_pattern, is_found, is_found_in_characters

from . import rules
from .rules import CLASSIC, QUORUM, STREAM, Rules

_APPLIES: Final = ("all", "queues", "exchanges", "classic_queues", "quorum_queues", "streams")
FIXED_AT_DECLARATION: Final = ("max-priority", "queue-type", "single-active-consumer")
# These place or tune a queue's copies in RabbitMQ, and no client can observe them.
_QUORUM_TUNING: Final = ("max-in-memory-length", "max-in-memory-bytes", "target-group-size")
_WITHOUT_EFFECT: Final = (
    "queue-version",
    "queue-leader-locator",
    "initial-cluster-size",
    "queue-master-locator",
    "consumer-disconnected-timeout",
    *_QUORUM_TUNING,
)
# RabbitMQ skips the whole of a policy that has a key which the queue's type lacks.
_LACKED_KEYS: Final = {
    CLASSIC: ("delivery-limit", "dead-letter-strategy", *_QUORUM_TUNING, *rules.ONLY_OF_STREAMS),
    QUORUM: ("queue-mode", "queue-master-locator", *rules.ONLY_OF_STREAMS),
    STREAM: (*rules.NOT_OF_STREAMS, "queue-master-locator", *_QUORUM_TUNING),
}
_EXCHANGE: Final = "dead-letter-exchange"
DEAD_LETTER_KEY: Final = "dead-letter-routing-key"
_REDIRECTING: Final = (_EXCHANGE, DEAD_LETTER_KEY, "alternate-exchange")
_LOWER_HOLDS: Final = (
    "expires",
    "message-ttl",
    "max-length",
    "max-length-bytes",
    "delivery-limit",
    "max-in-memory-length",
    "max-in-memory-bytes",
)
OF_AN_OPERATOR: Final = (*_LOWER_HOLDS, "overflow", "queue-version", "target-group-size")
_RANK: Final = operator.attrgetter("priority", "name")
INSTEAD_OF_FEDERATION: Final = "join routers in a network, or use a shovel"
ALL_NAMES: Final = ".*"


@attrs.frozen(kw_only=True)
class Policy:
    kind: ClassVar[str] = "policy"

    name: str
    pattern: str
    definition: dict[str, Any]
    vhost: str = "/"
    apply_to: str = "all"
    priority: int = 0
    readable: str = ALL_NAMES
    """The author's read permission. The policy redirects messages only from what that matches."""
    key_needs_exchange: bool = False
    """Its author may use the dead-letter key on the policy's own exchange, but not on every one."""
    strict: bool = False
    """RabbitMQ's rules hold even where they drop messages that it would keep."""

    def lacked_keys(self, queue_type: str) -> list[str]:
        return [key for key in _LACKED_KEYS[queue_type] if key in self.definition]

    def applies_to(self, queue_type: str) -> bool:
        own = "streams" if queue_type == STREAM else f"{queue_type}_queues"
        return self.apply_to in ("all", "queues", own)

    def definition_for(self, name: str) -> Mapping[str, Any]:
        if self.readable == ALL_NAMES or (self.readable and is_found(self.readable, name)):
            return self.definition
        return {key: value for key, value in self.definition.items() if key not in _REDIRECTING}

    def redirects(self) -> bool:
        return any(key in self.definition for key in _REDIRECTING)

    def check(self) -> None:
        owner = f"{self.kind} {self.name!r}"
        for pattern in (self.pattern, self.readable):
            check_pattern(pattern, f"the pattern of {owner}")
        if self.apply_to not in _APPLIES:
            raise PreconditionFailed(f"{owner} must apply to one of {', '.join(_APPLIES)}")
        for key in self.definition:
            if key in FIXED_AT_DECLARATION or key not in (*rules.KNOWN, *_WITHOUT_EFFECT):
                instead = f"; {INSTEAD_OF_FEDERATION}" if key.startswith("federation") else ""
                raise Unsupported(f"{key!r} is not supported in {owner}{instead}")
        rules.check_values(self.definition, "", owner)


@attrs.frozen(kw_only=True)
class OperatorPolicy(Policy):
    """An administrator's bounds on queues, which no policy or argument of a tenant can raise."""

    kind: ClassVar[str] = "operator policy"

    def check(self) -> None:
        super().check()
        for key in self.definition.keys() - OF_AN_OPERATOR:
            raise PreconditionFailed(
                f"{key!r} is not for an operator policy, which takes {', '.join(OF_AN_OPERATOR)}"
            )


def bounded(values: Mapping[str, Any], operator_policy: Policy | None) -> dict[str, Any]:
    """Return a policy's values as an operator policy leaves them."""
    merged = dict(values)
    for key, bound in () if operator_policy is None else operator_policy.definition.items():
        pair = [each for each in (merged.get(key), bound) if type(each) is int and each >= 0]
        merged[key] = min(pair) if key in _LOWER_HOLDS and pair else bound
    return merged


def exchange_policy(policies: Iterable[Policy], name: str) -> Policy | None:
    applying = [p for p in policies if p.apply_to in ("all", "exchanges")]
    chosen, written = _highest(applying, name), _highest_as_written(applying, name)
    has_alternate = chosen is not None and "alternate-exchange" in chosen.definition
    return chosen if has_alternate or written is None else written


def queue_rules(
    policies: Iterable[Policy],
    queue: DeclareQueue,
    overrides: Mapping[str, Any],
    defaults: Rules,
    takes_every_key: bool,
) -> Rules:
    """The rules in force. `overrides` are set on this queue alone, and replace a policy's."""
    queue_type = rules.type_of(queue.arguments)
    applying = [p for p in policies if p.applies_to(queue_type)]
    fitting = [p for p in applying if takes_every_key or not p.lacked_keys(queue_type)]
    bounds = _highest([p for p in fitting if type(p) is OperatorPolicy], queue.name)
    applying, fitting = ([p for p in each if type(p) is Policy] for each in (applying, fitting))

    def under(policy: Policy | None, arguments: Mapping[str, Any]) -> Rules:
        if policy is None and bounds is None:
            return rules.rules_for(arguments, overrides, defaults)
        values = dict(policy.definition_for(queue.name) if policy else {})
        if policy and policy.key_needs_exchange:
            own = arguments.get(f"x-{_EXCHANGE}", overrides.get(_EXCHANGE))
            if own not in (None, values.get(_EXCHANGE)):
                values.pop(DEAD_LETTER_KEY, None)
        values |= overrides
        if queue_type == STREAM and "x-max-length-bytes" in arguments:
            # A policy beats a stream's argument, but an operator's bound must only lower it.
            values.setdefault("max-length-bytes", arguments["x-max-length-bytes"])
        return attrs.evolve(
            rules.rules_for(arguments, bounded(values, bounds), defaults),
            policy=policy.name if policy else None,
            operator_policy=bounds.name if bounds else None,
        )

    chosen, arguments = _highest(fitting, queue.name), dict(queue.arguments)
    if queue_type == QUORUM and any(p and "overflow" in p.definition for p in (chosen, bounds)):
        # This is the one value in which a policy beats an argument.
        arguments.pop("x-overflow", None)
    in_force = under(chosen, arguments)
    if queue_type == STREAM:
        return in_force
    written = _highest_as_written(fitting + [p for p in applying if not p.strict], queue.name)
    if any(policy is not None and not policy.strict for policy in (chosen, written)):
        as_written = under(written, queue.arguments)
        if in_force.drops_more_than(as_written):
            return as_written
    return in_force


def _highest(policies: Iterable[Policy], name: str) -> Policy | None:
    return max((p for p in policies if is_found(p.pattern, name)), key=_RANK, default=None)


def _highest_as_written(policies: Iterable[Policy], name: str) -> Policy | None:
    """The pattern of a policy that is not strict may have been meant for characters."""

    def matches(policy: Policy) -> bool:
        return (is_found if policy.strict else is_found_in_characters)(policy.pattern, name)

    return max(filter(matches, policies), key=_RANK, default=None)
