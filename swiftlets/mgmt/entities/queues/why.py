"""Why a queue is not draining, as far as the queue and its consumers can tell."""

from collections.abc import Iterable, Iterator
from typing import Any, Final

from parleymq.swiftlets.broker.permissions import READ
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.durations import duration
from parleymq.swiftlets.mgmt.history import RECENT_DROP_MS
from parleymq.swiftlets.mgmt.model import Diagnosis
from parleymq.swiftlets.mgmt.swiftlet import ManagementSwiftlet
from parleymq.swiftlets.net.connection import Connection
from parleymq.swiftlets.queues.consumers.subscription import QueueSubscription
from parleymq.swiftlets.queues.kinds.stream.positions import largest_lag
from parleymq.swiftlets.queues.kinds.stream.queue import StreamQueue
from parleymq.swiftlets.queues.queue import DELAYED, UNDELIVERABLE, Queue
from parleymq.swiftlets.queues.rules.rules import UNLIMITED
from parleymq.swiftlets.store.errors import StoreError

from .consumers import AttachedConsumer, attached, subscriptions
from .paths import dead_letter_path

_LOOPING_RETURNS: Final = 3
_NAMED_CONSUMERS: Final = 10
_NAMED_GROUPS: Final = 10
_LONG_HOLD_MS: Final = 5000
_HARMLESS: Final = ("empty", "stream", "draining", "duplicates", "dropped earlier", "delayed")
_OF_HOLDERS: Final = ("prefetch full", "socket not read", "group busy")
_DROP_REASONS: Final = {
    "expired": "its time to live had passed",
    "maxlen": "the queue was full",
    "rejected": "a consumer rejected it",
    "delivery_limit": "it had failed too often",
}

Cause = tuple[str, ...]


def diagnose(call: Call, queue: Queue) -> list[dict[str, Any]]:
    """Return every cause. `fault` is false for those that need nothing to be done."""
    diagnoses = call.kernel.get(ManagementSwiftlet).tree.parts(Diagnosis)
    found = [cause for diagnosis in diagnoses for cause in diagnosis.causes(call, queue)]
    return as_rows([*(found or [_all_is_well(call, queue)]), *_effects(queue)])


def as_rows(found: Iterable[Cause]) -> list[dict[str, Any]]:
    return [
        {"cause": cause, "detail": detail, "fault": cause not in _HARMLESS, "see": "".join(see)}
        for cause, detail, *see in found
    ]


def _all_is_well(call: Call, queue: Queue) -> Cause:
    if isinstance(queue, StreamQueue):
        kept = f"it keeps its {queue.ready} messages, and the largest lag is {largest_lag(queue)}"
        return "stream", kept, f"/streams/{queue.name}"
    if not queue.ready and not queue.unsettled:
        return "empty", "no message is waiting"
    flowing = f"{queue.ready} ready and {queue.unsettled} unacknowledged"
    for each in _holders(call, queue)[:1]:
        return "draining", f"{flowing}; {_holding(each)}", _path_of(each)
    return "draining", f"{flowing}; nothing holds them up"


def causes(call: Call, queue: Queue) -> Iterator[Cause]:
    if damage := _damage(queue):
        yield "damaged segment", f"{damage}; restore a backup, or purge the queue"
        return
    if queue.most_returns >= _LOOPING_RETURNS:
        returns = f"a message has come back {queue.most_returns} times"
        limit = queue.rules.delivery_limit
        end = f"it is given up after {limit} retries"
        end = "a delivery_limit would dead-letter it" if limit == UNLIMITED else end
        yield "redelivery loop", f"{returns}; {end}"
    if isinstance(queue, StreamQueue):
        yield from _holder_causes(call, queue)
    elif queue.metadata.backlog is None:
        found = [*_group_causes(call, queue), *_consumer_causes(call, queue)] if queue.ready else []
        yield from found
        if not any(cause in _OF_HOLDERS for cause, *_ in found):
            yield from _holder_causes(call, queue)
    if not queue.rules.keeps_dead_letters and (path := dead_letter_path(call, queue)).problem:
        exists = queue.rules.dead_letter_exchange in call.host.exchanges
        see = f"/exchanges/{path.exchange}" if exists else "/exchanges"
        yield "dead letters lost", f"{path.problem}, so they are dropped", see
    if _has_just_dropped(queue):
        yield "dropping", drops(queue)
    if queue.retrying:
        some = "message waits" if queue.retrying == 1 else "messages wait"
        waiting = f"{queue.retrying} returned {some} for a retry"
        yield "retrying", f"{waiting}; the next is due in {queue.next_retry_ms() / 1000:.1f} s"
    if delayed := queue.held_count(DELAYED) - queue.retrying:
        some = "message is" if delayed == 1 else "messages are"
        yield "delayed", f"{delayed} {some} not yet due"
    if held := queue.held_count(UNDELIVERABLE):
        yield "dead letters held", f"no queue takes {held} dead letters; see where they should go"


def drops(queue: Queue) -> str:
    counters = queue.counters
    some = "1 message was" if counters.dropped == 1 else f"{counters.dropped} messages were"
    dropped = f"{some} dropped since the start"
    if not counters.last_drop:
        return dropped
    ago = duration(queue.resources.turn.monotonic_ms() - counters.last_drop_at_ms)
    reason = _DROP_REASONS.get(counters.last_drop, counters.last_drop)
    return f"{dropped}, the last {ago} ago: {reason}"


def _has_just_dropped(queue: Queue) -> bool:
    return queue.counters.has_dropped_since(queue.resources.turn.monotonic_ms() - RECENT_DROP_MS)


def _effects(queue: Queue) -> Iterator[Cause]:
    """These hold nothing up, but explain messages that are refused, missing or came twice."""
    counters = queue.counters
    if queue.ready and queue.refuses(1, 1):
        yield "full", "it has reached its limit, and refuses what is published"
    if counters.dropped and not _has_just_dropped(queue):
        yield "dropped earlier", drops(queue)
    if counters.duplicates:
        some = "duplicate was" if counters.duplicates == 1 else "duplicates were"
        yield "duplicates", f"{counters.duplicates} {some} dropped since the start"
    spilled = None if queue.duplicate_keys is None else queue.duplicate_keys.spilled
    if spilled is not None and (reads := spilled.unfiltered_runs()):
        cost = f"{spilled.count()} keys are on disk, and each new one costs {reads} reads"
        yield "too many keys", f"{cost}; shorten the window, or raise router.memory_bytes"


def _group_causes(call: Call, queue: Queue) -> Iterator[Cause]:
    if queue.lacks_room_for_groups():
        busy = f"{queue.busy_groups} groups are busy, and memory has no room for more"
        yield "too many groups", f"{busy}; lower the prefetch, or raise router.memory_bytes"
    groups = queue.blocked_groups(_NAMED_GROUPS)
    clients = _clients(call, queue) if groups else {}
    # A group's name is a header of its messages.
    may_read = call.rights().allows(READ, queue.name)
    for group in groups:
        named = f"group {group.name!r}" if may_read else "one group"
        some, wait = ("message", "waits") if group.waiting == 1 else ("messages", "wait")
        waiting = f"{group.waiting} {some} of {named} {wait} for"
        if group.awaits_retry:
            yield "group retrying", f"{waiting} an earlier one, which waits for a retry"
        elif group.holder is not None:
            each = clients.get(group.holder)
            who = "a get or a cancelled consumer" if each is None else _name_of(each)
            if group.holder.acknowledged:
                what = f"an earlier one, which {who} has not acknowledged"
            else:
                what = f"{who}, which keeps the group and has no room"
            yield "group busy", f"{waiting} {what}", "" if each is None else _path_of(each)


def _clients(call: Call, queue: Queue) -> dict[QueueSubscription, AttachedConsumer]:
    return {
        each.subscription: each
        for each in attached(call)
        if each.subscription.queue_name == queue.name
    }


def _name_of(each: AttachedConsumer) -> str:
    return f"consumer {each.subscription.options.name!r} of {each.client.user!r} at {each.host}"


def _path_of(each: AttachedConsumer) -> str:
    return "" if each.client.wire is None else f"/connections/{each.host}"


def _holders(call: Call, queue: Queue) -> list[AttachedConsumer]:
    """Return those that hold the queue's messages unacknowledged, the longest first."""
    if not queue.unsettled:
        return []
    found = [
        each
        for each in subscriptions(call)
        if each.subscription.unsettled and each.subscription.queue_name == queue.name
    ]
    return sorted(found, key=lambda each: -each.subscription.oldest_unsettled_ms())


def _holding(each: AttachedConsumer) -> str:
    subscription = each.subscription
    who = f"a get or a cancelled consumer of {each.client.user!r} at {each.host}"
    who = _name_of(each) if subscription.attached else who
    oldest = duration(subscription.oldest_unsettled_ms())
    return f"{who} holds {subscription.unsettled} unacknowledged, the oldest for {oldest}"


def _holder_causes(call: Call, queue: Queue) -> Iterator[Cause]:
    long_ms = min(_LONG_HOLD_MS, call.kernel.get(ManagementSwiftlet).settings.stuck_ms)
    for each in _holders(call, queue)[:_NAMED_CONSUMERS]:
        if each.subscription.oldest_unsettled_ms() >= long_ms:
            is_unlimited = each.subscription.attached and each.credit is None
            limit = "; it has no prefetch limit" if is_unlimited else ""
            yield "not acknowledging", _holding(each) + limit, _path_of(each)


def _damage(queue: Queue) -> str:
    """A queue finds damage only when it reads, which one without a consumer may not have done."""
    try:
        # This reads a first message only once, and a page asks again every few seconds.
        queue.oldest_ms()
    except StoreError as error:
        return str(error)
    return queue.damage


def _consumer_causes(call: Call, queue: Queue) -> Iterator[Cause]:
    consumers = queue.consumers.subscriptions
    if not consumers:
        waiting = "1 message is" if queue.ready == 1 else f"{queue.ready} messages are"
        yield "no consumer", f"{waiting} ready, and the queue has no consumer"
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
        who, see = _name_of(each), _path_of(each)
        wire = each.client.wire
        if isinstance(wire, Connection) and wire.unread:
            yield "socket not read", f"{who} does not read what the router has sent it", see
        elif consumer.has_room():
            selector = consumer.options.selector
            yield "selector", f"no ready message matches {selector!r}, of {who}", see
        elif consumer.unsettled:
            yield "prefetch full", _holding(each), see
        else:
            yield "no credit", f"{who} has not asked for more messages", see
