# parleymq: compiled
"""The one way into a queue, for a message that is published, committed, routed or moved.

A message is moved when it leaves one queue for another: it falls due, is dead-lettered, or is
shovelled. Selectors, duplicates, limits, the sync and the redelivered flag are handled here only.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Final

from parleymq.stacks.model.errors import LimitExceeded
from parleymq.stacks.model.formats.message_keys import deduplication_key_of
from parleymq.stacks.model.message import UNSTEPPED, Message
from parleymq.stacks.model.ports.publishing import REFUSED, ROUTED, UNROUTABLE
from parleymq.swiftlets.queues.bcc_keys import is_dead_letter
from parleymq.swiftlets.queues.exchanges.topology import Topology
from parleymq.swiftlets.queues.queue import DELAYED, REFUSED_PUBLISH, Queue
from parleymq.swiftlets.queues.resources import Resources
from parleymq.swiftlets.queues.storage.duplicate_keys import DuplicateKeys
from parleymq.swiftlets.queues.storage.fingerprints import fingerprint_of
from parleymq.swiftlets.queues.traffic import LOCAL

from .large_transactions import Done, LargeTransactions
from .transactions import UnsyncedTransactions

_ALWAYS_FITS_BYTES: Final = 256 * 1024
_RETRY_MS: Final = 1000


class Publisher:
    """What the enqueuer knows of the client that a message comes from."""

    def __init__(self, topology: Topology, enqueuer: Enqueuer, protocol: str = LOCAL) -> None:
        self.topology: Final = topology
        self.enqueuer: Final = enqueuer
        self.counters: Final = enqueuer.traffic.of_publishers(protocol)
        self.wrote_durable = False
        self.waits_for_transaction = 0
        """The first id of the latest transactions behind which one of its messages was hidden."""
        self.refusing_queue = ""
        """The name of the full queue that last refused one of its messages."""
        self.may_evict = True
        """If false, a message is refused where a queue would drop another one to make room."""
        self.is_all_or_none = False
        """If true, no queue takes a message that one of them refuses."""

    def forbid_eviction(self) -> None:
        self.may_evict, self.is_all_or_none = False, True

    def set_all_or_none(self, is_on: bool) -> None:
        self.is_all_or_none = is_on

    def note_durable_write(self) -> None:
        """The client's next answer must wait until the store has synced."""
        self.wrote_durable = True

    def take_durable_write(self) -> bool:
        """Return whether the client has written something durable since the last call."""
        wrote, self.wrote_durable = self.wrote_durable, False
        return wrote


class Enqueuer:
    def __init__(self, resources: Resources) -> None:
        self.clock_steps: Final = resources.clock_steps
        self.traffic: Final = resources.traffic
        self._turn: Final = resources.turn
        self._memory: Final = resources.memory
        self._store: Final = resources.store
        self._floor = resources.watermarks.floor
        """Messages with lower ids are from before a run whose last writes may be lost."""
        self._sending = False
        self._moved: Message | None = None
        """The message that an administrator is moving."""
        self._nested: list[tuple[list[Queue], Message, Publisher | None]] = []
        """The sends that began during another send, and wait for its end."""
        self._transactions: Final = UnsyncedTransactions(resources.turn, resources.store)
        self._unsynced: Final = self._transactions.groups
        self._large_transactions: Final = LargeTransactions(resources, self._transactions)

    def apply_atomically(self, steps: Iterator[int], done: Done, has_sends: bool = True) -> None:
        """Run a large transaction's sends and acknowledgements over many turns.

        Each step yields its cost. All take effect on disk in one last commit, in whose turn `done`
        is called. A step that raises stops the router, and then none takes effect.
        """
        self._large_transactions.add(steps, done, has_sends)

    def after_sync(self, publisher: Publisher, callback: Callable[[], None]) -> None:
        """Call back once the publisher's messages are on disk, and no transaction hides them."""
        self._large_transactions.after_sync(publisher.waits_for_transaction, callback)

    def check_room(self, size: int) -> None:
        """A commit that overfilled the disk would hold up the acknowledgements that make room."""
        if size <= _ALWAYS_FITS_BYTES:
            return
        # The budget knows of the standbys, and this disk may have filled since it was measured.
        if 2 * size > min(self._store.writes.disk.free_bytes, self._store.disk.space()[0]):
            raise LimitExceeded("a transaction is limited to half of the free disk space")

    def hides_messages_of(self, publisher: Publisher) -> bool:
        """Whether a message of this publisher still waits behind an unsynced transaction."""
        return (
            bool(self._unsynced) and self._unsynced[0].first_id <= publisher.waits_for_transaction
        )

    def full_queue(
        self,
        queues: list[Queue],
        message: Message,
        publisher: Publisher | None = None,
        tally: dict[object, int] | None = None,
    ) -> Queue | None:
        """Find a queue that would refuse the message, after the earlier ones in `tally`."""
        may_evict = publisher is None or publisher.may_evict
        for queue in queues:
            if queue.is_bounded and queue.selects(message, publisher):
                keys = queue.duplicate_keys
                if keys is not None and keys.has(self._fingerprint(message)):
                    continue
                count, size = 1, len(message.body)
                if tally is not None:
                    count = tally[queue] = tally.get(queue, 0) + count
                    size = tally[queue, "bytes"] = tally.get((queue, "bytes"), 0) + size
                if queue.refuses(count, size) if may_evict else queue.lacks_room(count, size):
                    if publisher is not None:
                        publisher.refusing_queue = queue.name
                    return queue
        return None

    def send(
        self, queues: list[Queue], message: Message, publisher: Publisher | None = None
    ) -> int:
        """A full queue refuses the message, and the caller must pass that on."""
        if publisher is not None:
            publisher.counters.received += 1
            publisher.counters.routed += len(queues)
        if not queues:
            if publisher is not None:
                publisher.counters.unroutable += 1
                publisher.topology.counters.unroutable += 1
            return UNROUTABLE
        if message.admitted:
            message.admitted = False
            self._enter(queues, message, publisher, False)
            return ROUTED
        all_or_none = self._sending or (publisher is not None and publisher.is_all_or_none)
        if all_or_none and self.full_queue(queues, message, publisher) is not None:
            return REFUSED
        return self._enter(queues, message, publisher, not all_or_none)

    def move(self, queue: Queue, message: Message) -> None:
        """Send a message from another queue. It may have been in this one, and is no duplicate."""
        self._moved = message
        try:
            self.send([queue], message)
        finally:
            self._moved = None

    def send_confirmed(self, queues: list[Queue], message: Message) -> None:
        """Send a message whose publisher can no longer be refused. It waits at a full queue."""
        self._enter(queues, message, None, False)

    def send_due(self, queue: Queue, message: Message) -> None:
        """Make a queue's delayed message ready. It was selected and counted when it came."""
        self._store.charge_move(message)
        self._renumber(message)
        self._sending = True
        try:
            self._hide_if_uncommitted(queue, message)
            queue.put(message)
            self._send_nested()
        finally:
            self._sending = False

    def retry_later(self, queue: Queue, level: int, message: Message) -> None:
        """Hold a message that cannot go where it should just now."""
        self._store.charge_move(message)
        self._renumber(message)
        message.deliver_at_ms = message.arrived_at_ms + _RETRY_MS
        queue.hold(level, message)

    def _enter(
        self, queues: list[Queue], message: Message, publisher: Publisher | None, may_refuse: bool
    ) -> int:
        if stores(queues, message):
            message.durable = True
            if publisher is not None:
                publisher.wrote_durable = True
        if self._unsynced and publisher is not None and not message.uncommitted:
            self._note_hidden(queues, publisher)
        if self._sending:
            # The store needs ids in order, so a send that another one causes waits for its end.
            self._nested.append((queues, message, publisher))
            return ROUTED
        self._sending = True
        try:
            self._renumber(message)
            if len(queues) == 1:
                outcome = self._offer(queues[0], message, publisher, may_refuse)
            else:
                outcome = self._fan_out(queues, message, publisher, may_refuse)
            if self._nested:
                self._send_nested()
        finally:
            self._sending = False
        return outcome

    def _note_hidden(self, queues: list[Queue], publisher: Publisher) -> None:
        """A message that is confirmed must be there to take, even one that is not stored."""
        for queue in queues:
            if queue.hides_messages():
                publisher.wrote_durable = True
                publisher.waits_for_transaction = self._unsynced[-1].first_id

    def _send_nested(self) -> None:
        while self._nested:
            nested, self._nested = self._nested, []
            for queues, message, publisher in nested:
                self._renumber(message)
                self._fan_out([q for q in queues if not q.deleted], message, publisher, False)

    def _fan_out(
        self, queues: list[Queue], message: Message, publisher: Publisher | None, may_refuse: bool
    ) -> int:
        outcome = ROUTED
        self._memory.begin_sharing(message)
        try:
            for queue in queues:
                copy = message.copy()
                copy.deliveries = message.deliveries
                if self._offer(queue, copy, publisher, may_refuse) == REFUSED:
                    outcome = REFUSED
        finally:
            self._memory.end_sharing(message)
        return outcome

    def _offer(
        self, queue: Queue, message: Message, publisher: Publisher | None, may_refuse: bool
    ) -> int:
        if not queue.selects(message, publisher):
            return ROUTED
        keys = queue.duplicate_keys
        if keys is not None and self._is_duplicate(keys, queue, message, publisher, may_refuse):
            return ROUTED
        if not queue.is_bounded or not queue.refuses(1, len(message.body)):
            self._hide_if_uncommitted(queue, message)
            queue.put(message)
            return ROUTED
        if publisher is not None:
            publisher.refusing_queue = queue.name
        rules = queue.rules
        diverts = rules.overflow == "reject-publish-dlx" and rules.dead_letter_exchange is not None
        # A dead letter would be stored at once, though a large transaction may yet be undone.
        if diverts and self._transactions.applying is None:
            queue.host.dead_letter(queue, message, REFUSED_PUBLISH if may_refuse else "maxlen", "")
        elif not may_refuse:
            queue.hold(DELAYED, message)
        return REFUSED

    def _is_duplicate(
        self,
        keys: DuplicateKeys,
        queue: Queue,
        message: Message,
        publisher: Publisher | None,
        may_refuse: bool,
    ) -> bool:
        """Count a duplicate, or else remember the key of a message that will not be refused."""
        fingerprint = self._fingerprint(message)
        if keys.has(fingerprint):
            queue.counters.duplicates += 1
            if self._unsynced and publisher is not None:
                # The first copy may be in a transaction that can still be undone.
                self._note_hidden([queue], publisher)
            return True
        is_refused = may_refuse and queue.is_bounded and queue.refuses(1, len(message.body))
        if len(fingerprint) and not is_refused:
            keys.add(fingerprint)
        return False

    def _fingerprint(self, message: Message) -> bytes:
        """It is empty if there is no key, and for a message that may be coming back to a queue."""
        if message is self._moved or is_dead_letter(message):
            return b""
        key = deduplication_key_of(message)
        return fingerprint_of(key) if len(key) else b""

    def _hide_if_uncommitted(self, queue: Queue, message: Message) -> None:
        if message.uncommitted:
            message.uncommitted = False
            self._transactions.hide(queue, message.id)

    def _renumber(self, message: Message) -> None:
        """Give a message a new id and time of arrival, and note in it what its old id implied."""
        now_ms = self._turn.now_ms()
        if message.stepped_ms != UNSTEPPED or message.id:
            self.clock_steps.adjust(message)
            message.stepped_ms = UNSTEPPED
        message.arrived_at_ms = now_ms
        old_id, message.id = message.id, self._store.new_id()
        if old_id:
            # A run whose last writes were lost may have moved it too, and delivered it there.
            message.may_repeat = message.may_repeat or old_id < self._floor
            if message.durable:
                self._store.note_move(message.id)
            if self._unsynced and old_id >= self._unsynced[0].first_id:
                message.uncommitted = True
        if message.deliveries:
            message.may_repeat = True
        elif message.may_repeat:
            message.deliveries = 1
        if message.uncommitted:
            self._transactions.current(message.id)


def stores(queues: list[Queue], message: Message) -> bool:
    """Whether one of the queues keeps the message across a restart."""
    for queue in queues:  # noqa: SIM110, since mypyc compiles the loop to far less
        if queue.stores(message):
            return True
    return False
