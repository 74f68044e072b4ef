# parleymq: compiled
"""The operations of a session, which the blocking and the asyncio client share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Final

from parleymq.stacks.model import replies
from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.errors import NotFound, PreconditionFailed
from parleymq.stacks.model.message import Message
from parleymq.stacks.smqp.engine import features
from parleymq.stacks.smqp.engine.conversation import SmqpConversation

from .consumer import ConsumerCore
from .inbox import Inbox
from .listeners import Listeners
from .options import ConsumeOptions, check_consume_options, check_mode
from .outgoing import resent
from .producer import ProducerCore
from .received import Received
from .steps import Steps, Wait, answer, closed, text, within
from .transaction import TransactionCore

_MAX_CACHED_PRODUCERS: Final = 256
_REPLY_PREFETCH: Final = 256


class SessionCore:
    def __init__(
        self,
        conversation: SmqpConversation,
        transacted: bool,
        acknowledge: str,
        siblings: dict[int, SessionCore],
    ) -> None:
        self.conversation = conversation
        self.closed = False
        self.consumers: dict[int, ConsumerCore] = {}
        self._mode = check_mode(acknowledge, transacted)
        if self._mode == "none":
            conversation.require(features.NO_ACKNOWLEDGEMENT)
        self._number = number = conversation.new_number()
        self._transaction = TransactionCore(conversation, number) if transacted else None
        self.listeners = Listeners(conversation, self._transaction)
        self._siblings = siblings
        self._producers: dict[int, ProducerCore] = {}
        self._cached: dict[str, ProducerCore] = {}
        self._inbox: Inbox | None = None
        self._is_opening_inbox = False
        self.opening = conversation.request(
            "open_session",
            {"session": number, "transacted": transacted},
            [features.TRANSACTIONS] if transacted else [],
        )
        siblings[number] = self

    def open_producer(self, destination: str) -> Steps[ProducerCore]:
        producer = self._new_producer(destination)
        try:
            yield from producer.opened()
        except BaseException:
            producer.discard()
            raise
        return producer

    def open_consumer(
        self, destination: str, options: ConsumeOptions, browse: bool = False
    ) -> Steps[ConsumerCore]:
        self._check_open()
        checked = check_consume_options(
            destination, options, self._mode, self._transaction is not None, browse
        )
        consumer = ConsumerCore(
            self.conversation, self._number, checked, self._transaction, self.consumers
        )
        try:
            yield from answer(consumer.opening)
        except BaseException:
            consumer.discard()
            raise
        return consumer

    def close_consumer(self, consumer: ConsumerCore, caller: object) -> Steps[None]:
        yield self.listeners.stop(consumer, caller)
        yield from consumer.close()

    def send(self, destination: str, body: Any, options: Mapping[str, Any]) -> Steps[None]:
        producer = yield from self._borrow(destination)
        try:
            yield from producer.send(body, options)
        finally:
            producer.users -= 1

    def request(
        self, destination: str, body: Any, timeout: float | None, options: Mapping[str, Any]
    ) -> Steps[tuple[Message, ConsumerCore]]:
        if self._transaction is not None:
            raise PreconditionFailed("a transacted session would hold the request until its commit")
        if "reply_to" in options or "correlation_id" in options:
            raise TypeError("request sets reply_to and correlation_id itself")
        if timeout is not None and not timeout > 0:
            raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}")
        asking = self._ask(destination, body, {"persistent": False, "ttl": timeout, **options})
        if timeout is None:
            return asking
        return within(timeout, asking, f"no reply from {destination!r}")

    def reply(self, request: Received, body: Any, options: Mapping[str, Any]) -> Steps[bool]:
        destination = request.reply_to
        if not destination:
            raise PreconditionFailed("the message has no reply_to")
        asked = request.message_id if request.correlation_id is None else request.correlation_id
        defaults = {"persistent": request.persistent, "correlation_id": asked}
        try:
            yield from self.send(destination, body, {**defaults, **options})
        except NotFound:
            if not replies.home_of(Destination.parse(destination).name):
                raise
            return False
        return True

    def send_back(self, letter: Received) -> Steps[None]:
        queue = letter.properties.get("x-last-death-queue")
        if not isinstance(queue, str):
            raise PreconditionFailed("the message is not a dead letter")
        letter.check_unsettled()
        yield from self.send(str(Destination(queue)), resent(letter.raw, letter.fields), {})

    def commit(self) -> Steps[None]:
        return self._own_transaction().commit()

    def rollback(self) -> Steps[None]:
        return self._own_transaction().rollback()

    def recover(self) -> Steps[None]:
        self._check_open()
        if self._transaction is not None:
            raise PreconditionFailed("a transacted session has rollback in place of recover")
        replies_go_to = None if self._inbox is None else self._inbox.consumer
        requests = [
            self.conversation.recover(consumer.receiver)
            for consumer in self.consumers.values()
            if consumer.receiver.acknowledged and consumer is not replies_go_to
        ]
        for request in requests:
            if request is not None:
                yield from answer(request)

    def create_temporary(self, topic: bool) -> Steps[str]:
        return self._call("create_temporary", {"topic": topic}, features.TEMPORARY_DESTINATIONS)

    def delete_temporary(self, destination: str) -> Steps[str]:
        if not replies.home_of(Destination.parse(text(destination, "the destination")).name):
            raise PreconditionFailed(f"{destination!r} is not a temporary destination")
        return self._call(
            "delete_temporary", {"name": destination}, features.TEMPORARY_DESTINATIONS
        )

    def unsubscribe(self, name: str) -> Steps[str]:
        fields = {"name": text(name, "the name")}
        return self._call("unsubscribe", fields, features.DURABLE_SUBSCRIPTIONS)

    def close(self, caller: object) -> Steps[None]:
        conversation, transaction = self.conversation, self._transaction
        yield self.listeners.stop(None, caller)
        if transaction is not None:
            yield Wait(lambda: transaction.is_idle() or not conversation.up)
        if self.closed or conversation.error is not None:
            return
        self.leave()
        if self._inbox is not None:
            conversation.request("delete_temporary", {"name": self._inbox.destination})
        request = conversation.request("close_session", {"session": self._number})
        yield from closed(conversation, request)

    def leave(self) -> None:
        """Close its consumers, so that the router learns which messages were never seen."""
        self.closed = True
        del self._siblings[self._number]
        if self._transaction is not None:
            self._transaction.closed = True
        for producer in self._producers.values():
            producer.closed = True
        for consumer in list(self.consumers.values()):
            consumer.discard()

    def _check_open(self) -> None:
        self.conversation.check_open()
        if self.closed:
            raise PreconditionFailed("the session is closed")

    def _own_transaction(self) -> TransactionCore:
        self._check_open()
        if self._transaction is None:
            raise PreconditionFailed("this session is not transacted")
        return self._transaction

    def _call(self, name: str, fields: dict[str, Any], feature: Any) -> Steps[str]:
        self._check_open()
        result = yield from answer(self.conversation.request(name, fields, [feature]))
        return result

    def _new_producer(self, destination: str) -> ProducerCore:
        self._check_open()
        return ProducerCore(
            self.conversation, self._number, destination, self._transaction, self._producers
        )

    def _borrow(self, destination: str) -> Steps[ProducerCore]:
        """Return a producer from the session's cache. The caller decrements `users` afterwards."""
        cached = self._cached
        producer = cached.pop(destination, None) or self._new_producer(destination)
        cached[destination] = producer
        producer.users += 1
        if len(cached) > _MAX_CACHED_PRODUCERS:
            for name in list(cached)[: len(cached) - _MAX_CACHED_PRODUCERS]:
                if not cached[name].users:
                    cached.pop(name).discard()
        if not producer.opening.answered or producer.opening.error is not None:
            try:
                yield from producer.opened()
            except BaseException:
                producer.users -= 1
                if not producer.users and cached.get(destination) is producer:
                    cached.pop(destination).discard()
                raise
        return producer

    def _open_inbox(self) -> Steps[Inbox]:
        yield Wait(lambda: not self._is_opening_inbox)
        if self._inbox is None or self._inbox.is_broken():
            self._is_opening_inbox = True
            try:
                destination = yield from self.create_temporary(False)
                options = ConsumeOptions(acknowledge="client", prefetch=_REPLY_PREFETCH)
                consumer = yield from self.open_consumer(destination, options)
            finally:
                self._is_opening_inbox = False
            self._inbox = Inbox(destination, consumer)
        return self._inbox

    def _ask(
        self, destination: str, body: Any, options: dict[str, Any]
    ) -> Steps[tuple[Message, ConsumerCore]]:
        known = self._inbox
        inbox = (yield from self._open_inbox()) if known is None or known.is_broken() else known
        correlation_id = str(self.conversation.new_number())
        options["reply_to"], options["correlation_id"] = inbox.destination, correlation_id
        producer = yield from self._borrow(destination)
        inbox.replies[correlation_id] = None
        try:
            sending = producer.begin(options)
            while not sending.add(body):
                yield from sending.make_room()
            receipt = sending.receipt
            yield Wait(lambda: inbox.has(correlation_id) or receipt.failed() or inbox.is_broken())
        finally:
            producer.users -= 1
            reply = inbox.replies.pop(correlation_id)
        if reply is None:
            yield from sending.finish()
            raise inbox.consumer.receiver.error or PreconditionFailed("the session is closed")
        return reply, inbox.consumer
