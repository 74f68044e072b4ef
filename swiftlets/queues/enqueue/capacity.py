"""What a queue can take without dropping anything. A move asks before each message."""

from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.swiftlets.queues.queue import DELAYED, Queue
from parleymq.swiftlets.queues.rules.rules import UNLIMITED

ENDLESS: Final = 1 << 60


def room(queue: Queue, size: int) -> int:
    """How many more messages of this size the queue's limits allow."""
    rules, count = queue.rules, ENDLESS
    if rules.max_length != UNLIMITED:
        count = rules.max_length - _length(queue)
    if rules.max_bytes != UNLIMITED:
        free = rules.max_bytes - queue.ready_bytes
        count = min(count, free // size if size else ENDLESS)
    return max(0, count)


def obstacle(queue: Queue, message: Message | None, source_ttl_ms: int = 0) -> str:
    """Why this message, or another on its account, would be dropped. Empty if none would.

    None stands for a small message that has not come yet.
    """
    rules, label = queue.rules, f"queue {queue.name!r}"
    size = 1 if message is None else len(message.body)
    if queue.deleted:
        return f"{label} was deleted"
    if message is not None and not queue.selects(message, None):
        return f"the selector of {label} excludes the next message"
    if message is not None and UNLIMITED < rules.max_bytes < size:
        return f"the next message has {size} bytes, and {label} holds at most {rules.max_bytes}"
    if UNLIMITED < rules.max_length <= _length(queue):
        return f"{label} is full: its max-length is {rules.max_length}"
    if queue.lacks_room(1, size):
        return f"{label} is full: its max-length-bytes is {rules.max_bytes}"
    if expires_early(queue, message, source_ttl_ms) and not _has_waiting_consumer(queue):
        ttl_ms = rules.message_ttl_ms if expires_early(queue, None, source_ttl_ms) else 0
        return f"a message's time to live in {label} is {ttl_ms} ms, and no consumer is waiting"
    return ""


def move_obstacle(queue: Queue, message: Message, must_be_stored: bool) -> str:
    """Why a message that an administrator moves would be less safe in this queue."""
    if must_be_stored and not queue.durable:
        return f"queue {queue.name!r} is not durable, and the next message is persistent"
    return obstacle(queue, message)


def expires_early(queue: Queue, message: Message | None, source_ttl_ms: int) -> bool:
    """Whether the message would expire at once, or sooner than in the queue that it comes from."""
    ttl_ms = queue.rules.message_ttl_ms
    if ttl_ms == 0 or (ttl_ms != UNLIMITED and not UNLIMITED < source_ttl_ms <= ttl_ms):
        return True
    return message is not None and 0 < message.expires_at_ms == message.arrived_at_ms


def _length(queue: Queue) -> int:
    """Unacknowledged messages count where a full queue would drop one that is requeued."""
    returning = queue.unsettled if queue.rules.overflow == "drop-head" else 0
    return queue.ready + queue.held_count(DELAYED) + returning


def _has_waiting_consumer(queue: Queue) -> bool:
    consumers = queue.consumers
    return not queue.ready and not consumers.selective and consumers.next_with_room() is not None
