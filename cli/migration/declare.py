"""Declares in the router what a move needs. What exists there stays as it is."""

from collections.abc import Callable, Mapping
from typing import Any, Final

from parleymq.admin import Admin
from parleymq.stacks.model.errors import PreconditionFailed

from .survey import Survey

_QUORUM: Final = "quorum"
_FLAGS: Final = ("durable", "auto_delete", "exclusive", "arguments")


def declare(
    admin: Admin,
    survey: Survey,
    names: set[str],
    say: Callable[[str], None],
    dry_run: bool,
    skip_unsupported: bool,
) -> set[str]:
    """Returns those of these queues that are not supported, and so must get no shovel."""
    here = {row["name"]: row for row in admin.list("/queues", _FLAGS)}
    for name in sorted(names & here.keys()):
        if survey.queues[name].durable and not _lasts(here[name]):
            raise PreconditionFailed(
                f"queue {name!r} is durable in RabbitMQ, but here it would end with a client or a"
                " restart, and its messages with it; delete it here, or leave it out with --match"
            )
    missing = names - here.keys()
    if not survey.definitions:
        for name in () if dry_run else sorted(missing):
            admin.create(f"/queues/{name}")
        return set()
    document: dict[str, Any] = _missing_definitions(admin, survey, names, missing)
    if _takes_quorum_default(admin, survey, here, say):
        document["default_queue_type"] = _QUORUM
    if not any(document.values()):
        return set()
    unsupported = admin.import_definitions(document, dry_run, skip_unsupported).unsupported
    for line in unsupported:
        say(f"not supported: {line}")
    labels = {line.partition(" ")[0] for line in unsupported}
    queues = enumerate(document["queues"])
    return {queue["name"] for index, queue in queues if f"queues[{index}]" in labels}


def _lasts(queue: Mapping[str, Any]) -> bool:
    return bool(queue["durable"] and not queue["auto_delete"] and not queue["exclusive"])


def _missing_definitions(
    admin: Admin, survey: Survey, names: set[str], missing: set[str]
) -> dict[str, list[Any]]:
    found, document = survey.definitions, {}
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


def _takes_quorum_default(
    admin: Admin, survey: Survey, here: Mapping[str, Any], say: Callable[[str], None]
) -> bool:
    """Without it, a program that names no type would be refused its own quorum queues."""
    if survey.default_queue_type != _QUORUM:
        return False
    if admin.get(f"/vhosts/{admin.vhost}").get("default_queue_type") == _QUORUM:
        return False
    for name, queue in here.items():
        if _lasts(queue) and "x-queue-type" not in queue["arguments"]:
            say(f"not copied: the default queue type quorum, since {name} is classic here")
            return False
    say("the default queue type becomes quorum")
    return True
