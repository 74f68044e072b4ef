# parleymq: compiled
"""The rules that apply to every message, copied from `Rules`, which is slow to read."""

from __future__ import annotations

from parleymq.stacks.model.message import NO_PRIORITY, Message

from .backoff import Backoff
from .rules import UNLIMITED, Rules


class Limits:
    """The parts of one queue share this object, and so all see a change of its rules."""

    def __init__(self) -> None:
        self.ttl_ms = UNLIMITED
        self.max_length = UNLIMITED
        self.max_bytes = UNLIMITED
        self.bounded = False
        self.refuses_overflow = False
        self.delivery_limit = UNLIMITED
        self.consumer_timeout_ms = 0
        self.every_return_fails = False
        self.has_two_priorities = False
        self.backoff: Backoff | None = None
        self._max_priority = 0
        self._default_priority = 0

    def apply(self, rules: Rules) -> None:
        self.ttl_ms = rules.message_ttl_ms
        self.max_length, self.max_bytes = rules.max_length, rules.max_bytes
        self.bounded = rules.max_length != UNLIMITED or rules.max_bytes != UNLIMITED
        self.refuses_overflow = rules.overflow != "drop-head"
        self.delivery_limit = rules.delivery_limit
        self.consumer_timeout_ms = rules.consumer_timeout_ms
        self.every_return_fails = rules.type.every_return_fails
        self.has_two_priorities = rules.type.has_two_priorities
        is_on = rules.backoff.min_ms > 0 and rules.backoff.type != "disabled"
        self.backoff = rules.backoff if is_on else None
        self._max_priority, self._default_priority = rules.max_priority, rules.default_priority

    def priority_of(self, message: Message) -> int:
        priority = self._default_priority if message.priority == NO_PRIORITY else message.priority
        return int(priority > 4) if self.has_two_priorities else min(priority, self._max_priority)

    def are_passed_by(self, count: int, size: int) -> bool:
        """Whether a queue of this many messages, and of this many bytes, is too long."""
        return UNLIMITED < self.max_length < count or UNLIMITED < self.max_bytes < size
