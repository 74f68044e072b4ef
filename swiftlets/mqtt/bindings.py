# parleymq: compiled
"""Puts one session's subscriptions into effect, and takes them out again."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from parleymq.stacks.model.errors import LimitExceeded
from parleymq.stacks.mqtt.engine.requests import SEND_RETAINED, SEND_RETAINED_IF_NEW, Options
from parleymq.stacks.mqtt.engine.topics import Filter

from .context import binding
from .host import MqttHost
from .retained_scan import RetainedScan
from .saved import SavedSession
from .shared import Member
from .subscriber import Subscriber
from .subscriptions import Subscription

_SUBSCRIPTION_BYTES: Final = 1024
_LEVEL_BYTES: Final = 400
_BASIC_SUBSCRIPTIONS: Final = 16
_REMOVE_COST: Final = 24


class Bindings:
    def __init__(self, host: MqttHost, subscriber: Subscriber, saved: SavedSession | None) -> None:
        self._host: Final = host
        self._subscriber: Final = subscriber
        self._saved: Final = saved
        self._keys: dict[str, int] | None = None
        """How many filters have each of the durable queue's binding keys."""
        self._members: dict[str, Member] | None = None
        self._scan: RetainedScan | None = None

    def subscribe(self, filter: Filter, options: Options) -> None:
        """Add or replace a subscription. The caller has checked the client's rights."""
        old = self._subscriber.subscriptions.get(filter.text)
        if old is None:
            self._check_room(filter)
        subscription = Subscription(filter, options)
        is_due = options.retain_handling == SEND_RETAINED or (
            old.awaits_retained if old else options.retain_handling == SEND_RETAINED_IF_NEW
        )
        retained = self._host.retained
        has_retained = retained.topics.count > 0 or not retained.is_loaded
        subscription.awaits_retained = is_due and has_retained and not filter.is_shared
        self.add(subscription)
        if self._saved is not None:
            self._saved.put_subscription(subscription)

    def add(self, subscription: Subscription) -> None:
        host, filter = self._host, subscription.filter
        subscriptions = self._subscriber.subscriptions
        old = subscriptions.get(filter.text)
        if old is None:
            self._bind(filter)
            host.context.count_memory(_size(filter), self._saved is not None)
        else:
            self._stop(old)
        subscriptions.add(subscription)
        if host.fan_out is not None and self._saved is None:
            host.fan_out.forget_routes()

    def remove(self, text: str) -> bool:
        subscription = self._subscriber.subscriptions.get(text)
        if subscription is None:
            return False
        self._stop(subscription)
        self._subscriber.subscriptions.remove(text)
        self._unbind(subscription.filter)
        self._host.context.count_memory(-_size(subscription.filter), self._saved is not None)
        if self._saved is not None:
            self._saved.delete_subscription(text)
        return True

    def remove_all(self) -> Iterator[int]:
        self._scan = None
        for subscription in self._subscriber.subscriptions.all():
            self.remove(subscription.filter.text)
            yield _REMOVE_COST

    def start(self, texts: list[str]) -> None:
        """The client knows of these subscriptions, so retained and shared messages may follow."""
        subscriber, host = self._subscriber, self._host
        client = subscriber.client
        if client is None:
            return
        for text in texts:
            subscription = subscriber.subscriptions.get(text)
            if subscription is None:
                continue
            if subscription.awaits_retained:
                if self._scan is None:
                    self._scan = RetainedScan(host.context, host.retained, subscriber, self._save)
                self._scan.add(subscription)
            elif subscription.filter.is_shared:
                if self._members is None:
                    self._members = {}
                if text not in self._members:
                    self._members[text] = Member(host.context, subscriber, subscription.grant)
                    self._members[text].join(client, host.shares[text])
        if self._scan is not None:
            self._scan.run()

    def stop(self) -> None:
        """The connection has ended."""
        members, self._members = self._members, None
        if members is not None:
            for member in members.values():
                member.leave()

    def _save(self, subscription: Subscription) -> None:
        if self._saved is not None:
            self._saved.put_subscription(subscription)
        if self._scan is not None and self._scan.is_done():
            self._scan = None

    def _stop(self, subscription: Subscription) -> None:
        if self._scan is not None:
            self._scan.remove(subscription)
        if self._members is not None and subscription.filter.text in self._members:
            self._members.pop(subscription.filter.text).leave()

    def _check_room(self, filter: Filter) -> None:
        context, count = self._host.context, self._subscriber.subscriptions.count()
        most = context.settings.max_subscriptions
        if count >= most:
            raise LimitExceeded(f"a session is limited to {most} subscriptions")
        context.require_memory("this subscription", _size(filter), count < _BASIC_SUBSCRIPTIONS)
        if self._saved is not None:
            context.require_persistent_memory()

    def _bind(self, filter: Filter) -> None:
        queue, key = self._subscriber.queue, filter.binding_key()
        if filter.is_shared:
            self._host.join_share(filter)
        elif self._saved is None or queue is None:
            self._host.open_fan_out().add(self._subscriber, key)
        else:
            if self._keys is None:
                self._keys = {}
            self._keys[key] = self._keys.get(key, 0) + 1
            self._host.host.bind(binding(queue, key))

    def _unbind(self, filter: Filter) -> None:
        host, queue, key = self._host, self._subscriber.queue, filter.binding_key()
        if filter.is_shared:
            host.leave_share(filter)
        elif self._keys is not None:
            self._keys[key] -= 1
            if not self._keys[key]:
                del self._keys[key]
                if queue is not None and not queue.deleted:
                    host.host.unbind(binding(queue, key))
        elif host.fan_out is not None:
            host.fan_out.remove(self._subscriber, key)


def _size(filter: Filter) -> int:
    levels = filter.binding_key().count(".")
    return _SUBSCRIPTION_BYTES + 2 * len(filter.text) + _LEVEL_BYTES * levels
