# parleymq: compiled
"""What the store keeps of a persistent session, besides its queue.

Each value is filed under the number of that queue, which no later session can have.
"""

from __future__ import annotations

from typing import Any, Final

import attrs

from parleymq.swiftlets.store.store import Store

from .context import digest
from .subscriptions import Subscription

SESSION: Final = "mqtt.session"
SUBSCRIPTION: Final = "mqtt.subscription"
IN_FLIGHT: Final = "mqtt.in-flight"
UNRELEASED: Final = "mqtt.unreleased"


class SavedSession:
    def __init__(self, store: Store, queue_number: int) -> None:
        self._store: Final = store
        self._key: Final = str(queue_number)

    def get(self, kind: str) -> Any:
        return self._store.get(kind, self._key)

    def put(self, kind: str, value: object) -> None:
        """An empty value is not kept."""
        if value:
            self._store.put(kind, self._key, value)
        else:
            self._store.delete(kind, self._key)

    def put_subscription(self, subscription: Subscription) -> None:
        text = subscription.filter.text
        value = {
            "session": self._key,
            "filter": text,
            "options": attrs.asdict(subscription.options()),
            "awaits_retained": subscription.awaits_retained,
            "retained_progress": subscription.retained_progress,
        }
        self._store.put(SUBSCRIPTION, digest(self._key, text), value)

    def delete_subscription(self, text: str) -> None:
        self._store.delete(SUBSCRIPTION, digest(self._key, text))

    def delete(self) -> None:
        """Subscriptions are deleted one by one. Any that a crash leaves go at the next start."""
        for kind in (SESSION, IN_FLIGHT, UNRELEASED):
            self._store.delete(kind, self._key)
