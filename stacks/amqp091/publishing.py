# parleymq: compiled
"""One channel's publishes, confirms and returns.

A method or a content header that has the same bytes as the last one is not parsed again.
"""

from __future__ import annotations

import functools
from typing import Final

from librt.strings import write_u32_be, write_u64_be

from parleymq.stacks.kit.transaction import Transaction
from parleymq.stacks.model.errors import PreconditionFailed, ProtocolError
from parleymq.stacks.model.formats.amqp091 import basic_properties as basic
from parleymq.stacks.model.formats.amqp091.field_tables import FieldNames, FieldReader
from parleymq.stacks.model.message import (
    AMQP091,
    NO_PRIORITY,
    NOWHERE,
    Address,
    Message,
    moment_after,
    pack_name,
)
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.ports.publishing import REFUSED, UNROUTABLE, Target
from parleymq.stacks.model.ports.sends import Committed
from parleymq.stacks.model.replies import DIRECT_REPLY_TO

from .codec import strict_name
from .errors import NO_ROUTE, NOT_IMPLEMENTED, AmqpError
from .frames import FRAME_END, HEADER, METHOD, Amqp091Endpoint, Content, begin_frame

PUBLISH: Final = 60 << 16 | 40
ACK: Final = 60 << 16 | 80
_NO_TTL: Final = -1
_MANDATORY: Final = 1
_IMMEDIATE: Final = 2
_MAX_TARGETS: Final = 256
_NO_TARGET: Final = Target()
_CC_HEADERS: Final = FieldNames(["CC", "BCC"])
_DIRECT_REPLY_BYTES: Final = DIRECT_REPLY_TO.encode()


class Publishing:
    """The publishing half of a channel."""

    def __init__(
        self,
        endpoint: Amqp091Endpoint,
        channel: int,
        client: Client,
        max_bytes: int,
        targets: dict[str, Target],
    ) -> None:
        self.content: Final = Content(endpoint.wire.input)
        self.confirming = False
        self.transaction: Transaction | None = None
        self.open = True
        self.confirm_scheduled = False
        """Whether the connection will call `confirm` at the end of this read."""
        self._endpoint: Final = endpoint
        self._channel = channel
        self._client: Final = client
        self._max_bytes = max_bytes
        self._reply_queue = ""
        # Publish numbers: the latest one, the latest that was accepted, the latest whose confirm
        # has been scheduled for after the disk sync, and the latest whose confirm was sent.
        self._sequence = 0
        self._accepted = 0
        self._scheduled = 0
        self._confirmed = 0
        # What the last basic.publish said.
        self._method = b""
        self._targets: Final = targets
        self._target = _NO_TARGET
        self._address = NOWHERE
        self._mandatory = False
        # What the last content header said.
        self._received_properties = b""
        self._properties = b""
        self._durable = False
        self._priority = NO_PRIORITY
        self._ttl_ms = _NO_TTL
        self._cc_keys: list[str] = []

    def set_reply_queue(self, queue: str) -> None:
        """Set the queue that receives direct replies. An empty name unsets it."""
        self._reply_queue = queue
        self._received_properties = b""

    def on_publish(self, data: bytes, start: int, end: int) -> None:
        method = data[start:end]
        if method != self._method:
            self._read_method(method)
        self.content.expected = HEADER

    def on_header(self, data: bytes, start: int, end: int) -> None:
        content = self.content
        content.read_header(data, start, end)
        if content.body_bytes > self._max_bytes:
            raise PreconditionFailed(
                f"message size {content.body_bytes} is larger than"
                f" configured max size {self._max_bytes}"
            )
        if content.properties != self._received_properties:
            self._read_properties(content.properties)
        if not content.body_bytes:
            self._publish(b"")

    def on_body(self, data: bytes, start: int, end: int) -> None:
        body = self.content.read_body(data, start, end)
        if body is not None:
            self._publish(body)
        else:
            self.content.fetch_if_whole(self._endpoint, self._channel)

    def confirm(self) -> None:
        self.confirm_scheduled = False
        if self._accepted > self._scheduled:
            self._scheduled = self._accepted
            self._client.when_safe(functools.partial(self._send_confirm, self._accepted))

    def commit(self, transaction: Transaction, done: Committed) -> None:
        transaction.commit_then(done, False, self._send_return)

    def close(self) -> None:
        self.content.drop()

    def _publish(self, body: bytes) -> None:
        message = Message(AMQP091, self._properties, body, self._address)
        message.durable = self._durable
        message.priority = self._priority
        if self._ttl_ms != _NO_TTL:
            message.expires_at_ms = moment_after(self._endpoint.wire.now_ms(), self._ttl_ms)
        if self.transaction is not None:
            self.transaction.publish(self._target, message, self._cc_keys, self._mandatory)
            return
        if self._cc_keys:
            outcome = self._target.publish_also(message, self._cc_keys)
        else:
            outcome = self._target.publish(message)
        if outcome == UNROUTABLE and self._mandatory:
            self._send_return(message)
        if self.confirming:
            self._sequence += 1
            if outcome == REFUSED:
                self._endpoint.send(self._channel, "basic.nack", {"tag": self._sequence})
            else:
                self._accepted = self._sequence

    def _send_confirm(self, tag: int) -> None:
        if self.open:
            wire = self._endpoint.wire
            writer = wire.out.writer
            begin_frame(writer, METHOD, self._channel, 13)
            write_u32_be(writer, ACK)
            write_u64_be(writer, tag)
            writer.append(1 if tag > self._confirmed + 1 else 0)
            writer.append(FRAME_END)
            wire.wrote()
            self._confirmed = tag

    def forget_checks(self) -> None:
        """Have the next message's exchange and user id checked again, since the rights are new."""
        self._method = self._received_properties = b""
        self._targets.clear()

    def _send_return(self, message: Message) -> None:
        if not self.open:
            return
        self._target.note_return()
        address = message.address
        fields = {"code": NO_ROUTE, "text": "NO_ROUTE", "exchange": address.exchange}
        self._endpoint.send(self._channel, "basic.return", {**fields, "key": address.key})
        self._endpoint.send_content(self._channel, message.properties, message.body)

    def _read_method(self, method: bytes) -> None:
        reader = FieldReader(method, 0, len(method))
        names_at = reader.skip(6) + 6
        exchange = strict_name(reader.short_bytes(), "exchange")
        key = strict_name(reader.short_bytes(), "key")
        address = Address(exchange, key, method[names_at : reader.position])
        bits = reader.octet()
        if reader.position != len(method):
            raise ProtocolError("bytes are left over after basic.publish")
        if bits & _IMMEDIATE:
            raise AmqpError(NOT_IMPLEMENTED, "immediate=true")
        target = self._targets.get(exchange)
        if target is None:
            if len(self._targets) >= _MAX_TARGETS:
                self._targets.clear()
            target = self._targets[exchange] = self._client.target(exchange)
        self._method, self._target, self._address = method, target, address
        self._mandatory = bits & _MANDATORY != 0

    def _read_properties(self, properties: bytes) -> None:
        self._properties = properties
        self._durable, self._priority, self._ttl_ms = False, NO_PRIORITY, _NO_TTL
        if self._cc_keys:
            self._cc_keys = []
        reader = FieldReader(properties, 0, len(properties))
        flags = reader.short()
        for index in range(basic.FIELD_COUNT):
            if flags & (basic.FIRST_FLAG >> index):
                self._read_property(reader, index)
        if reader.position != len(properties) or flags & 3:
            raise ProtocolError("bytes are left over after the content properties")
        self._received_properties = properties

    def _read_property(self, reader: FieldReader, index: int) -> None:
        if index == basic.DELIVERY_MODE:
            self._durable = reader.octet() == basic.PERSISTENT
        elif index == basic.HEADERS:
            self._read_headers(reader)
        elif index == basic.PRIORITY:
            self._priority = reader.octet()
        elif index == basic.EXPIRATION:
            text = reader.short_bytes().removeprefix(b"+")
            if not text.isdigit():
                raise PreconditionFailed(f"invalid expiration {text.decode('utf-8', 'replace')!r}")
            self._ttl_ms = int(text)
        elif index == basic.USER_ID:
            self._client.check_user_id(reader.short_text())
        elif index != basic.REPLY_TO:
            basic.skip_field(reader, index)
        elif reader.short_bytes() == _DIRECT_REPLY_BYTES:
            if not self._reply_queue:
                raise PreconditionFailed("fast reply consumer does not exist")
            self._properties = basic.with_field(
                self._properties, index, pack_name(self._reply_queue)
            )

    def _read_headers(self, outer: FieldReader) -> None:
        start = outer.skip(outer.long())
        reader = FieldReader(outer.data, start, outer.position)
        while (name := reader.seek_entry(_CC_HEADERS)) is not None:
            keys = reader.value(1)
            if not isinstance(keys, list):
                raise PreconditionFailed(f"invalid message: {name} must be an array")
            self._cc_keys = self._cc_keys + [key for key in keys if isinstance(key, str)]
            if name == "BCC":
                self._properties = basic.with_headers(self._properties, {}, "BCC")
