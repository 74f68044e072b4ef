"""Queues, exchanges and bindings in a definitions file."""

from collections.abc import Iterator
from typing import Any, Final

from parleymq.stacks.model.errors import PreconditionFailed, Unsupported
from parleymq.stacks.model.message import pack_name
from parleymq.stacks.model.ports.commands import Bind, DeclareExchange, DeclareQueue
from parleymq.swiftlets.broker.names import RESERVED_PREFIX
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.definitions import Item, Key, Plan, Section
from parleymq.swiftlets.queues.exchanges.exchange import Binding, Exchange, identity_of
from parleymq.swiftlets.queues.exchanges.factory import BUILT_IN, new_exchange
from parleymq.swiftlets.queues.exchanges.header_values import exportable
from parleymq.swiftlets.queues.hosts.host import VirtualHost
from parleymq.swiftlets.queues.metadata import Metadata
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.queues.rules.rules import (
    CLASSIC,
    KNOWN,
    QUORUM,
    STREAM,
    check_declaration,
    check_equivalent,
    check_same,
    check_values,
    type_of,
    with_default_type,
)

from .exchanges import bindings_now
from .host_definitions import (
    EXCHANGE,
    QUEUE,
    check_store_format,
    count_new_queue,
    hosts_of,
    name_of,
    planned_options,
    redirect_targets,
)
from .hosts import swiftlet_of

_RABBITMQS_OWN: Final = f"{RESERVED_PREFIX}rabbitmq."
_CLIENT_NAMED: Final = f"{RESERVED_PREFIX}gen-"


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


def _common(host: VirtualHost, declaration: DeclareQueue | DeclareExchange) -> dict[str, Any]:
    return {
        "vhost": host.name,
        "name": declaration.name,
        "durable": True,
        "auto_delete": declaration.auto_delete,
        "arguments": dict(declaration.arguments),
    }


def _export_queues(call: Call) -> Iterator[dict[str, Any]]:
    now = [(host, list(host.queues.values())) for host in hosts_of(call)]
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
    now = [(host, list(host.exchanges.values())) for host in hosts_of(call)]
    return (
        _common(host, each.declaration)
        | {"type": each.declaration.type, "internal": each.declaration.internal}
        for host, found in now
        for each in found
        if _is_exported(each) and each.name not in BUILT_IN
    )


def _export_bindings(call: Call) -> Iterator[dict[str, Any]]:
    now = [(host, bindings_now(host)) for host in hosts_of(call)]
    return (
        {
            "vhost": host.name,
            "source": each.command.source,
            "destination": each.command.destination,
            "destination_type": EXCHANGE if each.command.to_exchange else QUEUE,
            "routing_key": each.key,
            "arguments": {k: exportable(v) for k, v in each.command.arguments.items()},
        }
        for host, found in now
        for source, each in found
        if _is_exported(source) and _is_exported(each.queue or each.exchange)
    )


def _declaration(plan: Plan, kind: str, vhost: str, name: str) -> Any:
    """Return the declaration of a queue or exchange that exists or is planned, or None."""
    host = swiftlet_of(plan.call).hosts.get(vhost)
    if host is not None and name in (found := host.queues if kind == QUEUE else host.exchanges):
        return found[name].declaration
    if kind == EXCHANGE and name in BUILT_IN:
        return DeclareExchange(name=name, type=BUILT_IN[name])
    return plan.planned.get((kind, vhost, name))


def _fields(item: Item) -> dict[str, Any]:
    return {
        "name": name_of(item),
        "durable": item.flag("durable", True),
        "auto_delete": item.flag("auto_delete", False),
        "arguments": item.take("arguments", dict, {}),
    }


def _is_skipped(plan: Plan, key: Key) -> bool:
    """RabbitMQ passes over a reserved name, and in its own exports over a second declaration."""
    kind, _, name = key
    if _is_routers_own(name):
        plan.notes.append(f"{kind} {name!r} is skipped: the prefix {RESERVED_PREFIX} is reserved")
    elif plan.is_export and key in plan.planned:
        plan.notes.append(f"{kind} {name!r} is declared again, and the first declaration counts")
    else:
        return False
    return True


def _plan_queue(plan: Plan, item: Item) -> None:
    vhost, fields = plan.vhost(item), _fields(item)
    kind = item.take("type", str, "").removeprefix("rabbit_").removesuffix("_queue")
    if kind and fields["arguments"].get("x-queue-type", kind) != kind:
        raise PreconditionFailed("its type and its x-queue-type differ")
    if kind not in ("", CLASSIC):
        fields["arguments"] = {"x-queue-type": kind} | fields["arguments"]
    command = DeclareQueue(**fields)
    key, owner = (QUEUE, vhost, command.name), f"the queue in vhost {vhost!r}"
    if _is_skipped(plan, key):
        return
    current = _declaration(plan, *key)
    is_classic = current is not None and type_of(current.arguments) == CLASSIC
    if "type" not in item.fields and not is_classic and not item.take("jms_defaults", bool, False):
        command = with_default_type(command, planned_options(plan, vhost).default_queue_type)
    rules = item.take("rules", dict, {})
    metadata = Metadata(native=item.take("jms_defaults", bool, False), rules=rules)
    with plan.supporting(
        key, redirect_targets(vhost, command.arguments, "x-") + redirect_targets(vhost, rules, "")
    ):
        item.refuse("exclusive")
        if kind not in ("", CLASSIC, QUORUM, STREAM):
            raise Unsupported(f"the queue type {kind!r} is not supported")
        for name in rules.keys() - KNOWN:
            raise Unsupported(f"the rule {name!r} is not supported")
        check_declaration(command, owner)
        check_values(rules, "", owner)
        if type_of(command.arguments) == STREAM:
            check_store_format(plan, owner)
    if current is not None:
        check_equivalent(current, command, owner)
        host = swiftlet_of(plan.call).hosts.get(vhost)
        if rules and host is not None and command.name in host.queues:
            in_force = host.queues[command.name].metadata.rules
            check_same([(name, in_force.get(name), rules[name]) for name in rules], owner)
        return
    plan.planned[key] = command
    count_new_queue(plan, vhost)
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
        type=item.take("type", str), internal=item.flag("internal", False), **_fields(item)
    )
    key, owner = (EXCHANGE, vhost, command.name), f"the exchange in vhost {vhost!r}"
    if _is_skipped(plan, key):
        return
    with plan.supporting(key, redirect_targets(vhost, command.arguments, "x-")):
        new_exchange(queues.shared.exchange_types, command, owner)
    if (current := _declaration(plan, *key)) is not None:
        names = ("type", "durable", "auto_delete", "internal", "arguments")
        check_same([(n, getattr(current, n), getattr(command, n)) for n in names], owner)
        return
    plan.planned[key] = command
    plan.steps.append(lambda: queues.host(vhost).add_exchange(command))


def _plan_binding(plan: Plan, item: Item) -> None:
    vhost, kind = plan.vhost(item), item.take("destination_type", str, QUEUE)
    bind = Bind(
        source=item.take("source", str),
        destination=item.take("destination", str),
        to_exchange=kind == EXCHANGE,
        key=item.take("routing_key", str, ""),
        arguments=item.take("arguments", dict, {}),
    )
    pack_name(bind.key)
    if kind not in (QUEUE, EXCHANGE) or not bind.source or not bind.destination:
        raise PreconditionFailed("a binding leads from a named exchange to a queue or an exchange")
    for end, name in ((kind, bind.destination), (EXCHANGE, bind.source)):
        plan.require((end, vhost, name))
        if _is_routers_own(name) and name not in BUILT_IN:
            raise Unsupported(f"its {end} {name!r} is not supported")
        if _declaration(plan, end, vhost, name) is None:
            missing = f"no {end} {name!r} in vhost {vhost!r}"
            if end == EXCHANGE:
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
        declared = _declaration(plan, EXCHANGE, vhost, bind.source)
        new_exchange(queues.shared.exchange_types, declared, "").add(Binding(bind, None, None))
        plan.steps.append(lambda: queues.host(vhost).bind(bind))


SECTIONS: Final = (
    Section("queues", 50, _export_queues, _plan_queue, gradual=True),
    Section("exchanges", 60, _export_exchanges, _plan_exchange, gradual=True),
    Section("bindings", 70, _export_bindings, _plan_binding, gradual=True),
)
