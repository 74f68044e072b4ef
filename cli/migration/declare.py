"""Declares in the router what a migration needs, and leaves existing definitions alone."""

from collections.abc import Callable, Mapping
from typing import Any, Final

from parleymq.admin import Admin
from parleymq.stacks.model.errors import PreconditionFailed

from .inventory import Inventory

_ADOPTED_TYPES: Final = ("quorum", "stream")
_FLAGS: Final = ("durable", "auto_delete", "exclusive", "arguments")


def declare(
    admin: Admin,
    inventory: Inventory,
    names: set[str],
    say: Callable[[str], None],
    dry_run: bool,
    skip_unsupported: bool,
) -> set[str]:
    """Declare the named queues, and return the unsupported ones, which must get no shovel."""
    here = {row["name"]: row for row in admin.list("/queues", _FLAGS)}
    for name in sorted(names & here.keys()):
        if inventory.queues[name].durable and not _is_permanent(here[name]):
            raise PreconditionFailed(
                f"queue {name!r} is durable in RabbitMQ, but here it would end with a client or a"
                " restart, and its messages with it; delete it here, or leave it out with --match"
            )
    missing = names - here.keys()
    if not inventory.definitions:
        for name in () if dry_run else sorted(missing):
            admin.create(f"/queues/{name}")
        return set()
    document: dict[str, Any] = _missing_definitions(admin, inventory, names, missing)
    if _adopts_default_type(admin, inventory, here, say):
        document["default_queue_type"] = inventory.default_queue_type
    if not any(document.values()):
        return set()
    unsupported = admin.import_definitions(document, dry_run, skip_unsupported).unsupported
    for line in unsupported:
        say(f"not supported: {line}")
    labels = {line.partition(" ")[0] for line in unsupported}
    queues = enumerate(document["queues"])
    return {queue["name"] for index, queue in queues if f"queues[{index}]" in labels}


def _is_permanent(queue: Mapping[str, Any]) -> bool:
    return bool(queue["durable"] and not queue["auto_delete"] and not queue["exclusive"])


def _missing_definitions(
    admin: Admin, inventory: Inventory, names: set[str], missing: set[str]
) -> dict[str, list[Any]]:
    found, document = inventory.definitions, {}
    for kind in ("policies", "exchanges"):
        here = {row["name"] for row in admin.list(f"/{kind}")}
        document[kind] = [item for item in found[kind] if item["name"] not in here]
    document["queues"] = [queue for queue in found["queues"] if queue["name"] in missing]
    document["bindings"] = [
        binding
        for binding in found["bindings"]
        if binding["destination_type"] != "queue" or binding["destination"] in names
    ]
    return document


def _adopts_default_type(
    admin: Admin, inventory: Inventory, here: Mapping[str, Any], say: Callable[[str], None]
) -> bool:
    """Decide whether the vhost gets the default queue type that it has in RabbitMQ.

    Otherwise a program that names no type could not redeclare its own queues.
    """
    if (kind := inventory.default_queue_type) not in _ADOPTED_TYPES:
        return False
    if admin.get(f"/vhosts/{admin.vhost}").get("default_queue_type") == kind:
        return False
    for name, queue in here.items():
        if _is_permanent(queue) and "x-queue-type" not in queue["arguments"]:
            say(f"not copied: the default queue type {kind}, since {name} is classic here")
            return False
    say(f"the default queue type becomes {kind}")
    return True
