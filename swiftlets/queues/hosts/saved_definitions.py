"""A virtual host's definitions in the store."""

from collections.abc import Mapping
from typing import Any, TypeVar

import attrs

from parleymq.stacks.model.ports.commands import DeclareQueue
from parleymq.swiftlets.queues.queue import Queue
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

    def put_remains(self, queue: Queue) -> None:
        """Save a deleted queue under another name, for the sake of its dead letters that wait.

        If a restart finds it, it passes them on and then expires.
        """
        wanted = {
            "x-expires": 1,
            "x-dead-letter-exchange": queue.rules.dead_letter_exchange,
            "x-dead-letter-routing-key": queue.rules.dead_letter_key,
        }
        arguments = {key: value for key, value in wanted.items() if value is not None}
        remains = DeclareQueue(name=_remains_name(queue), arguments=arguments)
        self.put("queue", remains.name, remains, number=queue.number, traits={})

    def delete_remains(self, queue: Queue) -> None:
        self.delete("queue", _remains_name(queue))


def _remains_name(queue: Queue) -> str:
    return f"amq.deleted.{queue.number}"


def restore(kind: type[A], saved: Mapping[str, Any]) -> A:
    """Build a saved definition, passing over the keys that this release does not know."""
    return kind(**{name: saved[name] for name in attrs.fields_dict(kind) if name in saved})
