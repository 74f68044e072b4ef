"""What the router knows of a queue besides its declaration. It is saved with the declaration."""

from collections.abc import Mapping
from typing import Any, Final

import attrs


@attrs.frozen(kw_only=True)
class TopicSubscription:
    """The subscription whose messages a queue holds."""

    name: str
    """It is empty for a subscription that ends with its consumer."""
    user: str
    pattern: str
    selector: str


@attrs.frozen(kw_only=True)
class RemoteRouter:
    """The router for which a backlog holds messages."""

    router: str
    topics: bool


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
    backlog: RemoteRouter | None = None
    unknown: Mapping[str, Any] = attrs.field(factory=dict)
    """A later release saved these keys, and must find them again."""

    def to_saved(self) -> dict[str, Any]:
        saved = {key: value for key, value in attrs.asdict(self).items() if value}
        if self.subscription is not None:
            saved["shared"] = self.shared
        return {**saved.pop("unknown", {}), **saved}

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any]) -> "Metadata":
        known = {key: value for key, value in saved.items() if key in _SAVED_KEYS}
        for key, kind in (("subscription", TopicSubscription), ("backlog", RemoteRouter)):
            if key in known:
                known[key] = kind(**{name: known[key][name] for name in attrs.fields_dict(kind)})
        return cls(**known, unknown={k: v for k, v in saved.items() if k not in _SAVED_KEYS})


_SAVED_KEYS: Final = attrs.fields_dict(Metadata).keys() - {"unknown"}
NO_METADATA: Final = Metadata()
NATIVE: Final = Metadata(native=True)
