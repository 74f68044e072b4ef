"""Makes the definitions of a damaged store fit together again, so that a router starts on them."""

from collections.abc import Iterator
from typing import Any

from parleymq.stacks.model.values import pack_value, unpack_value
from parleymq.swiftlets.store.recovery import Contents

from .lane import LANE_BITS


def owners(contents: Contents) -> dict[int, str]:
    """What each number in a shelf's stands for, in words."""
    return {
        saved["number"]: f"{kind} {saved['name']!r} in vhost {saved['vhost']!r}"
        for kind in ("queue", "exchange")
        for saved in _saved(contents, kind).values()
    }


def mend(contents: Contents) -> Iterator[str]:
    """Says what it changes."""
    values = contents.values
    for number in sorted(
        {shelf >> LANE_BITS for shelf in contents.shelves} - owners(contents).keys()
    ):
        name = f"recovered-{number}"
        definition = {"name": name, "vhost": "/", "number": number, "traits": {}}
        values.setdefault("queue", {})[f"/\0{name}"] = pack_value(definition)
        yield f"the messages of a queue whose definition was lost are in {name!r}"
    for kind in ("queue", "exchange", "binding", "policy"):
        for saved in _saved(contents, kind).values():
            if saved["vhost"] != "/":
                values.setdefault("vhost", {}).setdefault(saved["vhost"], pack_value({}))
    for key, saved in _saved(contents, "binding").items():
        far_kind = "exchange" if saved["to_exchange"] else "queue"
        for kind, name in (("exchange", saved["source"]), (far_kind, saved["destination"])):
            built_in = kind == "exchange" and name.startswith("amq.")
            if not built_in and f"{saved['vhost']}\0{name}" not in values.get(kind, {}):
                del values["binding"][key]
                yield f"a binding is dropped, because {kind} {name!r} was lost"
                break


def _saved(contents: Contents, kind: str) -> dict[str, Any]:
    return {key: unpack_value(packed) for key, packed in contents.values.get(kind, {}).items()}
