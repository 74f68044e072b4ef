"""Links whose receiver settles second, and their resumption (2.6.12, 2.6.13, 3.4.6).

A receiving link saves the outcomes that the sender has not settled in the same commit as their
messages. A sending link needs nothing saved, since its tags are derived from their messages.
"""

import collections
import functools
import hashlib
from collections.abc import Callable
from typing import Any, Final

import attrs

from parleymq.stacks.kit.unsettled import Action, Release, Unsettled
from parleymq.stacks.model.errors import LimitExceeded
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.ports.consuming import RETURNED, UNSEEN, Subscription

from .conditions import ILLEGAL_STATE, ConditionError
from .containers import ContainerRegistry, LinkIdentity, SuspendedLink
from .frames import RESUME, SERIAL
from .incoming_link import CREDIT, IncomingLinks, PublishingIncomingLink, PublishRoute
from .links import SETTLE_FIRST, Delivery
from .outcomes import apply_outcome, is_outcome
from .outgoing_deliveries import OutgoingDeliveries
from .outgoing_link import TAG_BYTES, OutgoingLink, UnsettledMessage, delivery_tag_of
from .performatives import Composite, decode

KEEP_OUTCOMES_MS: Final = 24 * 3600 * 1000
DEFAULT_HOLD_SECONDS: Final = 60
MAX_HOLD_SECONDS: Final = 3600
_MAX_ACCEPTED_TAGS: Final = 16384
_KEEPS_UNSETTLED_STATE: Final = 2


def hold_seconds(source: Composite) -> int:
    """Return how long a detached receiver's unsettled messages stay reserved for it."""
    lasting = source["durable"] == _KEEPS_UNSETTLED_STATE or source["expiry_policy"] == "never"
    timeout: int = source["timeout"]
    return min(timeout, MAX_HOLD_SECONDS) or (DEFAULT_HOLD_SECONDS if lasting else 0)


def check_room(client: Client, name: LinkIdentity) -> None:
    """Refuse a link whose state the router could not keep."""
    if not client.may_remember(_link_state_key(name)):
        raise LimitExceeded("too many exactly-once links wait to be resumed; resume and close them")


def _link_state_key(name: LinkIdentity) -> str:
    return "amqp10 link " + hashlib.sha256(repr(attrs.astuple(name)).encode()).hexdigest()


class AwaitedSettlements:
    """A session's incoming deliveries that have an outcome, until the sender settles them."""

    def __init__(self) -> None:
        self.by_delivery_id: dict[int, tuple[ExactlyOnceIncomingLink, bytes]] = {}

    def settled(self, first: int, count: int) -> None:
        if count <= len(self.by_delivery_id):
            numbers = [(first + index) & SERIAL for index in range(count)]
        else:
            numbers = [
                number for number in self.by_delivery_id if (number - first) & SERIAL < count
            ]
        for number in numbers:
            if number in self.by_delivery_id:
                incoming, tag = self.by_delivery_id.pop(number)
                incoming.forget(tag)


class ExactlyOnceIncomingLink(PublishingIncomingLink):
    """Remembers each outcome until the sender settles, so that a resend is not published."""

    def __init__(
        self,
        incoming_links: IncomingLinks,
        handle: int,
        route: PublishRoute | None,
        resolve: Callable[[str], PublishRoute],
        name: LinkIdentity,
        awaited: AwaitedSettlements,
    ) -> None:
        super().__init__(incoming_links, handle, route, resolve)
        self.reads_tags = True
        self._key = _link_state_key(name)
        self._awaited = awaited
        self._outcomes: dict[bytes, bytes] = dict(self.context.client.recall(self._key) or ())
        self._in_doubt: set[bytes] = set()
        self._delivery_ids: dict[bytes, int] = {}
        self._changed = False
        self._resumes_only = False

    def resume_only(self) -> None:
        self._resumes_only = True

    def resume(self, attach: Composite) -> dict[bytes, Any]:
        """Forget what the sender has settled meanwhile, and return the outcomes of the rest."""
        peer_unsettled = attach["unsettled"] or {}
        if not attach["incomplete_unsettled"]:
            for tag in self._outcomes.keys() - peer_unsettled.keys():
                self.forget(tag)
        self._in_doubt = set(self._outcomes)
        if self._in_doubt:
            # The connection that took them may have ended before its commit was synced.
            self.context.client.sync_all()
        return {
            tag: decode(state)[0] for tag, state in self._outcomes.items() if tag in peer_unsettled
        }

    def credit_limit(self) -> int:
        return CREDIT - len(self._outcomes) + len(self._in_doubt)

    def process(self, delivery: Delivery, data: bytes, start: int, end: int) -> None:
        if self._resumes_only and not delivery.resumed:
            problem = "the unsettled map was incomplete: resume, detach and attach again"
            self.fail(ConditionError(ILLEGAL_STATE, problem))
        elif delivery.tag not in self._in_doubt:
            super().process(delivery, data, start, end)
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
            self._delivery_ids[delivery.tag] = delivery.id
            self._awaited.by_delivery_id[delivery.id] = (self, delivery.tag)
            self._schedule_save()
        self.dispositions.add(delivery.id, False, state)

    def forget(self, tag: bytes) -> None:
        self._in_doubt.discard(tag)
        if tag in self._delivery_ids:
            self._awaited.by_delivery_id.pop(self._delivery_ids.pop(tag), None)
        if self._outcomes.pop(tag, None) is not None:
            self._schedule_save()
        self.check_credit()

    def stop(self, closed: bool, lost: bool) -> None:
        super().stop(closed, lost)
        for number in self._delivery_ids.values():
            self._awaited.by_delivery_id.pop(number, None)
        if closed and self._outcomes:
            self._outcomes.clear()
            self._changed = True
        self._save()

    def _schedule_save(self) -> None:
        if not self._changed:
            self._changed = True
            self.context.at_flush(self._save)

    def _save(self) -> None:
        if self._changed:
            self._changed = False
            outcomes = [list(pair) for pair in self._outcomes.items()]
            self.context.client.remember(self._key, outcomes or None, KEEP_OUTCOMES_MS)


class ExactlyOnceOutgoingLink(OutgoingLink):
    """Keeps its unsettled messages after a detach, so that the receiver can resume."""

    def __init__(
        self,
        outgoing_deliveries: OutgoingDeliveries,
        handle: int,
        max_message_bytes: int,
        name: LinkIdentity,
        containers: ContainerRegistry,
        hold_ms: int,
    ) -> None:
        super().__init__(outgoing_deliveries, handle, max_message_bytes)
        self._name = name
        self._containers = containers
        self._hold_ms = hold_ms
        self._client = outgoing_deliveries.context.client
        self._accepted_tags: dict[bytes, None] = dict.fromkeys(
            self._client.recall(_link_state_key(name)) or ()
        )
        """The tags of messages that the receiver accepted, but that may be back in the queue."""
        self._to_resend: collections.deque[UnsettledMessage] = collections.deque()
        self._settlements = outgoing_deliveries.settlements
        self._unresolved = Unsettled(self._settlements)

    def resume(self, attach: Composite, default: Composite | None) -> None:
        """Apply the receiver's outcomes, which may take several turns."""
        peer_unsettled = dict(attach["unsettled"] or {})
        suspended = self._containers.suspended.pop(self._name, None)
        if suspended is not None:
            suspended.cancel_expiry()
            resolve = functools.partial(self._resolve, peer_unsettled, attach, default)
            self._settlements.add(functools.partial(_resume_step, suspended, resolve))
        self._settlements.then(functools.partial(self._remember_accepted, peer_unsettled))
        self._client.sync_all()

    def tags_to_resend(self) -> dict[bytes, Any]:
        return {delivery_tag_of(message): None for message, _ in self._to_resend}

    def wake(self) -> None:
        while self._to_resend and self.can_send():
            message, subscription = self._to_resend.popleft()
            self.transfer(message, subscription, delivery_tag_of(message), RESUME)
        if not self._to_resend or self.credit <= 0:
            super().wake()

    def deliver(self, message: Message, subscription: Subscription) -> None:
        tag = delivery_tag_of(message)
        if tag in self._accepted_tags:
            # The queue is still delivering the message, so it cannot be acknowledged yet.
            self.channel.wire.call_later(0, functools.partial(subscription.ack, message))
        else:
            self.transfer(message, subscription, tag, 0)

    def release_unsettled(self, release: Release, closed: bool) -> None:
        held, settlements = self._unresolved, self._settlements
        settlements.then(self._give_up_resending)
        if closed and self._accepted_tags:
            self._client.remember(_link_state_key(self._name), None, 0)
        may_hold = settlements.is_busy or held.count or any(s.unsettled for s in self.subscriptions)
        if closed or not self._hold_ms or not may_hold:
            super().release_unsettled(release, closed)
            if may_hold:
                settlements.add(functools.partial(held.empty_step, release.apply))
            return
        expire = functools.partial(_expire, self._containers, self._name)
        cancel = self.channel.wire.call_later(self._hold_ms, expire)
        suspended = SuspendedLink(held, settlements, cancel)
        self._containers.suspended[self._name] = suspended
        self.outgoing_deliveries.abandon(
            self.subscriptions, self.first_delivery_id, held.take_over, suspended.complete
        )

    def _give_up_resending(self) -> None:
        while self._to_resend:
            self._unresolved.take_over(*self._to_resend.popleft())

    def _resolve(
        self,
        peer_unsettled: dict[Any, Any],
        attach: Composite,
        default: Composite | None,
        message: Message,
        subscription: Subscription,
        number: int,
    ) -> None:
        tag = delivery_tag_of(message)
        if is_outcome(peer_unsettled.get(tag)):
            apply_outcome(peer_unsettled.pop(tag), message, subscription)
        elif tag in peer_unsettled and message.is_paged_out:
            # Only the queue can read its body back.
            subscription.release(message, RETURNED)
        elif tag in peer_unsettled:
            self._to_resend.append((message, subscription))
            if not self.stopped and subscription not in self.subscriptions:
                self.take_from(subscription, default)
        elif attach["incomplete_unsettled"]:
            self._unresolved.take_over(message, subscription)
        else:
            subscription.release(message, RETURNED if attach["unsettled"] is None else UNSEEN)

    def _remember_accepted(self, peer_unsettled: dict[Any, Any]) -> None:
        tags = [tag for tag, state in peer_unsettled.items() if state and state.name == "accepted"]
        own = [tag for tag in tags if len(tag) == TAG_BYTES and tag not in self._accepted_tags]
        if own:
            kept = [*self._accepted_tags, *own][-_MAX_ACCEPTED_TAGS:]
            self._accepted_tags = dict.fromkeys(kept)
            self._client.remember(_link_state_key(self._name), kept, KEEP_OUTCOMES_MS)


def _resume_step(suspended: SuspendedLink, resolve: Action) -> bool:
    if suspended.is_complete:
        return suspended.held.empty_step(resolve)
    suspended.settlements.advance()
    return True


def _expire(containers: ContainerRegistry, name: LinkIdentity) -> None:
    suspended = containers.suspended.pop(name)
    release = Release(RETURNED, RETURNED).apply
    suspended.settlements.add(functools.partial(suspended.held.empty_step, release))
