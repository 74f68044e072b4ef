"""`/vhosts` and `/policies`."""

import operator
from collections.abc import Callable
from typing import Any

import attrs

from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.swiftlets.auth.swiftlet import AuthSwiftlet
from parleymq.swiftlets.mgmt.call import POLICYMAKER, Call
from parleymq.swiftlets.mgmt.model import Collection, metric, settable
from parleymq.swiftlets.queues.hosts.host import VirtualHost
from parleymq.swiftlets.queues.rules.policies import ALL_NAMES, Policy
from parleymq.swiftlets.queues.rules.rules import CLASSIC, default_type_named
from parleymq.swiftlets.queues.swiftlet import DEFAULT_VHOST, QueuesSwiftlet

from .acting import require_redirection


def swiftlet_of(call: Call) -> QueuesSwiftlet:
    return call.kernel.get(QueuesSwiftlet)


def _add_host(call: Call, name: str, default_queue_type: str = CLASSIC) -> None:
    queue_type = default_type_named(default_queue_type, f"vhost {name!r}")
    swiftlet_of(call).add_host(name).set_options(default_queue_type=queue_type)


def _update_host(call: Call, host: VirtualHost, default_queue_type: str | None = None) -> None:
    if default_queue_type is not None:
        _add_host(call, host.name, default_queue_type)


def _delete_host(call: Call, host: VirtualHost) -> None:
    settings = swiftlet_of(call).settings
    if host.name == DEFAULT_VHOST:
        raise PreconditionFailed(f"vhost {DEFAULT_VHOST} is always there")
    if host.name in (*settings.vhosts, *(policy.vhost for policy in settings.policies)):
        raise PreconditionFailed(f"vhost {host.name!r} is in the configuration; remove it there")
    swiftlet_of(call).delete_host(host.name)
    call.kernel.get(AuthSwiftlet).users.forget_vhost(host.name)


def _total(field: str) -> Callable[[VirtualHost], int]:
    return lambda host: sum(map(operator.attrgetter(field), host.queues.values()))


VHOSTS = Collection[VirtualHost](
    name="vhosts",
    summary="Virtual hosts. Each has its own queues, exchanges, policies and permissions.",
    items=lambda call: swiftlet_of(call).hosts,
    properties=(
        metric("queues", "Its queues.", lambda host: len(host.queues)),
        metric("ready", "Their ready messages.", _total("ready")),
        metric("unacknowledged", "Delivered, and not yet settled.", _total("unsettled")),
        metric(
            "published", "Taken in by those queues.", _total("counters.published"), listed=False
        ),
        metric("delivered", "Delivered by them.", _total("counters.delivered"), listed=False),
        settable(
            "default_queue_type",
            str,
            "classic (the default) or quorum, for queues that are declared without a type.",
            listed=False,
        ),
    ),
    create=_add_host,
    update=_update_host,
    delete=_delete_host,
)


def is_configured(call: Call, policy: Policy) -> bool:
    configured = swiftlet_of(call).settings.policies
    return any((each.vhost, each.name) == (policy.vhost, policy.name) for each in configured)


def _changeable(call: Call, policy: Policy) -> Policy:
    if is_configured(call, policy):
        raise PreconditionFailed(f"policy {policy.name!r} is in the configuration; change it there")
    return policy


def _update_policy(call: Call, policy: Policy, **values: Any) -> None:
    policy = attrs.evolve(_changeable(call, policy), **values, readable=ALL_NAMES)
    policy.check()
    if policy.redirects():
        require_redirection(call, policy.definition)
        policy = attrs.evolve(policy, readable=call.rights().permission.read)
    call.host.set_policy(policy)


POLICIES = Collection[Policy](
    name="policies",
    summary="Rules for the queues and exchanges of this vhost, by pattern.",
    scoped=True,
    delegates=(POLICYMAKER,),
    items=lambda call: call.host.policies,
    properties=(
        settable("pattern", str, "A regular expression for names.", required=True),
        settable("definition", dict, "The rules, by RabbitMQ's keys.", required=True),
        settable("apply_to", str, "all (the default), queues, exchanges, or TYPE_queues."),
        settable("priority", int, "Of the policies that match, the highest applies."),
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
