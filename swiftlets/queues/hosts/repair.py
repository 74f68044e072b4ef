"""Makes the definitions of a damaged store fit together again, so that a router starts on them."""

from collections.abc import Iterator
from typing import Any, Final

from parleymq.stacks.model.values import pack_value, unpack_value
from parleymq.swiftlets.queues.metadata import is_well_formed_metadata
from parleymq.swiftlets.queues.rules.rules import STREAM
from parleymq.swiftlets.queues.storage.owners import MESSAGE_OWNER
from parleymq.swiftlets.queues.storage.priority_level import LEVEL_BITS
from parleymq.swiftlets.store.recovery import Contents, stream_starts

_NAMED: Final[dict[str, type]] = {"name": str, "vhost": str}
_FIELDS: Final[dict[str, dict[str, type]]] = {
    "queue": _NAMED | {"number": int, "traits": dict},
    "exchange": _NAMED | {"number": int},
    "policy": _NAMED | {"pattern": str, "definition": dict},
    "binding": {"vhost": str, "source": str, "destination": str, "to_exchange": bool},
}
_OPTIONAL: Final[dict[str, type]] = {"arguments": dict, "key": str, "priority": int}


def is_well_formed(kind: str, saved: object) -> bool:
    return (
        isinstance(saved, dict)
        and all(isinstance(saved.get(name), wanted) for name, wanted in _FIELDS[kind].items())
        and all(isinstance(saved[name], _OPTIONAL[name]) for name in _OPTIONAL if name in saved)
        and (kind != "queue" or is_well_formed_metadata(saved["traits"]))
    )


def malformed_definitions(contents: Contents) -> list[tuple[str, str]]:
    """Return the kind and key of each definition with a missing or wrongly typed field."""
    return [
        (kind, key)
        for kind in _FIELDS
        for key, saved in _saved(contents, kind).items()
        if not is_well_formed(kind, saved)
    ]


def describe_owners(contents: Contents) -> dict[int, str]:
    """Describe in words the queue, exchange or other owner that has each number."""
    others = _saved(contents, MESSAGE_OWNER).items()
    return {int(key): f"{saved['name']} in vhost {saved['vhost']!r}" for key, saved in others} | {
        saved["number"]: f"{kind} {saved['name']!r} in vhost {saved['vhost']!r}"
        for kind in ("queue", "exchange")
        for saved in _saved(contents, kind).values()
    }


def repair_definitions(contents: Contents) -> Iterator[str]:
    """Repair the definitions in place, and yield a sentence about each change."""
    values = contents.values
    for kind, key in malformed_definitions(contents):
        del values[kind][key]
        yield f"the {kind} {key!r} is dropped, because its definition makes no sense"
    with_messages = {queue_index >> LEVEL_BITS for queue_index in contents.queue_indexes}
    streams = stream_starts(contents).keys()
    for number in sorted((with_messages | streams) - describe_owners(contents).keys()):
        name = f"recovered-{number}"
        definition = {"name": name, "vhost": "/", "number": number, "traits": {}}
        if number in streams:
            definition["arguments"] = {"x-queue-type": STREAM}
        values.setdefault("queue", {})[f"/\0{name}"] = pack_value(definition)
        yield f"the messages of a queue whose definition was lost are in {name!r}"
    for kind in _FIELDS:
        for saved in _saved(contents, kind).values():
            if saved["vhost"] != "/":
                values.setdefault("vhost", {}).setdefault(saved["vhost"], pack_value({}))
    for key, saved in _saved(contents, "binding").items():
        destination_kind = "exchange" if saved["to_exchange"] else "queue"
        for kind, name in (("exchange", saved["source"]), (destination_kind, saved["destination"])):
            built_in = kind == "exchange" and name.startswith("amq.")
            if not built_in and f"{saved['vhost']}\0{name}" not in values.get(kind, {}):
                del values["binding"][key]
                yield f"a binding is dropped, because {kind} {name!r} was lost"
                break


def _saved(contents: Contents, kind: str) -> dict[str, Any]:
    return {key: unpack_value(packed) for key, packed in contents.values.get(kind, {}).items()}
