"""What the router knows of a queue besides its declaration. It is saved with the declaration.

Each record keeps in `unknown` the keys that a later release saved, and saves them again.
"""

from collections.abc import Mapping
from typing import Any, Final, TypeVar

import attrs

from .rules.rules import has_right_types

Record = TypeVar("Record")


@attrs.frozen(kw_only=True)
class TopicSubscription:
    """The subscription whose messages a queue holds."""

    name: str
    """The name is empty for a subscription that ends with its consumer."""
    user: str
    pattern: str
    selector: str
    unknown: Mapping[str, Any] = attrs.field(factory=dict, eq=False)


@attrs.frozen(kw_only=True)
class BacklogTarget:
    """The router for which a backlog holds messages."""

    router: str
    topics: bool
    """The backlog holds publications on topics, and not messages for queues."""
    unknown: Mapping[str, Any] = attrs.field(factory=dict, eq=False)


@attrs.frozen(kw_only=True)
class Metadata:
    native: bool = False
    """The queue was made by using its name, and so has the JMS defaults."""
    temporary: bool = False
    """Anyone who knows the queue's name may reply to it."""
    rules: Mapping[str, Any] = attrs.field(factory=dict)
    """An administrator set these on the queue alone, by policy key. They override its policy."""
    awaited: bool = False
    """Messages were moved into the queue, so it does not expire until they are consumed."""
    subscription: TopicSubscription | None = None
    shared: bool = False
    """The subscription may have several consumers."""
    backlog: BacklogTarget | None = None
    unknown: Mapping[str, Any] = attrs.field(factory=dict)

    def to_saved(self) -> dict[str, Any]:
        saved = {key: value for key, value in _known_values(self).items() if value}
        for key in _RECORDS.keys() & saved.keys():
            saved[key] = {**saved[key].unknown, **_known_values(saved[key])}
        if self.subscription is not None:
            # Earlier releases read this key of every subscription.
            saved["shared"] = self.shared
        return {**self.unknown, **saved}

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any]) -> "Metadata":
        """The saved form must have passed `is_well_formed_metadata`."""
        records: dict[str, Any] = {
            key: _restore(kind, saved[key]) for key, kind in _RECORDS.items() if key in saved
        }
        return _restore(cls, {**saved, **records})


_RECORDS: Final[dict[str, type]] = {"subscription": TopicSubscription, "backlog": BacklogTarget}
NO_METADATA: Final = Metadata()
NATIVE: Final = Metadata(native=True)


def is_well_formed_metadata(saved: Mapping[str, Any]) -> bool:
    """Whether each saved value that this release knows has its type, and each record is whole."""
    for key, kind in _known_fields(Metadata).items():
        if key in saved and not isinstance(saved[key], bool if kind is bool else dict):
            return False
    return has_right_types(saved.get("rules", {})) and all(
        isinstance(saved[key].get(name), kind)
        for key in _RECORDS.keys() & saved.keys()
        for name, kind in _known_fields(_RECORDS[key]).items()
    )


def _known_fields(kind: type) -> dict[str, Any]:
    return {field.name: field.type for field in attrs.fields(kind) if field.name != "unknown"}


def _known_values(record: object) -> dict[str, Any]:
    return {name: getattr(record, name) for name in _known_fields(type(record))}


def _restore(kind: type[Record], saved: Mapping[str, Any]) -> Record:
    names = _known_fields(kind)
    values = {key: value for key, value in saved.items() if key in names}
    values["unknown"] = {key: value for key, value in saved.items() if key not in names}
    return kind(**values)
