"""What the Queues Swiftlet adds to the management tree. The parts are in `managed`."""

import attrs

from parleymq.negotiation import hookimpl
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.mgmt.model import Diagnosis, Live
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet

from . import consumers, definitions, exchanges, hosts, queues, why


def _apply_settings(kernel: Kernel) -> None:
    swiftlet = kernel.get(QueuesSwiftlet)
    settings, shared = swiftlet.settings, swiftlet.shared
    shared.resources.memory.budget_bytes = settings.memory_bytes
    timeout_ms = settings.consumer_timeout_ms
    shared.declared_rules = attrs.evolve(shared.declared_rules, consumer_timeout_ms=timeout_ms)
    shared.native_rules = attrs.evolve(
        shared.native_rules, consumer_timeout_ms=timeout_ms, delivery_limit=settings.delivery_limit
    )
    for host in swiftlet.hosts.values():
        host.reapply_rules()


@hookimpl
def parleymq_entities() -> list[object]:
    return [
        queues.QUEUES,
        consumers.CONSUMERS,
        exchanges.EXCHANGES,
        exchanges.BINDINGS,
        hosts.VHOSTS,
        hosts.POLICIES,
        Diagnosis(why.causes),
        *definitions.SECTIONS,
        Live(QueuesSwiftlet.name, "auto_create"),
        *(
            Live(QueuesSwiftlet.name, key, _apply_settings)
            for key in ("memory_bytes", "delivery_limit", "consumer_timeout_ms")
        ),
    ]
