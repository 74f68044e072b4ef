"""Virtual hosts, policies, queues, exchanges and bindings in a definitions file."""

from collections.abc import Iterator, Mapping
from typing import Any, Final

from parleymq.stacks.model.errors import PreconditionFailed, Unsupported
from parleymq.stacks.model.message import pack_name
from parleymq.stacks.model.ports.commands import Bind, DeclareExchange, DeclareQueue
from parleymq.swiftlets.broker.names import RESERVED_PREFIX
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.definitions import Item, Key, Plan, Section
from parleymq.swiftlets.mgmt.spelling import field
from parleymq.swiftlets.queues.exchanges.exchange import Binding, Exchange, identity_of
from parleymq.swiftlets.queues.exchanges.factory import BUILT_IN, new_exchange
from parleymq.swiftlets.queues.exchanges.header_values import exportable
from parleymq.swiftlets.queues.hosts.host import VirtualHost
from parleymq.swiftlets.queues.metadata import Metadata
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.queues.rules.policies import ALL_NAMES, Policy
from parleymq.swiftlets.queues.rules.rules import (
    CLASSIC,
    KNOWN,
    QUORUM,
    check_declaration,
    check_equivalent,
    check_same,
    check_values,
    default_type_named,
    type_of,
    with_default_type,
)

from .exchanges import bindings_now
from .hosts import is_configured, swiftlet_of

UNSUPPORTED_OF_A_VHOST: Final = ("limits", "tracing", "protected_from_deletion")

_QUEUE: Final = "queue"
_EXCHANGE: Final = "exchange"
_RABBITMQS_OWN: Final = f"{RESERVED_PREFIX}rabbitmq."
_CLIENT_NAMED: Final = f"{RESERVED_PREFIX}gen-"


def _hosts(call: Call) -> list[VirtualHost]:
    return [host for _, host in sorted(swiftlet_of(call).hosts.items())]


def _is_routers_own(name: str) -> bool:
    return not name or (name.startswith(RESERVED_PREFIX) and not name.startswith(_CLIENT_NAMED))


def _is_exported(end: Queue | Exchange | None) -> bool:
    if isinstance(end, Queue):
        return end.durable and not _is_routers_own(end.name)
    return (
        end is not None
        and end.declaration.durable
        and (end.name in BUILT_IN or not _is_routers_own(end.name))
    )


def _export_vhosts(call: Call) -> Iterator[dict[str, Any]]:
    for host in _hosts(call):
        # RabbitMQ writes it in both places, and reads it from the metadata.
        about = {"default_queue_type": host.default_queue_type}
        yield {"name": host.name, **about, "metadata": about}


def _export_policies(call: Call) -> Iterator[dict[str, Any]]:
    for host in _hosts(call):
        for name, policy in sorted(host.policies.items()):
            yield {
                "vhost": host.name,
                "name": name,
                "pattern": policy.pattern,
                "apply-to": policy.apply_to,
                "definition": policy.definition,
                "priority": policy.priority,
                "strict": policy.strict,
            } | ({} if policy.readable == ALL_NAMES else {"readable": policy.readable})


def _common(host: VirtualHost, declaration: DeclareQueue | DeclareExchange) -> dict[str, Any]:
    return {
        "vhost": host.name,
        "name": declaration.name,
        "durable": True,
        "auto_delete": declaration.auto_delete,
        "arguments": dict(declaration.arguments),
    }


def _export_queues(call: Call) -> Iterator[dict[str, Any]]:
    now = [(host, list(host.queues.values())) for host in _hosts(call)]
    return (_queue(host, each) for host, found in now for each in filter(_is_exported, found))


def _queue(host: VirtualHost, queue: Queue) -> dict[str, Any]:
    own = {"jms_defaults": queue.metadata.native, "rules": dict(queue.metadata.rules)}
    fields = _common(host, queue.declaration)
    fields["type"] = type_of(queue.declaration.arguments)
    if host.default_queue_type != CLASSIC:
        # RabbitMQ reads a queue's type from its arguments alone.
        fields["arguments"]["x-queue-type"] = fields["type"]
    return fields | {key: value for key, value in own.items() if value}


def _export_exchanges(call: Call) -> Iterator[dict[str, Any]]:
    now = [(host, list(host.exchanges.values())) for host in _hosts(call)]
    return (
        _common(host, each.declaration)
        | {"type": each.declaration.type, "internal": each.declaration.internal}
        for host, found in now
        for each in found
        if _is_exported(each) and each.name not in BUILT_IN
    )


def _export_bindings(call: Call) -> Iterator[dict[str, Any]]:
    now = [(host, bindings_now(host)) for host in _hosts(call)]
    return (
        {
            "vhost": host.name,
            "source": each.command.source,
            "destination": each.command.destination,
            "destination_type": _EXCHANGE if each.command.to_exchange else _QUEUE,
            "routing_key": each.key,
            "arguments": {k: exportable(v) for k, v in each.command.arguments.items()},
        }
        for host, found in now
        for source, each in found
        if _is_exported(source) and _is_exported(each.queue or each.exchange)
    )


def _name(item: Item) -> str:
    name = item.take("name", str)
    pack_name(name)
    if not name:
        raise PreconditionFailed("its name is empty")
    return name


def _plan_vhost(plan: Plan, item: Item) -> None:
    name, queues = _name(item), swiftlet_of(plan.call)
    if name not in queues.hosts:
        plan.planned["vhost", name] = name
        plan.steps.append(lambda: queues.add_host(name))
    about = item.take("metadata", dict, {})
    given = (field(each, "default_queue_type") for each in (item.fields, about))
    default_type = next((each for each in given if each is not None), None)
    # If the fields below are skipped as unsupported, the vhost is still created.
    if default_type is not None:
        queue_type = default_type_named(default_type, "the vhost")
        if queue_type != _default_type(plan, name):
            plan.planned["default type", name] = queue_type
            plan.steps.append(lambda: queues.host(name).set_options(default_queue_type=queue_type))
    for each in (item, Item(about)):
        each.refuse(*UNSUPPORTED_OF_A_VHOST)


def _default_type(plan: Plan, vhost: str) -> str:
    """Return the default queue type that the vhost will have after the import."""
    host = swiftlet_of(plan.call).hosts.get(vhost)
    current = CLASSIC if host is None else host.default_queue_type
    return str(plan.planned.get(("default type", vhost), current))


def _plan_policy(plan: Plan, item: Item) -> None:
    name, vhost, queues = _name(item), plan.vhost(item), swiftlet_of(plan.call)
    current = queues.hosts[vhost].policies.get(name) if vhost in queues.hosts else None
    policy = Policy(
        name=name,
        vhost=vhost,
        pattern=item.take("pattern", str),
        definition=item.take("definition", dict),
        apply_to=item.take("apply-to", str, "all"),
        priority=item.take("priority", int, 0),
        readable=item.take("readable", str, ALL_NAMES),
        # A file that is imported at every deployment must not make its policies drop more.
        strict=item.take("strict", bool, current is None or current.strict),
    )
    with plan.supporting(("policy", vhost, name), _redirect_targets(vhost, policy.definition, "")):
        if policy.apply_to == "streams":
            raise Unsupported("streams are not supported")
        policy.check()
    if is_configured(plan.call, policy):
        plan.notes.append(f"policy {policy.name!r} is skipped: it is in the configuration")
    elif current != policy:
        plan.steps.append(lambda: queues.host(policy.vhost).set_policy(policy))


def _redirect_targets(vhost: str, rules: Mapping[str, Any], prefix: str) -> list[Key]:
    """Return the exchanges and queues to which the rules send dead or unroutable messages."""
    names = (f"{prefix}dead-letter-exchange", f"{prefix}dead-letter-routing-key")
    exchange, key = map(rules.get, names)
    ends = [(_EXCHANGE, exchange), (_EXCHANGE, rules.get("alternate-exchange"))]
    if exchange == "":
        ends.append((_QUEUE, key))
    return [(kind, vhost, name) for kind, name in ends if isinstance(name, str)]


def _declaration(plan: Plan, kind: str, vhost: str, name: str) -> Any:
    """Return the declaration of a queue or exchange that exists or is planned, or None."""
    host = swiftlet_of(plan.call).hosts.get(vhost)
    if host is not None and name in (found := host.queues if kind == _QUEUE else host.exchanges):
        return found[name].declaration
    if kind == _EXCHANGE and name in BUILT_IN:
        return DeclareExchange(name=name, type=BUILT_IN[name])
    return plan.planned.get((kind, vhost, name))


def _fields(item: Item) -> dict[str, Any]:
    return {
        "name": _name(item),
        "durable": item.take("durable", bool, True),
        "auto_delete": item.take("auto_delete", bool, False),
        "arguments": item.take("arguments", dict, {}),
    }


def _plan_queue(plan: Plan, item: Item) -> None:
    vhost, fields = plan.vhost(item), _fields(item)
    kind = item.take("type", str, "").removeprefix("rabbit_").removesuffix("_queue")
    if kind and fields["arguments"].get("x-queue-type", kind) != kind:
        raise PreconditionFailed("its type and its x-queue-type differ")
    if kind not in ("", CLASSIC):
        fields["arguments"] = {"x-queue-type": kind} | fields["arguments"]
    command = DeclareQueue(**fields)
    key, owner = (_QUEUE, vhost, command.name), f"the queue in vhost {vhost!r}"
    current = _declaration(plan, *key)
    is_classic = current is not None and type_of(current.arguments) == CLASSIC
    if "type" not in item.fields and not is_classic and not item.take("jms_defaults", bool, False):
        command = with_default_type(command, _default_type(plan, vhost))
    rules = item.take("rules", dict, {})
    metadata = Metadata(native=item.take("jms_defaults", bool, False), rules=rules)
    with plan.supporting(
        key, _redirect_targets(vhost, command.arguments, "x-") + _redirect_targets(vhost, rules, "")
    ):
        item.refuse("exclusive")
        if kind not in ("", CLASSIC, QUORUM):
            raise Unsupported(f"the queue type {kind!r} is not supported")
        for name in rules.keys() - KNOWN:
            raise Unsupported(f"the rule {name!r} is not supported")
        if _is_routers_own(command.name):
            raise Unsupported(f"the prefix {RESERVED_PREFIX} is reserved")
        check_declaration(command, owner)
        check_values(rules, "", owner)
    if current is not None:
        check_equivalent(current, command, owner)
        host = swiftlet_of(plan.call).hosts.get(vhost)
        if rules and host is not None and command.name in host.queues:
            in_force = host.queues[command.name].metadata.rules
            check_same([(name, in_force.get(name), rules[name]) for name in rules], owner)
        return
    plan.planned[key] = command
    plan.steps.append(lambda: swiftlet_of(plan.call).host(vhost).add_queue(command, metadata))


def _plan_exchange(plan: Plan, item: Item) -> None:
    if (name := item.take("name", str)).startswith(_RABBITMQS_OWN):
        return
    if name in BUILT_IN:
        if item.take("type", str, BUILT_IN[name]) != BUILT_IN[name]:
            raise Unsupported("a built-in exchange cannot have another type")
        item.refuse("arguments", "internal", "auto_delete")
        return
    vhost, queues = plan.vhost(item), swiftlet_of(plan.call)
    command = DeclareExchange(
        type=item.take("type", str), internal=item.take("internal", bool, False), **_fields(item)
    )
    key, owner = (_EXCHANGE, vhost, command.name), f"the exchange in vhost {vhost!r}"
    with plan.supporting(key, _redirect_targets(vhost, command.arguments, "x-")):
        if _is_routers_own(command.name):
            raise Unsupported(f"the prefix {RESERVED_PREFIX} is reserved")
        new_exchange(queues.shared.exchange_types, command, owner)
    if (current := _declaration(plan, *key)) is not None:
        names = ("type", "durable", "auto_delete", "internal", "arguments")
        check_same([(n, getattr(current, n), getattr(command, n)) for n in names], owner)
        return
    plan.planned[key] = command
    plan.steps.append(lambda: queues.host(vhost).add_exchange(command))


def _plan_binding(plan: Plan, item: Item) -> None:
    vhost, kind = plan.vhost(item), item.take("destination_type", str, _QUEUE)
    bind = Bind(
        source=item.take("source", str),
        destination=item.take("destination", str),
        to_exchange=kind == _EXCHANGE,
        key=item.take("routing_key", str, ""),
        arguments=item.take("arguments", dict, {}),
    )
    pack_name(bind.key)
    if kind not in (_QUEUE, _EXCHANGE) or not bind.source or not bind.destination:
        raise PreconditionFailed("a binding leads from a named exchange to a queue or an exchange")
    for end, name in ((kind, bind.destination), (_EXCHANGE, bind.source)):
        plan.require((end, vhost, name))
        if _is_routers_own(name) and name not in BUILT_IN:
            raise Unsupported(f"its {end} {name!r} is not supported")
        if _declaration(plan, end, vhost, name) is None:
            missing = f"no {end} {name!r} in vhost {vhost!r}"
            if end == _EXCHANGE:
                raise Unsupported(f"{missing} (RabbitMQ exports no internal one: create it first)")
            why = f"{missing} (RabbitMQ exports no exclusive one)"
            if not plan.is_export and not name.startswith(_CLIENT_NAMED):
                raise Unsupported(why)
            plan.notes.append(f"a binding from {bind.source!r} is skipped: {why}")
            return
    queues = swiftlet_of(plan.call)
    source = queues.hosts[vhost].exchanges.get(bind.source) if vhost in queues.hosts else None
    if source is None or identity_of(bind) not in source.bindings:
        # An exchange of the same type, which nothing uses, says whether it would take the binding.
        declared = _declaration(plan, _EXCHANGE, vhost, bind.source)
        new_exchange(queues.shared.exchange_types, declared, "").add(Binding(bind, None, None))
        plan.steps.append(lambda: queues.host(vhost).bind(bind))


SECTIONS: Final = (
    Section("vhosts", 10, _export_vhosts, _plan_vhost),
    Section("policies", 40, _export_policies, _plan_policy, own_defaults={"strict": False}),
    Section("queues", 50, _export_queues, _plan_queue, gradual=True),
    Section("exchanges", 60, _export_exchanges, _plan_exchange, gradual=True),
    Section("bindings", 70, _export_bindings, _plan_binding, gradual=True),
)
