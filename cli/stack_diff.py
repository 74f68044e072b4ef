"""How two versions of a family differ, and what is lost on the way from one to the other."""

from collections.abc import Mapping

import attrs

from parleymq.negotiation import Registry, Stack
from parleymq.stacks.kit.table import TableStack

_EQUIVALENT_FIELDS = {
    "ttl_ms": "expires_at_ms",
    "expires_at_ms": "ttl_ms",
    "redelivered": "deliveries",
}
"""Fields of a message that the kit converts into another without loss."""
_NOTES = {
    "deliveries": "deliveries (whether it was redelivered is kept)",
    "delay_ms": "delay_ms (the router still holds the message back)",
}


def differences(registry: Registry, old: Stack, new: Stack) -> dict[str, list[str]]:
    """Return the lines to show under each heading, in order."""
    found = {}
    before, after = _parts(registry, old), _parts(registry, new)
    for what in before:
        was, now = before[what], after[what]
        found[f"{what} added"] = _only_in(now, was)
        found[f"{what} removed"] = _only_in(was, now)
        found[f"{what} changed"] = [
            f"{name}: {was[name]} -> {now[name]}"
            for name in was
            if now.get(name, was[name]) != was[name]
        ]
    for source, target in ((old, new), (new, old)):
        dropped = _dropped(registry, source, target)
        found[f"dropped from {source.version} to {target.version}"] = dropped
    return found


def _only_in(these: Mapping[str, str], those: Mapping[str, str]) -> list[str]:
    return [f"{name}: {about}" for name, about in these.items() if name not in those]


def _parts(registry: Registry, stack: Stack) -> dict[str, dict[str, str]]:
    if not isinstance(stack, TableStack):
        return {"fields": _converted_fields(registry, stack)}
    table = stack.table
    return {
        "encoding": {"layout": table.layout.value, "messages": table.payload_encoding.value},
        "frames": {f.name: f"code {f.code}, {f.direction.value}" for f in table.frames},
        "fields": {name: kind for name, kind in table.entries() if "." in name},
        "features": {f.name: f.summary for f in sorted(stack.features, key=lambda f: f.name)},
    }


def _converted_fields(registry: Registry, stack: Stack) -> dict[str, str]:
    converter = registry.converter(stack.family, stack.version)
    kept = [name for name in attrs.fields_dict(converter.model) if name not in converter.droppable]
    return dict.fromkeys(kept, "carried exactly")


def _dropped(registry: Registry, source: Stack, target: Stack) -> list[str]:
    if isinstance(source, TableStack) and isinstance(target, TableStack):
        kept = target.table.message
        lost = [
            n
            for n in source.table.message
            if n not in kept and _EQUIVALENT_FIELDS.get(n) not in kept
        ]
        return [f"message.{_NOTES.get(name, name)}" for name in lost]
    carried = _converted_fields(registry, target)
    return [name for name in _converted_fields(registry, source) if name not in carried]
