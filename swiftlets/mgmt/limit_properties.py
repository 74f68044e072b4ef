"""The limits of vhosts and users, as properties of their entities and in definitions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.swiftlets.kernel.tenant_limits import check_limits
from parleymq.swiftlets.mgmt.definitions import Item
from parleymq.swiftlets.mgmt.model import Property, settable


def property_name(limit: str) -> str:
    return limit.replace("-", "_")


def limit_property(limit: str, summary: str, read: Callable[[Any], Mapping[str, int]]) -> Property:
    def get(entity: Any) -> int | None:
        return read(entity).get(limit)

    return settable(property_name(limit), int, summary, get, clearable=True, listed=False)


def with_limits(
    limits: Mapping[str, int], values: dict[str, Any], known: Sequence[str], owner: str
) -> dict[str, int]:
    """Take the limits out of a tool's values, and return the given limits as those change them."""
    changes = {
        name: values.pop(property_name(name)) for name in known if property_name(name) in values
    }
    changed = {name: value for name, value in {**limits, **changes}.items() if value is not None}
    check_limits(changed, known, owner)
    return changed


def limits_in(item: Item, key: str, known: Sequence[str], owner: str) -> dict[str, int]:
    for name in known:
        if name in item.fields or property_name(name) in item.fields:
            raise PreconditionFailed(f"the limit {name} of {owner} belongs in {key!r}")
    limits = item.take(key, dict, {})
    check_limits(limits, known, owner)
    return limits
