"""Brings MQTT's sessions, retained messages and wills back from the store.

A release without MQTT may have run meanwhile and deleted queues or virtual hosts, so every saved
value is checked against what is there.
"""

from collections import defaultdict
from typing import Any

from parleymq.stacks.mqtt.engine.requests import Options
from parleymq.stacks.mqtt.engine.topics import Filter
from parleymq.swiftlets.queues.hosts.host import VirtualHost
from parleymq.swiftlets.queues.hosts.saved_definitions import restore
from parleymq.swiftlets.queues.storage.owners import MESSAGE_OWNER
from parleymq.swiftlets.queues.storage.priority_level import LEVEL_BITS
from parleymq.swiftlets.store.store import Store

from .context import Context, is_mqtt_queue
from .lifetimes import Lifetimes
from .retained import OWNER_NAME
from .saved import SESSION, SUBSCRIPTION, SavedSession
from .session import RouterSession
from .subscriptions import Subscription
from .wills import Wills


def recover(
    context: Context, hosts: dict[str, VirtualHost], lifetimes: Lifetimes, wills: Wills
) -> None:
    store = context.store
    _recover_retained(store, hosts, lifetimes)
    subscriptions: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, saved in store.all(SUBSCRIPTION).items():
        subscriptions[saved["session"]][key] = saved
    waiting: list[tuple[RouterSession, int]] = []
    for number, saved in store.all(SESSION).items():
        host = hosts.get(saved["vhost"])
        queue = None if host is None else host.queues.get(saved["queue"])
        if host is None or queue is None or queue.number != int(number):
            SavedSession(store, int(number)).delete()
            continue
        session = lifetimes.add(lifetimes.host(host), saved["user"], saved["client_id"], queue)
        session.expiry_seconds = saved["expiry_seconds"]
        for each in subscriptions.pop(number, {}).values():
            subscription = Subscription(Filter(each["filter"]), restore(Options, each["options"]))
            subscription.awaits_retained = each["awaits_retained"]
            subscription.retained_progress = each.get("retained_progress")
            session.bindings.add(subscription)
        waiting.append((session, saved["left_at_ms"] or context.turn.now_ms()))
    for orphans in subscriptions.values():
        for key in orphans:
            store.delete(SUBSCRIPTION, key)
    # No session expires before all are back, or it could take a shared queue with it.
    for session, left_at_ms in waiting:
        lifetimes.await_client(session, left_at_ms)
    for host in hosts.values():
        for queue in [q for q in host.queues.values() if is_mqtt_queue(q) and q.owner is None]:
            host.delete_queue(queue)
    wills.recover(lambda name: lifetimes.host(hosts[name]) if name in hosts else None)
    lifetimes.deleted_users.recover()


def _recover_retained(store: Store, hosts: dict[str, VirtualHost], lifetimes: Lifetimes) -> None:
    for key, saved in store.all(MESSAGE_OWNER).items():
        if saved["name"] != OWNER_NAME:
            continue
        host, number = hosts.get(saved["vhost"]), int(key)
        # An earlier release's `store repair` gives the messages to a queue.
        if any(queue.number == number for queue in hosts["/"].queues.values()):
            store.delete(MESSAGE_OWNER, key)
        elif host is None:
            store.drop(store.queue_index(number << LEVEL_BITS))
            store.delete(MESSAGE_OWNER, key)
        else:
            lifetimes.host(host, number)
