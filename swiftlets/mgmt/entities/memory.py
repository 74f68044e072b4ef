"""`/memory` shows what uses the router's memory budget."""

from parleymq.negotiation import hookimpl
from parleymq.stacks.model.ports.memory import MemoryAccount
from parleymq.swiftlets.kernel.kernel import ROUTER_SECTION, Kernel
from parleymq.swiftlets.mgmt.model import Collection, Live, Property, metric

MEMORY = Collection[MemoryAccount](
    name="memory",
    summary="What uses the memory budget.",
    items=lambda call: {each.name: each for each in call.kernel.budgets.memory.accounts},
    properties=(
        metric("used_bytes", "What it holds now.", lambda account: account.used_bytes),
        Property("limit_bytes", int, "The most that it may take of the budget."),
        Property("summary", str, "What it counts."),
    ),
)


@hookimpl
def parleymq_entities() -> list[object]:
    return [MEMORY, Live(ROUTER_SECTION, "memory_bytes", Kernel.resize_memory)]
