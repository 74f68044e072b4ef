# parleymq: compiled
"""One session's subscriptions, and how they want a topic's messages."""

from __future__ import annotations

from typing import Any, Final

from mypy_extensions import mypyc_attr

from parleymq.stacks.mqtt.engine.conversion import Grant, pack_identifier
from parleymq.stacks.mqtt.engine.requests import Options
from parleymq.stacks.mqtt.engine.topics import Filter, filter_of_shape

_USUAL_GRANTS: Final = [Grant(qos, False, b"") for qos in range(3)]


@mypyc_attr(acyclic=True)
class Subscription:
    def __init__(self, filter: Filter, options: Options) -> None:
        self.filter: Final = filter
        self.no_local: Final = options.no_local
        self.identifier: Final = options.identifier
        self.grant: Final[Grant] = (
            Grant(options.qos, options.retain_as_published, pack_identifier(options.identifier))
            if options.identifier or options.retain_as_published
            else _USUAL_GRANTS[options.qos]
        )
        self.awaits_retained = False
        """It has not yet been sent all the retained messages that it is due."""
        self.retained_progress: list[Any] | None = None
        """The first topic and the end of the batch that is being sent, and the last id sent."""

    def options(self) -> Options:
        return Options(
            qos=self.grant.qos,
            no_local=self.no_local,
            retain_as_published=self.grant.keeps_retain,
            identifier=self.identifier,
        )


@mypyc_attr(acyclic=True)
class Subscriptions:
    def __init__(self) -> None:
        self._by_filter: Subscription | dict[str, Subscription] | None = None
        """Most sessions have one, which is then kept without a dictionary."""
        self._shapes: dict[str, int] | None = None
        """How many filters with wildcards have each shape. A topic costs one lookup for each."""
        self._last_topic = ""
        self._last_grant: Grant | None = None

    def count(self) -> int:
        found = self._by_filter
        return len(found) if isinstance(found, dict) else int(found is not None)

    def get(self, text: str) -> Subscription | None:
        found = self._by_filter
        if isinstance(found, Subscription):
            return found if found.filter.text == text else None
        return None if found is None else found.get(text)

    def all(self) -> list[Subscription]:
        found = self._by_filter
        if isinstance(found, Subscription):
            return [found]
        return [] if found is None else list(found.values())

    def add(self, subscription: Subscription) -> None:
        """Add a subscription, in place of any with the same filter."""
        filter = subscription.filter
        self.remove(filter.text)
        others = self._by_filter
        if others is None:
            self._by_filter = subscription
        elif isinstance(others, Subscription):
            self._by_filter = {others.filter.text: others, filter.text: subscription}
        else:
            others[filter.text] = subscription
        self._count_shape(filter, 1)

    def remove(self, text: str) -> None:
        self._last_topic = ""
        gone = self.get(text)
        if gone is None:
            return
        if isinstance(self._by_filter, dict):
            del self._by_filter[text]
        else:
            self._by_filter = None
        self._count_shape(gone.filter, -1)

    def grant(self, topic: str, is_local: bool) -> Grant | None:
        """[MQTT-3.3.4-2] and [MQTT-3.3.4-4]: one copy has the highest QoS, and every identifier."""
        if is_local:
            return self._match(topic, True)
        if topic != self._last_topic:
            self._last_topic, self._last_grant = topic, self._match(topic, False)
        return self._last_grant

    def _match(self, topic: str, is_local: bool) -> Grant | None:
        texts = [topic]
        if self._shapes is not None:
            levels = topic.split("/")
            texts += [filter_of_shape(shape, levels) for shape in self._shapes]
        found: Grant | None = None
        for text in texts:
            each = self.get(text)
            if each is not None and not each.filter.is_shared and not (is_local and each.no_local):
                found = each.grant if found is None else _joined(found, each.grant)
        return found

    def _count_shape(self, filter: Filter, change: int) -> None:
        if filter.has_wildcards and not filter.is_shared:
            shapes, shape = self._shapes or {}, filter.shape()
            shapes[shape] = shapes.get(shape, 0) + change
            if not shapes[shape]:
                del shapes[shape]
            self._shapes = shapes or None


def _joined(one: Grant, other: Grant) -> Grant:
    keeps_retain = one.keeps_retain or other.keeps_retain
    return Grant(max(one.qos, other.qos), keeps_retain, one.identifiers + other.identifiers)
