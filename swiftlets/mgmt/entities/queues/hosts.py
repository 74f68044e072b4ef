"""`/vhosts`."""

import operator
from collections.abc import Callable
from typing import Any, Final

from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.swiftlets.auth.swiftlet import AuthSwiftlet
from parleymq.swiftlets.kernel.tenant_limits import MAX_CONNECTIONS, MAX_QUEUES, OF_A_VHOST
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.limit_properties import limit_property, with_limits
from parleymq.swiftlets.mgmt.model import Collection, metric, settable
from parleymq.swiftlets.queues.hosts.host import VirtualHost
from parleymq.swiftlets.queues.hosts.options import HostOptions
from parleymq.swiftlets.queues.rules.rules import STREAM, default_type_named
from parleymq.swiftlets.queues.swiftlet import DEFAULT_VHOST, QueuesSwiftlet

from .rule_keys import QUEUE_TYPES

_LIMITS: Final = operator.attrgetter("options.limits")


def swiftlet_of(call: Call) -> QueuesSwiftlet:
    return call.kernel.get(QueuesSwiftlet)


def _changes(call: Call, name: str, options: HostOptions, values: dict[str, Any]) -> dict[str, Any]:
    owner = f"vhost {name!r}"
    if "default_queue_type" in values:
        values["default_queue_type"] = default_type_named(values["default_queue_type"], owner)
        if values["default_queue_type"] == STREAM:
            swiftlet_of(call).resources.streams.check_format(f"the queues of {owner} as streams")
    limits = with_limits(options.limits, values, OF_A_VHOST, owner)
    return values | {"limits": limits}


def _add_host(call: Call, name: str, **values: Any) -> None:
    changes = _changes(call, name, HostOptions(), values)
    swiftlet_of(call).add_host(name).set_options(**changes)


def _update_host(call: Call, host: VirtualHost, **values: Any) -> None:
    host.set_options(**_changes(call, host.name, host.options, values))


def _delete_host(call: Call, host: VirtualHost) -> None:
    settings = swiftlet_of(call).settings
    if host.name == DEFAULT_VHOST:
        raise PreconditionFailed(f"vhost {DEFAULT_VHOST} is always there")
    if host.name in (*settings.vhosts, *(policy.vhost for policy in settings.policies)):
        raise PreconditionFailed(f"vhost {host.name!r} is in the configuration; remove it there")
    if host.options.protected_from_deletion:
        raise PreconditionFailed(f"vhost {host.name!r} is protected from deletion")
    swiftlet_of(call).delete_host(host.name)
    call.kernel.get(AuthSwiftlet).users.forget_vhost(host.name)


def _total(field: str) -> Callable[[VirtualHost], int]:
    return lambda host: sum(map(operator.attrgetter(field), host.queues.values()))


def _ready(host: VirtualHost) -> int:
    """What a stream keeps does not wait for anyone."""
    return sum(q.ready for q in host.queues.values() if q.ready and q.rules.type.name != STREAM)


VHOSTS = Collection[VirtualHost](
    name="vhosts",
    summary="Virtual hosts. Each has its own queues, exchanges, policies and permissions.",
    items=lambda call: swiftlet_of(call).hosts,
    properties=(
        metric("queues", "Its queues.", lambda host: len(host.queues)),
        metric("ready", "Their ready messages, without those of streams.", _ready),
        metric("unacknowledged", "Delivered, and not yet settled.", _total("unsettled")),
        metric(
            "published", "Taken in by those queues.", _total("counters.published"), listed=False
        ),
        metric("delivered", "Delivered by them.", _total("counters.delivered"), listed=False),
        settable(
            "default_queue_type",
            str,
            "classic (the default), quorum or stream, for queues that are declared without a type.",
            listed=False,
            choices=QUEUE_TYPES,
        ),
        settable(
            "description",
            str,
            "What it is for.",
            lambda host: host.options.description,
            listed=False,
        ),
        settable(
            "tags", list, "Words of your own.", lambda host: list(host.options.tags), listed=False
        ),
        limit_property(MAX_CONNECTIONS, "The most connections of clients.", _LIMITS),
        limit_property(MAX_QUEUES, "The most queues, with subscriptions and temporaries.", _LIMITS),
        settable(
            "protected_from_deletion",
            bool,
            "It cannot be deleted.",
            lambda host: host.options.protected_from_deletion,
            listed=False,
        ),
    ),
    create=_add_host,
    update=_update_host,
    delete=_delete_host,
)
