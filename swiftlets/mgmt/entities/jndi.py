"""`/jndi`, and its bindings in a definitions file."""

from collections.abc import Callable, Iterator
from typing import Any, Final, cast

import attrs

from parleymq.negotiation import hookimpl
from parleymq.stacks.jndi.engine.bindings import DESTINATION, Binding
from parleymq.stacks.model.destination import QUEUE_PREFIX
from parleymq.swiftlets.jndi.directory import NameDirectory
from parleymq.swiftlets.jndi.swiftlet import JndiSwiftlet
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.definitions import Item, Plan, Section
from parleymq.swiftlets.mgmt.model import Collection, StackUsers, fixed, settable
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.store.store import Store
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

_KINDS: Final = {
    DESTINATION: "A queue or a topic.",
    "alias": "Another name.",
    "factory": "A connection factory.",
}


def _directory(call: Call) -> NameDirectory:
    return call.kernel.get(JndiSwiftlet).directory


def _bind(call: Call, binding: Binding, **values: Any) -> None:
    _directory(call).bind(call.host.name, attrs.evolve(binding, **values), replace=True)


JNDI = Collection[Binding](
    name="jndi",
    summary="The names that clients of this vhost can look up.",
    scoped=True,
    items=lambda call: _directory(call).bindings(call.host.name),
    properties=(
        fixed("kind", str, "destination (the default), alias or factory.", choices=_KINDS),
        settable("target", str, "A destination, or the name that an alias leads to."),
        settable("options", dict, "A factory's versions, hosts, heartbeat and reconnect."),
    ),
    create=lambda call, name, **values: _bind(call, Binding(name, DESTINATION), **values),
    update=_bind,
    delete=lambda call, binding: _directory(call).unbind(call.vhost, binding.name),
)


def _export(call: Call) -> Iterator[dict[str, Any]]:
    directory = _directory(call)
    for vhost in sorted(call.kernel.get(QueuesSwiftlet).hosts):
        for name, binding in sorted(directory.bindings(vhost).items()):
            if name not in directory.registered:
                yield {"vhost": vhost, **attrs.asdict(binding)}


class _DryRunStore:
    """This store reads from the real one and ignores writes, so that bindings can be tried out."""

    def __init__(self, store: Store) -> None:
        self.all, self.get = store.all, store.get

    def put(self, kind: str, key: str, value: object) -> None: ...


def _plan(plan: Plan, item: Item) -> None:
    directory, vhost = _directory(plan.call), plan.vhost(item)
    binding = Binding(
        item.take("name", str),
        item.take("kind", str),
        item.take("target", str, ""),
        item.take("options", dict, {}),
    )
    plan.require(("queue", vhost, binding.target.removeprefix(QUEUE_PREFIX)))
    if ("jndi",) not in plan.planned:
        store = _DryRunStore(plan.call.kernel.get(StoreSwiftlet).store)
        plan.planned["jndi",] = NameDirectory(cast(Store, store))
        plan.planned["jndi",].registered = directory.registered
    dry_run: NameDirectory = plan.planned["jndi",]
    if ("vhost", vhost) in plan.planned or dry_run.find(vhost, binding.name) != binding:
        dry_run.bind(vhost, binding, replace=True)
        plan.steps.append(lambda: directory.bind(vhost, binding, replace=True))


def _report_requests(kernel: Kernel, used: Callable[[str, str], None]) -> None:
    kernel.get(JndiSwiftlet).add_use_listener(lambda stack, user: used(stack.name, f"user {user}"))


@hookimpl
def parleymq_entities() -> list[object]:
    return [JNDI, Section("jndi", 75, _export, _plan), StackUsers(report=_report_requests)]
