"""`/policies` and `/operator_policies`."""

from typing import Any, Final

import attrs

from parleymq.stacks.model.errors import ParleyError, PreconditionFailed
from parleymq.swiftlets.mgmt.call import POLICYMAKER, Call
from parleymq.swiftlets.mgmt.model import Collection, Property, settable
from parleymq.swiftlets.queues.rules.policies import (
    ALL_NAMES,
    DEAD_LETTER_KEY,
    OperatorPolicy,
    Policy,
)

from .acting import require_redirection
from .hosts import swiftlet_of
from .rule_keys import OPERATOR_KEYS, POLICY_KEYS

_APPLIES: Final = {
    "all": "Queues, streams and exchanges.",
    "queues": "Queues of every type, and streams.",
    "exchanges": "Only exchanges.",
    "classic_queues": "Only classic queues.",
    "quorum_queues": "Only quorum queues.",
    "streams": "Only streams.",
}


def _properties(keys: list[Property]) -> tuple[Property, ...]:
    return (
        settable("pattern", str, "A regular expression for names.", required=True),
        settable("definition", dict, "The rules, by RabbitMQ's keys.", required=True, keys=keys),
        settable(
            "apply_to",
            str,
            "all (the default), queues, exchanges, or TYPE_queues.",
            choices=_APPLIES,
        ),
        settable("priority", int, "Of the policies that match, the highest applies."),
    )


def is_configured(call: Call, policy: Policy) -> bool:
    configured = swiftlet_of(call).settings.policies
    return any((each.vhost, each.name) == (policy.vhost, policy.name) for each in configured)


def _changeable(call: Call, policy: Policy) -> Policy:
    if is_configured(call, policy):
        raise PreconditionFailed(f"policy {policy.name!r} is in the configuration; change it there")
    return policy


def _update_policy(call: Call, policy: Policy, **values: Any) -> None:
    policy = attrs.evolve(
        _changeable(call, policy), **values, readable=ALL_NAMES, key_needs_exchange=False
    )
    policy.check()
    if policy.redirects():
        require_redirection(call, policy.definition)
        policy = attrs.evolve(
            policy,
            readable=call.rights().permission.read,
            key_needs_exchange=not _may_use_key_alone(call, policy),
        )
    call.host.set_policy(policy)


def _may_use_key_alone(call: Call, policy: Policy) -> bool:
    """A queue's own dead-letter exchange beats the policy's, and would get the policy's key."""
    try:
        require_redirection(call, {DEAD_LETTER_KEY: policy.definition.get(DEAD_LETTER_KEY)})
    except ParleyError:
        return False
    return True


POLICIES = Collection[Policy](
    name="policies",
    summary="Rules for the queues and exchanges of this vhost, by pattern.",
    scoped=True,
    delegates=(POLICYMAKER,),
    items=lambda call: call.host.policies,
    properties=(
        *_properties(POLICY_KEYS),
        settable(
            "strict",
            bool,
            "RabbitMQ's rules for queue types hold even where they drop more. True by default.",
            listed=False,
        ),
    ),
    create=lambda call, name, strict=True, **values: _update_policy(
        call, Policy(name=name, vhost=call.vhost, strict=strict, **values)
    ),
    update=_update_policy,
    delete=lambda call, policy: call.host.delete_policy(_changeable(call, policy).name),
)

OPERATOR_POLICIES = Collection[Policy](
    name="operator_policies",
    summary="Bounds on this vhost's queues, which no policy or argument can raise.",
    scoped=True,
    items=lambda call: call.host.operator_policies,
    properties=_properties(OPERATOR_KEYS),
    create=lambda call, name, **values: call.host.set_policy(
        OperatorPolicy(name=name, vhost=call.vhost, **values)
    ),
    update=lambda call, policy, **values: call.host.set_policy(attrs.evolve(policy, **values)),
    delete=lambda call, policy: call.host.delete_policy(policy.name, OperatorPolicy),
)
