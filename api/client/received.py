# parleymq: compiled
"""Messages as applications read them."""

from __future__ import annotations

from typing import Any

from mypy_extensions import mypyc_attr

from parleymq.stacks.model import replies
from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.formats.native.format import unpack_body, unpack_properties
from parleymq.stacks.model.formats.view import DATA, TEXT, View
from parleymq.stacks.model.message import NO_PRIORITY, Message
from parleymq.stacks.smqp.engine.extensions import read_fields
from parleymq.stacks.smqp.engine.features import DELIVERY_COUNT

from .consumer import ConsumerCore


@mypyc_attr(allow_interpreted_subclasses=True)
class Received:
    """A message that was received. Its body and properties are decoded when first read."""

    def __init__(self, message: Message, consumer: ConsumerCore) -> None:
        self.raw = message
        self._consumer = consumer
        self.settled = not consumer.receiver.acknowledged
        self._view: View | None = None
        properties, kind = consumer.last_properties
        if message.properties != properties:
            self._view = view = unpack_properties(message.properties)
            kind = view.kind
            consumer.last_properties = (message.properties, kind)
        self._kind = kind
        self._body: Any = None

    def __repr__(self) -> str:
        return f"<Message from {self.destination!r}: {repr(self.body)[:80]}>"

    @property
    def body(self) -> Any:
        """bytes, str, or the structured value that was sent."""
        if self._kind == DATA:
            return self.raw.body
        if self._body is None:
            try:
                self._body = unpack_body(self._kind, self.raw.body)
            except ValueError as error:
                sent_as = "text" if self._kind == TEXT else "a value"
                raise PreconditionFailed(f"the body was sent as {sent_as}, but: {error}") from error
        return self._body

    @property
    def properties(self) -> dict[str, Any]:
        return self._decoded().properties or {}

    @property
    def fields(self) -> dict[str, Any]:
        """The message fields that a plugin's stack has added."""
        return read_fields(self._consumer.conversation.stack(), self.raw.extra)

    @property
    def destination(self) -> str:
        """Where the message was sent. For a topic this is the key, not the consumer's pattern."""
        return str(Destination.of(self.raw.address))

    @property
    def persistent(self) -> bool:
        return self.raw.durable

    @property
    def priority(self) -> int | None:
        return None if self.raw.priority == NO_PRIORITY else self.raw.priority

    @property
    def expires_at(self) -> float | None:
        """When the message expires, in seconds since the epoch."""
        return self.raw.expires_at_ms / 1000 if self.raw.expires_at_ms else None

    @property
    def redelivered(self) -> bool:
        return self.raw.deliveries > 0

    @property
    def delivery_count(self) -> int:
        """How often the message has been delivered, counting this time."""
        self._consumer.conversation.require(DELIVERY_COUNT)
        return self.raw.deliveries + 1

    @property
    def message_id(self) -> Any:
        return self._decoded().message_id

    @property
    def correlation_id(self) -> Any:
        return self._decoded().correlation_id

    @property
    def reply_to(self) -> str | None:
        """The destination for replies, as `Session.producer` takes it."""
        reply_to = self._decoded().reply_to
        return reply_to and str(replies.read(reply_to))

    @property
    def type(self) -> str | None:
        return self._decoded().type

    @property
    def content_type(self) -> str | None:
        return self._decoded().content_type

    @property
    def content_encoding(self) -> str | None:
        return self._decoded().content_encoding

    @property
    def app_id(self) -> str | None:
        return self._decoded().app_id

    @property
    def user_id(self) -> str | None:
        """The sender's user name, which the router has checked. None unless the sender set it."""
        return self._decoded().user_id

    @property
    def timestamp(self) -> float | None:
        timestamp_ms = self._decoded().timestamp_ms
        return None if timestamp_ms is None else timestamp_ms / 1000

    def _ack(self) -> None:
        if not self.settled:
            self._consumer.ack(self.raw)
            self.settled = True

    def _release(self) -> None:
        self.check_unsettled()
        self._consumer.release(self.raw)
        self.settled = True

    def _reject(self, reason: str) -> None:
        self.check_unsettled()
        self._consumer.reject(self.raw, reason)
        self.settled = True

    def check_unsettled(self) -> None:
        if self.settled:
            raise PreconditionFailed("the message is already settled")

    def _decoded(self) -> View:
        if self._view is None:
            self._view = unpack_properties(self.raw.properties)
        return self._view
