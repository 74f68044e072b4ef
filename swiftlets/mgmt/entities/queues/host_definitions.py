"""Virtual hosts, their limits and their policies in a definitions file."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Final

import attrs

from parleymq.stacks.model.errors import PreconditionFailed, Unsupported
from parleymq.stacks.model.message import pack_name
from parleymq.swiftlets.kernel.tenant_limits import MAX_QUEUES, OF_A_VHOST, is_reached
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.definitions import Item, Key, Plan, Section
from parleymq.swiftlets.mgmt.limit_properties import limits_in
from parleymq.swiftlets.mgmt.spelling import field
from parleymq.swiftlets.queues.hosts.host import VirtualHost
from parleymq.swiftlets.queues.hosts.options import HostOptions
from parleymq.swiftlets.queues.rules.policies import ALL_NAMES, OperatorPolicy, Policy
from parleymq.swiftlets.queues.rules.rules import STREAM, default_type_named

from .hosts import swiftlet_of
from .policies import is_configured

QUEUE: Final = "queue"
EXCHANGE: Final = "exchange"
LIMITS_COMPONENT: Final = "vhost-limits"
OPERATOR_COMPONENT: Final = "operator_policy"

_OPTIONS: Final = "vhost options"
_LIMITED: Final = "vhost limits"
_NEW_QUEUES: Final = "new queues"


def hosts_of(call: Call) -> list[VirtualHost]:
    return [host for _, host in sorted(swiftlet_of(call).hosts.items())]


def metadata_of(host: VirtualHost) -> dict[str, Any]:
    options = host.options
    return {
        "description": options.description,
        "tags": list(options.tags),
        "default_queue_type": options.default_queue_type,
    } | ({"protected_from_deletion": True} if options.protected_from_deletion else {})


def policy_fields(policy: Policy) -> dict[str, Any]:
    return {
        "pattern": policy.pattern,
        "apply-to": policy.apply_to,
        "definition": policy.definition,
        "priority": policy.priority,
    }


def _export_vhosts(call: Call) -> Iterator[dict[str, Any]]:
    for host in hosts_of(call):
        # RabbitMQ writes them in both places, and reads them from the metadata.
        yield {"name": host.name, **metadata_of(host), "metadata": metadata_of(host)}


def _export_policies(call: Call) -> Iterator[dict[str, Any]]:
    for host in hosts_of(call):
        for name, policy in sorted(host.policies.items()):
            own = {"strict": policy.strict} | (
                {} if policy.readable == ALL_NAMES else {"readable": policy.readable}
            )
            own |= {"key_needs_exchange": True} if policy.key_needs_exchange else {}
            yield {"vhost": host.name, "name": name} | policy_fields(policy) | own


def parameters_of(host: VirtualHost, component: str) -> list[dict[str, Any]]:
    """RabbitMQ keeps a vhost's limits and its operator policies as runtime parameters."""
    values: dict[str, Any] = {}
    if component == OPERATOR_COMPONENT:
        values = {name: policy_fields(each) for name, each in host.operator_policies.items()}
    elif component == LIMITS_COMPONENT and host.options.limits:
        values = {"limits": dict(host.options.limits)}
    return [
        {"value": values[name], "vhost": host.name, "component": component, "name": name}
        for name in sorted(values)
    ]


def name_of(item: Item) -> str:
    name = item.take("name", str)
    pack_name(name)
    if not name:
        raise PreconditionFailed("its name is empty")
    return name


def planned_options(plan: Plan, vhost: str) -> HostOptions:
    """Return the options that the vhost will have after the import."""
    host = swiftlet_of(plan.call).hosts.get(vhost)
    return plan.planned.get((_OPTIONS, vhost)) or (HostOptions() if host is None else host.options)


def _plan_options(plan: Plan, vhost: str, **changes: Any) -> None:
    if "limits" in changes:
        plan.planned[_LIMITED, vhost] = True
    before, queues = planned_options(plan, vhost), swiftlet_of(plan.call)
    if (after := attrs.evolve(before, **changes)) != before:
        plan.planned[_OPTIONS, vhost] = after
        plan.steps.append(lambda: queues.host(vhost).set_options(**changes))


def options_in(item: Item) -> dict[str, Any]:
    """Return a vhost's description, tags and protection, from its fields or from its metadata."""
    found: dict[str, Any] = {}
    for each in (Item(item.take("metadata", dict, {})), item):
        if field(each.fields, "description") is not None:
            found["description"] = each.take("description", str) or found.get("description", "")
        if field(each.fields, "tags") is not None:
            found["tags"] = each.tags() or found.get("tags", [])
        if each.flag("protected_from_deletion", False):
            found["protected_from_deletion"] = True
    return found


def check_store_format(plan: Plan, owner: str) -> None:
    """Under an old format, `--skip-unsupported` still imports everything else."""
    try:
        swiftlet_of(plan.call).shared.resources.streams.check_format(owner)
    except PreconditionFailed as error:
        raise Unsupported(str(error)) from error


def _plan_vhost(plan: Plan, item: Item) -> None:
    name, queues = name_of(item), swiftlet_of(plan.call)
    if name not in queues.hosts:
        plan.planned["vhost", name] = name
        plan.steps.append(lambda: queues.add_host(name))
    _plan_options(plan, name, **options_in(item))
    places = (Item(item.take("metadata", dict, {})), item)
    for each in places:
        if limits := limits_in(each, "limits", OF_A_VHOST, "the vhost"):
            _plan_options(plan, name, limits={**planned_options(plan, name).limits, **limits})
    given = (field(each.fields, "default_queue_type") for each in reversed(places))
    default_type = next((each for each in given if each is not None), None)
    # If the fields below are skipped as unsupported, the vhost is still created.
    if default_type is not None:
        if (kind := default_type_named(default_type, "the vhost")) == STREAM:
            check_store_format(plan, "the vhost's queues as streams")
        _plan_options(plan, name, default_queue_type=kind)
    for each in places:
        each.refuse("tracing")


def _plan_limits(plan: Plan, item: Item) -> None:
    limits = limits_in(item, "value", OF_A_VHOST, "the vhost")
    _plan_options(plan, plan.vhost(item), limits=limits)


def count_new_queue(plan: Plan, vhost: str) -> None:
    """A file that sets the limits brings all its queues, so that every export can be imported."""
    count = plan.planned[_NEW_QUEUES, vhost] = plan.planned.get((_NEW_QUEUES, vhost), 0) + 1
    host = swiftlet_of(plan.call).hosts.get(vhost)
    if host is None or not is_reached(
        host.options.limits, MAX_QUEUES, len(host.queues) + count - 1
    ):
        return

    def check() -> None:
        if (_LIMITED, vhost) not in plan.planned:
            raise PreconditionFailed(
                f"nothing was imported: {count} more queues would pass the queue limit"
                f" in vhost {vhost!r} ({host.options.limits[MAX_QUEUES]})"
            )

    plan.checks[f"{MAX_QUEUES} {vhost}"] = check


def _policy_values(item: Item) -> dict[str, Any]:
    return {
        "pattern": item.take("pattern", str),
        "definition": item.take("definition", dict),
        "apply_to": item.take("apply-to", str, "all"),
        "priority": item.take("priority", int, 0),
    }


def _plan_operator_policy(plan: Plan, item: Item) -> None:
    name, vhost, queues = name_of(item), plan.vhost(item), swiftlet_of(plan.call)
    values = _policy_values(Item(item.take("value", dict)))
    policy = OperatorPolicy(name=name, vhost=vhost, **values)
    policy.check()
    if vhost not in queues.hosts or queues.hosts[vhost].operator_policies.get(name) != policy:
        plan.steps.append(lambda: queues.host(vhost).set_policy(policy))


def _plan_policy(plan: Plan, item: Item) -> None:
    name, vhost, queues = name_of(item), plan.vhost(item), swiftlet_of(plan.call)
    current = queues.hosts[vhost].policies.get(name) if vhost in queues.hosts else None
    policy = Policy(
        name=name,
        vhost=vhost,
        **_policy_values(item),
        readable=item.take("readable", str, ALL_NAMES),
        key_needs_exchange=item.take("key_needs_exchange", bool, False),
        # A file that is imported at every deployment must not make its policies drop more.
        strict=item.take("strict", bool, current is None or current.strict),
    )
    with plan.supporting(("policy", vhost, name), redirect_targets(vhost, policy.definition, "")):
        policy.check()
    if is_configured(plan.call, policy):
        plan.notes.append(f"policy {policy.name!r} is skipped: it is in the configuration")
    elif current != policy:
        plan.steps.append(lambda: queues.host(policy.vhost).set_policy(policy))


def redirect_targets(vhost: str, rules: Mapping[str, Any], prefix: str) -> list[Key]:
    """Return the exchanges and queues to which the rules send dead or unroutable messages."""
    names = (f"{prefix}dead-letter-exchange", f"{prefix}dead-letter-routing-key")
    exchange, key = map(rules.get, names)
    ends = [(EXCHANGE, exchange), (EXCHANGE, rules.get("alternate-exchange"))]
    if exchange == "":
        ends.append((QUEUE, key))
    return [(kind, vhost, name) for kind, name in ends if isinstance(name, str)]


def _parameters(component: str, plan: Callable[[Plan, Item], None]) -> Section:
    def export(call: Call) -> list[dict[str, Any]]:
        return [each for host in hosts_of(call) for each in parameters_of(host, component)]

    return Section("parameters", 80, export, plan, component)


SECTIONS: Final = (
    Section("vhosts", 10, _export_vhosts, _plan_vhost),
    Section("policies", 40, _export_policies, _plan_policy, own_defaults={"strict": False}),
    _parameters(LIMITS_COMPONENT, _plan_limits),
    _parameters(OPERATOR_COMPONENT, _plan_operator_policy),
)
