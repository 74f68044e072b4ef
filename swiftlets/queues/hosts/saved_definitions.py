"""A virtual host's definitions in the store."""

from collections.abc import Mapping
from typing import Any, TypeVar

import attrs

from parleymq.swiftlets.store.store import Store

A = TypeVar("A", bound=attrs.AttrsInstance)


class SavedDefinitions:
    def __init__(self, store: Store, vhost: str) -> None:
        self._store = store
        self._vhost = vhost

    def put(self, kind: str, name: str, definition: attrs.AttrsInstance, **more: Any) -> None:
        key = f"{self._vhost}\0{name}"
        # Keys that a later release saved are kept, so that going back and forth loses nothing.
        saved = self._store.get(kind, key) or {}
        self._store.put(kind, key, saved | attrs.asdict(definition) | more | {"vhost": self._vhost})

    def delete(self, kind: str, name: str) -> None:
        self._store.delete(kind, f"{self._vhost}\0{name}")


def restore(kind: type[A], saved: Mapping[str, Any]) -> A:
    """Build a saved definition, passing over the keys that this release does not know."""
    return kind(**{name: saved[name] for name in attrs.fields_dict(kind) if name in saved})
