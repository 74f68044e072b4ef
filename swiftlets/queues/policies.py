"""Policies give queues and exchanges their rules by name, without redeclaring them."""

from collections.abc import Iterable, Mapping
from typing import Any, Final

import attrs

from parleymq.stacks.model.errors import PreconditionFailed, Unsupported
from parleymq.swiftlets.patterns import check_pattern, is_found

from . import rules

_APPLIES: Final = ("all", "queues", "exchanges", "classic_queues", "quorum_queues")
_FIXED_AT_DECLARATION: Final = ("max-priority", "queue-type", "single-active-consumer")
# These place or tune a queue's copies in RabbitMQ, and no client can observe them.
_WITHOUT_EFFECT: Final = ("queue-version", "queue-leader-locator", "queue-master-locator")
_REDIRECTING: Final = ("dead-letter-exchange", "dead-letter-routing-key", "alternate-exchange")
ALL_NAMES: Final = ".*"


@attrs.frozen(kw_only=True)
class Policy:
    name: str
    pattern: str
    definition: dict[str, Any]
    vhost: str = "/"
    apply_to: str = "all"
    priority: int = 0
    readable: str = ALL_NAMES
    """What its author may read, as a permission. It redirects the messages of nothing else."""

    def redirects(self) -> bool:
        return any(key in self.definition for key in _REDIRECTING)

    def check(self) -> None:
        owner = f"policy {self.name!r}"
        for pattern in (self.pattern, self.readable):
            check_pattern(pattern, f"the pattern of {owner}")
        if self.apply_to not in _APPLIES:
            raise PreconditionFailed(f"{owner} must apply to one of {', '.join(_APPLIES)}")
        for key in self.definition:
            if key in _FIXED_AT_DECLARATION or key not in (*rules.KNOWN, *_WITHOUT_EFFECT):
                raise Unsupported(f"{key!r} is not supported in {owner}")
        rules.check_values(self.definition, "", owner)


def policy_for(policies: Iterable[Policy], name: str, *kinds: str) -> Policy | None:
    matching = [p for p in policies if p.apply_to in ("all", *kinds) and is_found(p.pattern, name)]
    return max(matching, key=lambda policy: (policy.priority, policy.name), default=None)


def definition_for(policies: Iterable[Policy], name: str, *kinds: str) -> Mapping[str, Any]:
    policy = policy_for(policies, name, *kinds)
    if policy is None:
        return {}
    if policy.readable == ALL_NAMES or (policy.readable and is_found(policy.readable, name)):
        return policy.definition
    return {key: value for key, value in policy.definition.items() if key not in _REDIRECTING}
