# parleymq: compiled
"""The client's sending links, one for each address. The broker's outcomes become confirms."""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Final

from parleymq.stacks.model.errors import NotFound
from parleymq.stacks.model.formats.amqp10 import sections
from parleymq.stacks.model.formats.amqp10.payload import PayloadWriter, addressing
from parleymq.stacks.model.formats.conversion import FormatConverter
from parleymq.stacks.model.message import AMQP10, Message
from parleymq.stacks.model.ports.remote import RemoteEvents, Terminus

from .addresses import address_of_terminus, path_of
from .channel import OutgoingChannel
from .client_session import ClientSession
from .links import SEND_UNSETTLED, SendingLink
from .outcomes import is_outcome
from .performatives import decode
from .session import DispositionHandler, unwrap_serial

_MAX_LINKS: Final = 128


class CallbackSendingLink(SendingLink):
    """A sending link that calls back whenever it may be able to send again."""

    def __init__(self, channel: OutgoingChannel, handle: int, on_wake: Callable[[], None]) -> None:
        super().__init__(channel, handle)
        self._on_wake = on_wake

    def wake(self) -> None:
        self._on_wake()
        self.finish_drain()

    def stop(self, closed: bool, lost: bool) -> None:
        super().stop(closed, lost)
        # The callback leads to the owner of this link, which would be a reference cycle.
        self._on_wake = _do_nothing


def _do_nothing() -> None:
    pass


class Confirmations(DispositionHandler):
    """Turns dispositions into confirms. Publish number N is the session's delivery N - 1."""

    def __init__(self, events: RemoteEvents) -> None:
        self.sent = 0
        self.unconfirmed: set[int] = set()
        self.terminus = Terminus()
        self.channel: OutgoingChannel | None = None
        self.on_all_confirmed: Callable[[], None] | None = None
        self._events = events

    def from_receiver(self, first: int, count: int, settled: bool, state: bytes) -> None:
        outcome = decode(state)[0] if state else None
        if not settled and not is_outcome(outcome):
            return
        if not settled and self.channel is not None:
            # The broker settles second, and keeps the delivery until it hears this.
            self.channel.send_disposition(False, first, first + count - 1, True, b"")
        name = "" if outcome is None else outcome.name
        if name == "released" and self.terminus.queue:
            raise NotFound(f"the queue {self.terminus.queue!r} takes no messages; was it deleted?")
        # At an exchange, "released" says that no queue is bound, which is no refusal.
        accepted = name == "accepted" or (name == "released" and self.terminus.exchange != "")
        first = unwrap_serial(first, self.sent) + 1
        run = 0
        for number in range(max(first, 1), min(first + count, self.sent + 1) + 1):
            if number < first + count and number in self.unconfirmed:
                self.unconfirmed.remove(number)
                run += 1
            elif run:
                self._events.confirmed(number - run, number - 1, accepted)
                run = 0
        if not self.unconfirmed and self.on_all_confirmed is not None:
            self.on_all_confirmed()


class ClientPublisher:
    """Publishes to one terminus, with a link for each routing key if messages keep theirs."""

    def __init__(
        self,
        session: ClientSession,
        confirmations: Confirmations,
        events: RemoteEvents,
        terminus: Terminus,
        user: str,
    ) -> None:
        self._session = session
        self._confirmations = confirmations
        self._events = events
        self._exchange = terminus.exchange
        self._user = user.encode()
        self._links: dict[str, CallbackSendingLink] = {}
        self._waiting: collections.deque[Message] = collections.deque()
        self._published = 0
        self._converter = FormatConverter(AMQP10)
        self._payload = PayloadWriter()
        self._original_properties = b""
        self._sendable_properties = b""
        confirmations.terminus = terminus
        confirmations.channel = session.channel
        confirmations.on_all_confirmed = self._send_waiting
        address = address_of_terminus(terminus)
        self._by_key = not address and terminus.key is None
        key = terminus.key or ""
        self._latest = self._attach(key, address or self._address_for(key))

    def can_publish(self) -> bool:
        return len(self._waiting) == 0 and self._latest.can_send()

    def publish(self, message: Message) -> int:
        if len(self._waiting) > 0 or not self._send(message):
            self._waiting.append(message)
        self._published += 1
        return self._published

    def _send(self, message: Message) -> bool:
        link = self._link_for(message.address.key) if self._by_key else self._latest
        if link is None or not link.can_send():
            return False
        self._latest = link
        payload, confirmations = self._payload, self._confirmations
        message = self._without_other_user(self._converter.convert(message))
        payload.prepare(message, 0, link.channel.wire.now_ms() if message.expires_at_ms else 0)
        link.send(confirmations.sent, b"", 0, payload.head, payload.body)
        confirmations.sent += 1
        confirmations.unconfirmed.add(confirmations.sent)
        return True

    def _link_for(self, key: str) -> CallbackSendingLink | None:
        link = self._links.get(key)
        if link is not None:
            return link
        if len(self._links) < min(_MAX_LINKS, self._session.handle_max):
            return self._attach(key, self._address_for(key))
        if self._confirmations.unconfirmed:
            return None
        oldest = self._links.pop(next(iter(self._links)))
        self._session.detach(oldest)
        return self._attach(key, self._address_for(key), oldest.handle)

    def _address_for(self, key: str) -> str:
        if not self._exchange:
            return path_of("queues", key) if key else "/queue"
        return path_of("exchanges", self._exchange, key)

    def _attach(self, key: str, address: str, free_handle: int = 0) -> CallbackSendingLink:
        handle = free_handle or len(self._links) + 1
        link = self._links[key] = CallbackSendingLink(
            self._session.channel, handle, self._send_waiting
        )
        name = f"sender-{handle}-{self._confirmations.sent}"
        self._session.attach(link, name, address, snd_settle_mode=SEND_UNSETTLED)
        return link

    def _send_waiting(self) -> None:
        while self._waiting and self._send(self._waiting[0]):
            self._waiting.popleft()
        if self.can_publish():
            self._events.writable()

    def _without_other_user(self, message: Message) -> Message:
        """Remove another user's id from the message, since the broker would refuse it."""
        if message.properties != self._original_properties:
            self._original_properties = self._sendable_properties = message.properties
            found = addressing(message)
            if found is not None and found.user_id and found.user_id != self._user:
                fields = sections.read_section(self._original_properties, sections.PROPERTIES)
                fields[sections.USER_ID] = None
                self._sendable_properties = sections.with_fields(
                    self._original_properties, sections.PROPERTIES, fields
                )
        if self._sendable_properties is not self._original_properties:
            message = message.copy()
            message.properties = self._sendable_properties
        return message
