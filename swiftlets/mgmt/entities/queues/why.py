"""Why a queue is not draining, as far as the queue and its consumers can tell."""

from collections.abc import Iterator
from typing import Final

from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.net.connection import Connection
from parleymq.swiftlets.queues.consumers.subscription import QueueSubscription
from parleymq.swiftlets.queues.queue import DELAYED, UNDELIVERABLE, Queue
from parleymq.swiftlets.queues.rules.rules import UNLIMITED
from parleymq.swiftlets.store.errors import StoreError

from .consumers import AttachedConsumer, attached

_LOOPING_RETURNS: Final = 3
_NAMED_CONSUMERS: Final = 10
_NAMED_GROUPS: Final = 10


def causes(call: Call, queue: Queue) -> Iterator[tuple[str, str]]:
    if damage := _damage(queue):
        yield "damaged segment", f"{damage}; restore a backup, or purge the queue"
        return
    if queue.most_returns >= _LOOPING_RETURNS:
        returns = f"a message has come back {queue.most_returns} times"
        limit = queue.rules.delivery_limit
        end = f"it is given up after {limit} retries"
        end = "a delivery_limit would dead-letter it" if limit == UNLIMITED else end
        yield "redelivery loop", f"{returns}; {end}"
    if queue.ready and queue.metadata.backlog is None:
        yield from _group_causes(call, queue)
        yield from _consumer_causes(call, queue)
    if queue.retrying:
        waiting = f"{queue.retrying} returned messages wait for a retry"
        yield "retrying", f"{waiting}; the next is due in {queue.next_retry_ms() / 1000:.1f} s"
    if delayed := queue.held_count(DELAYED) - queue.retrying:
        yield "delayed", f"{delayed} messages are not yet due"
    if held := queue.held_count(UNDELIVERABLE):
        yield "dead letters held", f"no queue takes {held} dead letters; see where they should go"


def duplicates(queue: Queue) -> Iterator[tuple[str, str]]:
    """These hold nothing up, but explain messages that are missing or came twice."""
    counters = queue.counters
    if counters.duplicates:
        yield "duplicates", f"{counters.duplicates} duplicates were dropped since the start"
    if counters.forgotten_keys:
        early = f"{counters.forgotten_keys} keys were forgotten before the window ended"
        yield "keys forgotten", f"{early}; shorten the window, or raise router.memory_bytes"


def _group_causes(call: Call, queue: Queue) -> Iterator[tuple[str, str]]:
    if queue.lacks_room_for_groups():
        busy = f"{queue.busy_groups} groups are busy, and memory has no room for more"
        yield "too many groups", f"{busy}; lower the prefetch, or raise router.memory_bytes"
    groups = queue.blocked_groups(_NAMED_GROUPS)
    clients = _clients(call, queue) if groups else {}
    for group in groups:
        waiting = f"{group.waiting} messages of group {group.name!r} wait for"
        if group.awaits_retry:
            yield "group retrying", f"{waiting} an earlier one, which waits for a retry"
        elif group.holder is not None:
            each = clients.get(group.holder)
            who = "a get or a cancelled consumer" if each is None else _name_of(each)
            if group.holder.acknowledged:
                yield "group busy", f"{waiting} an earlier one, which {who} has not acknowledged"
            else:
                yield "group busy", f"{waiting} {who}, which keeps the group and has no room"


def _clients(call: Call, queue: Queue) -> dict[QueueSubscription, AttachedConsumer]:
    return {
        each.subscription: each
        for each in attached(call)
        if each.subscription.queue_name == queue.name
    }


def _name_of(each: AttachedConsumer) -> str:
    return f"consumer {each.subscription.options.name!r} of {each.client.user!r} at {each.host}"


def _damage(queue: Queue) -> str:
    """A queue finds damage only when it reads, which one without a consumer may not have done."""
    try:
        queue.first_messages()
    except StoreError as error:
        return str(error)
    return queue.damage


def _consumer_causes(call: Call, queue: Queue) -> Iterator[tuple[str, str]]:
    consumers = queue.consumers.subscriptions
    if not consumers:
        yield "no consumer", f"{queue.ready} messages are ready, and nothing consumes them"
        return
    if queue.ready == queue.waiting_for_group:
        return
    clients = _clients(call, queue)
    active = [queue.consumers.active()] if queue.consumers.single_active else consumers
    if any(consumer.has_room() and not consumer.options.selector for consumer in active):
        return
    if len(active) < len(consumers):
        waiting = f"{len(consumers) - 1} more consumers get nothing until the active one leaves"
        yield "single active consumer", waiting
    shown: set[QueueSubscription] = set(active[:_NAMED_CONSUMERS])
    for consumer, each in clients.items():
        if consumer not in shown:
            continue
        who = _name_of(each)
        wire = each.client.wire
        if isinstance(wire, Connection) and wire.unread:
            yield "socket not read", f"{who} does not read what the router has sent it"
        elif consumer.has_room():
            yield "selector", f"no ready message matches {consumer.options.selector!r}, of {who}"
        elif consumer.unsettled:
            seconds = consumer.oldest_unsettled_ms() // 1000
            held = f"holds {consumer.unsettled} unacknowledged, the oldest for {seconds} s"
            yield "prefetch full", f"{who} {held}"
        else:
            yield "no credit", f"{who} has not asked for more messages"
