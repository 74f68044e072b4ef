"""Links whose receiver settles second, and their resumption (2.6.12, 2.6.13, 3.4.6).

A receiving link saves the outcomes that the sender has not settled in the same commit as their
messages. A sending link needs nothing saved, since its tags are named after their messages.
"""

import collections
import functools
import hashlib
from collections.abc import Callable
from typing import Any, Final

import attrs

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.broker import RETURNED, UNSEEN, Subscription

from .conditions import ILLEGAL_STATE, Condition
from .containers import Containers, LinkName, Suspended
from .frames import RESUME, SERIAL
from .incoming_link import CREDIT, IncomingLinks, PublishingIncomingLink, Route
from .ledger import Held, Ledger, give_back
from .links import SETTLE_FIRST, Delivery
from .outcomes import apply_outcome, is_outcome
from .outgoing_link import TAG_BYTES, OutgoingLink, tag_of
from .performatives import Composite, decode

KEEP_OUTCOMES_MS: Final = 24 * 3600 * 1000
DEFAULT_HOLD_SECONDS: Final = 60
MAX_HOLD_SECONDS: Final = 3600
_MAX_DONE_TAGS: Final = 16384
_KEEPS_UNSETTLED_STATE: Final = 2


def hold_seconds(source: Composite) -> int:
    """How long a receiver that is gone may keep its unsettled messages from all others."""
    lasting = source["durable"] == _KEEPS_UNSETTLED_STATE or source["expiry_policy"] == "never"
    timeout: int = source["timeout"]
    return min(timeout, MAX_HOLD_SECONDS) or (DEFAULT_HOLD_SECONDS if lasting else 0)


def _memo_key(name: LinkName) -> str:
    return "amqp10 link " + hashlib.sha256(repr(attrs.astuple(name)).encode()).hexdigest()


class AwaitedSettlements:
    """A session's incoming deliveries that have an outcome, until the sender settles them."""

    def __init__(self) -> None:
        self.by_number: dict[int, tuple[ExactIncomingLink, bytes]] = {}

    def settled(self, first: int, count: int) -> None:
        if count <= len(self.by_number):
            numbers = [(first + index) & SERIAL for index in range(count)]
        else:
            numbers = [number for number in self.by_number if (number - first) & SERIAL < count]
        for number in numbers:
            if number in self.by_number:
                incoming, tag = self.by_number.pop(number)
                incoming.forget(tag)


class ExactIncomingLink(PublishingIncomingLink):
    def __init__(
        self,
        incoming_links: IncomingLinks,
        handle: int,
        route: Route | None,
        resolve: Callable[[str], Route],
        name: LinkName,
        awaited: AwaitedSettlements,
    ) -> None:
        super().__init__(incoming_links, handle, route, resolve)
        self.reads_tags = True
        self._key = _memo_key(name)
        self._awaited = awaited
        self._outcomes: dict[bytes, bytes] = dict(self.intake.client.recall(self._key) or ())
        self._in_doubt: set[bytes] = set()
        self._numbers: dict[bytes, int] = {}
        self._changed = False
        self._resumes_only = False

    def resume_only(self) -> None:
        self._resumes_only = True

    def resume(self, attach: Composite) -> dict[bytes, Any]:
        """Forget what the sender has settled meanwhile, and return the outcomes of the rest."""
        theirs = attach["unsettled"] or {}
        if not attach["incomplete_unsettled"]:
            for tag in self._outcomes.keys() - theirs.keys():
                self.forget(tag)
        self._in_doubt = set(self._outcomes)
        if self._in_doubt:
            # The connection that took them may have ended before its commit was synced.
            self.intake.client.sync_all()
        return {tag: decode(state)[0] for tag, state in self._outcomes.items() if tag in theirs}

    def room(self) -> int:
        return CREDIT - len(self._outcomes) + len(self._in_doubt)

    def take(self, delivery: Delivery, data: bytes, start: int, end: int) -> None:
        if self._resumes_only and not delivery.resumed:
            problem = "the unsettled map was incomplete: resume, detach and attach again"
            self.fail(Condition(ILLEGAL_STATE, problem))
        elif delivery.tag not in self._in_doubt:
            super().take(delivery, data, start, end)
        elif delivery.resumed and delivery.state and is_outcome(decode(delivery.state)[0]):
            # 3.4.6: the sender's outcome is the one that counts.
            self.forget(delivery.tag)
            super().answer(delivery, delivery.state)
        else:
            self.answer(delivery, self._outcomes[delivery.tag])

    def aborted(self, delivery: Delivery) -> None:
        self.forget(delivery.tag)

    def answer(self, delivery: Delivery, state: bytes) -> None:
        if self.stopped:
            return
        self.forget(delivery.tag)
        if delivery.settled or delivery.settle_mode == SETTLE_FIRST:
            super().answer(delivery, state)
            return
        # An outcome in a transaction is provisional, and no transaction outlasts a connection.
        if delivery.resumed or not delivery.state:
            self._outcomes[delivery.tag] = state
            self._numbers[delivery.tag] = delivery.number
            self._awaited.by_number[delivery.number] = (self, delivery.tag)
            self._change()
        self.confirms.add(delivery.number, False, state)

    def forget(self, tag: bytes) -> None:
        self._in_doubt.discard(tag)
        if tag in self._numbers:
            self._awaited.by_number.pop(self._numbers.pop(tag), None)
        if self._outcomes.pop(tag, None) is not None:
            self._change()
        self.check_credit()

    def stop(self, closed: bool, lost: bool) -> None:
        super().stop(closed, lost)
        for number in self._numbers.values():
            self._awaited.by_number.pop(number, None)
        if closed and self._outcomes:
            self._outcomes.clear()
            self._changed = True
        self._save()

    def _change(self) -> None:
        if not self._changed:
            self._changed = True
            self.intake.at_flush(self._save)

    def _save(self) -> None:
        if self._changed:
            self._changed = False
            outcomes = [list(pair) for pair in self._outcomes.items()]
            self.intake.client.remember(self._key, outcomes or None, KEEP_OUTCOMES_MS)


class ExactOutgoingLink(OutgoingLink):
    def __init__(
        self,
        ledger: Ledger,
        handle: int,
        max_message_bytes: int,
        name: LinkName,
        containers: Containers,
        hold_ms: int,
    ) -> None:
        super().__init__(ledger, handle, max_message_bytes)
        self._name = name
        self._containers = containers
        self._hold_ms = hold_ms
        self._client = ledger.intake.client
        self._done: dict[bytes, None] = dict.fromkeys(self._client.recall(_memo_key(name)) or ())
        """Messages that the receiver has accepted, and that may be back in the queue."""
        self._to_resend: collections.deque[Held] = collections.deque()
        self._unresolved: list[Held] = []

    def resume(self, attach: Composite, default: Composite | None) -> dict[bytes, Any]:
        """Apply the receiver's outcomes, and return the tags that will be sent again."""
        theirs = dict(attach["unsettled"] or {})
        suspended = self._containers.suspended.pop(self._name, None)
        if suspended is not None:
            suspended.cancel_expiry()
            for message, holder in suspended.held:
                self._resolve(message, holder, theirs, attach)
        for holder in {holder for _, holder in self._to_resend}:
            self.take_from(holder, default)
        self._note_done([tag for tag, s in theirs.items() if s and s.name == "accepted"])
        self._client.sync_all()
        return {tag_of(message): None for message, _ in self._to_resend}

    def wake(self) -> None:
        while self._to_resend and self.can_send():
            message, holder = self._to_resend.popleft()
            self.transfer(message, holder, tag_of(message), RESUME)
        if not self._to_resend or self.credit <= 0:
            super().wake()

    def deliver(self, message: Message, holder: Subscription) -> None:
        tag = tag_of(message)
        if tag in self._done:
            # The queue is in the midst of giving it.
            self.channel.wire.call_later(0, functools.partial(holder.ack, message))
        else:
            self.transfer(message, holder, tag, 0)

    def let_go(self, held: list[Held], closed: bool, lost: bool) -> None:
        held = [*held, *self._to_resend, *self._unresolved]
        if closed or not self._hold_ms or not held:
            super().let_go(held, closed, lost)
            return
        expire = functools.partial(_expire, self._containers, self._name)
        cancel = self.channel.wire.call_later(self._hold_ms, expire)
        self._containers.suspended[self._name] = Suspended(held, cancel)

    def _resolve(
        self, message: Message, holder: Subscription, theirs: dict[Any, Any], attach: Composite
    ) -> None:
        tag = tag_of(message)
        if is_outcome(theirs.get(tag)):
            apply_outcome(theirs.pop(tag), message, holder)
        elif tag in theirs and message.paged_out_bytes:
            # Only the queue can read its body back.
            holder.release(message, RETURNED)
        elif tag in theirs:
            self._to_resend.append((message, holder))
        elif attach["incomplete_unsettled"]:
            self._unresolved.append((message, holder))
        else:
            holder.release(message, RETURNED if attach["unsettled"] is None else UNSEEN)

    def _note_done(self, tags: list[bytes]) -> None:
        own = [tag for tag in tags if len(tag) == TAG_BYTES and tag not in self._done]
        if own:
            kept = [*self._done, *own][-_MAX_DONE_TAGS:]
            self._done = dict.fromkeys(kept)
            self._client.remember(_memo_key(self._name), kept, KEEP_OUTCOMES_MS)


def _expire(containers: Containers, name: LinkName) -> None:
    give_back(containers.suspended.pop(name).held, RETURNED)
