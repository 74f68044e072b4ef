"""Why a queue is not draining, as far as the queue and its consumers can tell."""

from collections.abc import Iterator
from typing import Final

from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.net.connection import Connection
from parleymq.swiftlets.queues.consumers import Taker
from parleymq.swiftlets.queues.queue import DELAYED, UNDELIVERABLE, Queue
from parleymq.swiftlets.store.errors import StoreError

from .consumers import attached
from .messages import first_messages

_LOOPING_DELIVERIES: Final = 3
_NAMED_CONSUMERS: Final = 10
FORWARDED_TRAIT: Final = "backlog"
"""Marks a queue that the router itself drains, and whose Swiftlet says why it does not."""


def causes(call: Call, queue: Queue) -> Iterator[tuple[str, str]]:
    try:
        damage = queue.damage
        firsts = [] if damage else first_messages(queue)
    except StoreError as error:
        damage = str(error)
    if damage:
        yield "damaged segment", f"{damage}; restore a backup, or purge the queue"
        return
    most = max((message.deliveries for message in firsts), default=0)
    if most >= _LOOPING_DELIVERIES or _is_looping(queue):
        yield (
            "redelivery loop",
            f"{queue.redelivered} of {queue.delivered} deliveries were repeats, and"
            f" {queue.acknowledged} were acknowledged; a delivery_limit ends the loop",
        )
    if queue.ready and FORWARDED_TRAIT not in queue.traits:
        yield from _consumer_causes(call, queue)
    if delayed := queue.held_count(DELAYED):
        yield "delayed", f"{delayed} messages are not yet due"
    if held := queue.held_count(UNDELIVERABLE):
        yield "dead letters held", f"no queue takes {held} dead letters; see where they should go"


def _is_looping(queue: Queue) -> bool:
    """The message may be with its consumer just now, so this looks at the counts."""
    repeats = queue.redelivered - queue.acknowledged - queue.dropped
    busy = queue.ready + queue.unsettled
    return busy > 0 and repeats >= _LOOPING_DELIVERIES * max(queue.unsettled, 1)


def _consumer_causes(call: Call, queue: Queue) -> Iterator[tuple[str, str]]:
    takers = queue.consumers.takers
    if not takers:
        yield "no consumer", f"{queue.ready} messages are ready, and nothing consumes them"
        return
    clients = {
        each.subscription: each for each in attached(call) if each.subscription.queue is queue
    }
    active = takers[:1] if queue.consumers.single_active else takers
    if any(taker.willing() and not taker.options.selector for taker in active):
        return
    if len(active) < len(takers):
        waiting = f"{len(takers) - 1} more consumers get nothing until the first one leaves"
        yield "single active consumer", waiting
    shown: set[Taker] = set(active[:_NAMED_CONSUMERS])
    for taker, each in clients.items():
        if taker not in shown:
            continue
        who = f"consumer {taker.options.name!r} of {each.client.user!r} at {each.host}"
        wire = each.client.visitor.wire
        if isinstance(wire, Connection) and wire.unread:
            yield "socket not read", f"{who} does not read what the router has sent it"
        elif taker.willing():
            yield "selector", f"no ready message matches {taker.options.selector!r}, of {who}"
        elif taker.unsettled:
            seconds = taker.oldest_unsettled_ms() // 1000
            held = f"holds {taker.unsettled} unacknowledged, the oldest for {seconds} s"
            yield "prefetch full", f"{who} {held}"
        else:
            yield "no credit", f"{who} has not asked for more messages"
