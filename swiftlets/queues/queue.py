# parleymq: compiled
"""The interface of a queue. Exchanges, hosts and tools know a queue of any kind by this alone."""

from __future__ import annotations

from typing import Final, Protocol

from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.commands import Consume, DeclareQueue
from parleymq.stacks.model.ports.consuming import Consumer, Selector

from .consumers.consumers import Consumers
from .consumers.subscription import QueueSubscription, Subscriptions
from .counters import Counters
from .metadata import NO_METADATA, Metadata
from .resources import Resources
from .rules.rules import NO_RULES, Rules
from .storage.duplicate_keys import DuplicateKeys

DELAYED: Final = 256
"""The level of messages that are not yet due, or that are confirmed and wait for room."""
UNDELIVERABLE: Final = 257
"""The level of dead letters that no queue has taken yet."""
SET_ASIDE: Final = "set_aside"
"""The reason for a rejection whose message every queue keeps as a dead letter."""
REFUSED_PUBLISH: Final = "refused"
"""The reason for the dead letter of a message that a full queue has refused to its publisher."""


class QueueHost(Protocol):
    """A virtual host, as its queues see it."""

    name: str

    def dead_letter(self, queue: Queue, message: Message, reason: str, detail: str) -> None: ...
    def forget_remains(self, queue: Queue) -> None: ...
    def release_held(self, queue: Queue, level: int, message: Message) -> None: ...
    def change_metadata(self, queue: Queue, metadata: Metadata) -> None: ...
    def delete_queue(self, queue: Queue) -> None: ...
    def native_queue(self, name: str) -> Queue: ...


class BlockedGroup:
    """A message group whose ready messages wait for an earlier one."""

    def __init__(
        self, name: bytes, waiting: int, holder: QueueSubscription | None, is_away: bool
    ) -> None:
        self.name: Final = name.decode("utf-8", "replace")
        self.waiting: Final = waiting
        self.holder: Final = holder
        """The subscription that has not yet settled the earlier message."""
        self.awaits_retry: Final = is_away and holder is None


class Queue:
    """Each kind of queue overrides what it supports. The defaults describe an empty queue."""

    def __init__(
        self, host: QueueHost, resources: Resources, number: int, declaration: DeclareQueue
    ) -> None:
        self.host: Final = host
        self.resources: Final = resources
        self.number = number
        self.name = declaration.name
        self.declaration = declaration
        self.durable = declaration.durable and not declaration.exclusive
        self.metadata: Metadata = NO_METADATA
        self.rules: Rules = NO_RULES
        self.counters: Final = Counters()
        self.consumers: Final = Consumers()
        # A kind sets these two. As methods to override, they would slow every message down.
        self.is_bounded = False
        self.stores_transient = False
        self.duplicate_keys: DuplicateKeys | None = None
        """A kind that detects duplicates sets this, and the `Enqueuer` does the rest."""
        self.waiting_dead_letters = 0
        """How many of its dead letters wait for the commit and disk budgets."""
        self.deleted = False
        self.damage = ""
        """Why the queue has stopped, if its messages cannot be read."""
        self.owner: object = None
        """For an exclusive queue, this stands for the one client that may use it."""
        self.routes_again = False
        """The queue is a topic backlog: another router routes its messages once more."""
        self.filter: Selector | None = None
        self.unexpiring: set[int] | None = None
        """The ids of the messages whose own time to live no longer applies."""
        self._excluded: object = None

    def make_exclusive(self, owner: object) -> None:
        self.owner = owner

    # Which messages the queue takes. Only the `Enqueuer` puts a message in.

    def set_filter(self, selector: Selector | None) -> None:
        self.filter = selector

    def exclude(self, publisher: object) -> None:
        """Take no message from this publisher, or with None take everyone's again."""
        self._excluded = publisher

    def selects(self, message: Message, publisher: object) -> bool:
        if self._excluded is not None and self._excluded is publisher:
            return False
        return self.filter is None or self.filter.matches(message)

    def stores(self, message: Message) -> bool:
        """Whether the queue would keep the message across a restart."""
        return self.durable and (message.durable or self.stores_transient)

    def reroutes_by_own_keys(self) -> bool:
        """Whether a message may be routed by its own keys again, after it has been here."""
        return False

    def lacks_room(self, count: int, size: int) -> bool:
        """Whether this many more messages, of this many bytes in all, would pass its limits."""
        return False

    def refuses(self, count: int, size: int) -> bool:
        """Whether the queue lacks that room, and would not drop other messages to make it."""
        return False

    def put(self, message: Message) -> None:
        """Take a message that has been admitted, and has its id and its time of arrival."""
        raise NotImplementedError

    def hold(self, level: int, message: Message) -> None:
        """Keep a message on disk, as DELAYED or UNDELIVERABLE, until its time of delivery.

        Only a queue that refuses, delays or dead-letters messages is asked to.
        """
        raise NotImplementedError

    def withdraw(self, level: int, first: int, end: int) -> list[tuple[int, int]]:
        """Right after `recover`, take out the ready messages in a range, and return their runs."""
        return []

    def drop_stored(self) -> None:
        """Remove from the store what `close` has left there for the dead letters that wait."""

    def hide_from(self, id: int) -> None:
        """Deliver nothing from this id on, until the matching call of `reveal`."""

    def reveal(self) -> None:
        """Undo the oldest `hide_from`, since its transactions are now on disk."""

    def hides_messages(self) -> bool:
        return False

    # What the queue holds, and who gets it.

    @property
    def ready(self) -> int:
        return 0

    @property
    def ready_bytes(self) -> int:
        """The bytes of the ready bodies. Those from before a restart count once they are read."""
        return 0

    @property
    def unsettled(self) -> int:
        return 0

    @property
    def most_returns(self) -> int:
        """The highest number of times that a message which is still here has been requeued."""
        return 0

    def cap_most_returns(self, most: int) -> None:
        """Returns that an administrator has caused by looking must not count as a loop."""

    def is_annotated(self, message: Message) -> bool:
        """Whether a consumer has changed the properties of a message that was stored before."""
        return False

    def held_count(self, level: int) -> int:
        return 0

    @property
    def retrying(self) -> int:
        """How many returned messages wait for a retry. They count as DELAYED too."""
        return 0

    def next_retry_ms(self) -> int:
        """How long it is until the first of those is due."""
        return 0

    @property
    def busy_groups(self) -> int:
        """How many message groups have a message that is delivered, or is next or retried."""
        return 0

    @property
    def waiting_for_group(self) -> int:
        """How many ready messages were found to wait for an earlier one of their group."""
        return 0

    def blocked_groups(self, count: int) -> list[BlockedGroup]:
        """Return the groups in which the most messages wait."""
        return []

    def lacks_room_for_groups(self) -> bool:
        return False

    def is_empty(self) -> bool:
        """Whether no message waits here: ready, delayed, or as a dead letter."""
        held = self.held_count(DELAYED) + self.held_count(UNDELIVERABLE)
        return not self.ready and not held and not self.waiting_dead_letters

    def oldest_ms(self) -> int | None:
        """How long the oldest ready message has waited. Raises StoreError if it cannot be read."""
        return None

    def subscribe(
        self,
        consumer: Consumer,
        options: Consume,
        selector: Selector | None,
        siblings: Subscriptions,
    ) -> QueueSubscription:
        """The subscription can be pulled from at once, and is a consumer once it is attached."""
        raise NotImplementedError

    def purge(self) -> int:
        raise NotImplementedError

    # The queue's life cycle.

    def recover(self, levels: list[int]) -> None:
        """Find the messages that the store has at these levels."""

    def count_sizes(self, may_wait: bool) -> bool:
        """Learn the sizes of a few more messages from before a restart. False if none is left.

        With `may_wait`, a very large message is read by a thread, and counted in a later call.
        """
        return False

    def set_metadata(self, metadata: Metadata) -> None:
        self.metadata = metadata
        self.routes_again = metadata.backlog is not None and metadata.backlog.topics

    def apply(self, rules: Rules) -> None:
        self.rules = rules

    def touch(self) -> None:
        """A client has used the queue, so `x-expires` starts again."""

    def is_abandoned(self) -> bool:
        """Whether the queue is auto-delete, has lost its last consumer, and awaits deletion."""
        return False

    def run(self) -> None:
        """Do the work for which the queue was woken, at the end of a turn."""

    def close(self, error: ParleyError) -> None:
        """Free all that the queue holds, and leave no reference cycle. Its host calls this."""
        raise NotImplementedError
