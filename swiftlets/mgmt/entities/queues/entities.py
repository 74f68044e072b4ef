"""Registers the collections, sections and live settings of the Queues Swiftlet."""

from parleymq.negotiation import hookimpl
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.mgmt.model import Diagnosis, Live
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet

from . import consumers, definitions, exchanges, host_definitions, hosts, policies, queues, why


def _apply_settings(kernel: Kernel) -> None:
    kernel.get(QueuesSwiftlet).apply_settings()


@hookimpl
def parleymq_entities() -> list[object]:
    return [
        queues.QUEUES,
        consumers.CONSUMERS,
        exchanges.EXCHANGES,
        exchanges.BINDINGS,
        hosts.VHOSTS,
        policies.POLICIES,
        policies.OPERATOR_POLICIES,
        Diagnosis(why.causes),
        *host_definitions.SECTIONS,
        *definitions.SECTIONS,
        Live(QueuesSwiftlet.name, "auto_create"),
        Live(QueuesSwiftlet.name, "memory_bytes", _apply_settings, first_default=96 * 2**20),
        Live(QueuesSwiftlet.name, "delivery_limit", _apply_settings),
        Live(QueuesSwiftlet.name, "retry_step_ms", _apply_settings),
        Live(QueuesSwiftlet.name, "consumer_timeout_ms", _apply_settings),
    ]
