"""The management tree of this router, as the handlers of requests use it."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Final

from parleymq.stacks.mgmt.engine.changes import Row
from parleymq.stacks.mgmt.engine.paths import Path
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.slices import CHEAP_ITEMS, sliced
from parleymq.swiftlets.mgmt.call import MONITORING, Call
from parleymq.swiftlets.mgmt.session import perform, saved
from parleymq.swiftlets.mgmt.swiftlet import ManagementSwiftlet
from parleymq.swiftlets.mgmt.tree import Tree
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet

from .guard import require_serving
from .replies import Refusal

UNSAVED: Final = (
    "the change took effect, but is not yet saved: the disk is full, or HA lacks copies"
)


def tree_of(kernel: Kernel) -> Tree:
    return kernel.get(ManagementSwiftlet).tree


def in_each_vhost(call: Call, only: str = "") -> list[Call]:
    """Return the same call for every vhost that its user may look into."""
    return [
        call.in_vhost(name)
        for name in ([only] if only else sorted(call.kernel.get(QueuesSwiftlet).hosts))
        if may_look_into(call, name)
    ]


def may_look_into(call: Call, vhost: str) -> bool:
    is_allowed = call.user.permission(vhost) is not None or call.has_tag(MONITORING)
    return is_allowed and vhost in call.kernel.get(QueuesSwiftlet).hosts


async def rows(
    call: Call, collection: str, properties: Sequence[str] = (), only: Sequence[str] | None = None
) -> list[Row]:
    pages = tree_of(call.kernel).pages(call, Path(collection), properties, only=only)
    return [row async for page in pages for row in page]


def items(call: Call, collection: str) -> Mapping[str, Any]:
    return tree_of(call.kernel).items(call, Path(collection))


async def sums(scheduler: Scheduler, calls: Iterable[Call], fields: Sequence[str]) -> list[int]:
    """Return the sum of each field over all queues in the calls' vhosts."""
    totals = [0] * len(fields)
    async for queues in sliced(scheduler, queues_of(calls), CHEAP_ITEMS):
        for index, field in enumerate(fields):
            totals[index] += sum(map(operator.attrgetter(field), queues))
    return totals


def queues_of(calls: Iterable[Call]) -> list[Any]:
    found: list[Any] = []
    for call in calls:
        found += items(call, "queues").values()
    return found


async def request(call: Call, operation: str, path: Path, arguments: Mapping[str, Any]) -> Any:
    """A change is on disk when this returns."""
    require_serving(call.kernel)
    with call.visit.cleanup:
        result, changed = await perform(tree_of(call.kernel), call, operation, path, arguments)
    if changed and not await saved(call.kernel):
        raise Refusal(507, UNSAVED)
    return result
