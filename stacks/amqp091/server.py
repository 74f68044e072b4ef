# parleymq: compiled
"""The router's end of a connection. It dispatches frames to channels, and handles errors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Final

from parleymq.stacks.kit.parking import Parking
from parleymq.stacks.model.errors import ParleyError, ProtocolError
from parleymq.stacks.model.ports.broker import Broker
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.ports.publishing import Target
from parleymq.stacks.model.ports.wire import CLOSED_AT_ONCE, Wire

from .channel import Channel
from .codec import decode
from .commands import handle
from .delivering import ChannelConsumer
from .errors import (
    CHANNEL_ERROR,
    NOT_ALLOWED,
    UNEXPECTED_FRAME,
    AmqpError,
    close_fields,
    ends_only_channel,
)
from .frames import BODY, HEADER, HEARTBEAT, METHOD, PROTOCOL_HEADER, Amqp091Endpoint
from .handshake import Handshake
from .publishing import Publishing

_UNTUNED_FRAME_BYTES: Final = 16 * 1024
_UPDATE_SECRET: Final = 10 << 16 | 70
_CHANNEL_BYTES: Final = 1200
_CHANNELS_WITH_OWN_TARGETS: Final = 16
"""A target remembers its last route, which is fast. But it is as large as a channel."""

_BRIEF_BLOCK_MS: Final = 250
"""A shorter block is ordinary back-pressure and is not announced: clients treat it as an alarm."""


class ServerEnd(Amqp091Endpoint):
    def __init__(self, wire: Wire, broker: Broker) -> None:
        super().__init__(wire)
        self.frame_max = _UNTUNED_FRAME_BYTES
        self._broker = broker
        self._handshake: Handshake | None = Handshake(self, broker, self._opened)
        """The handshake refers back to this end, so it is dropped once it is over."""
        self._capabilities: dict[str, Any] = {}
        self._channel_max = 0
        self._started = False
        self._closing = False
        self._parking = Parking(wire, broker, 0)
        self._cancel_blocked_timer: Callable[[], None] | None = None
        self._client: Client | None = None
        self._channels: dict[int, Channel] = {}
        self._shared_targets: dict[str, Target] = {}
        self._current: Channel | None = None
        self._to_confirm: list[Publishing] = []

    def parse(self, data: bytes, position: int) -> int:
        if not self._started and self._handshake is not None:
            self._started = True
            position += len(PROTOCOL_HEADER)
            self._handshake.start()
        position = super().parse(data, position)
        self._confirm()
        return position

    def on_frame(self, kind: int, channel: int, data: bytes, start: int, end: int) -> None:
        current = self._current
        if current is None or current.number != channel:
            current = self._current = self._channels.get(channel)
        try:
            if current is None or not METHOD <= kind <= BODY:
                self._on_other_frame(kind, channel, data, start, end)
                self.wire.check_time()
                return
            method = current.on_frame(kind, data, start, end)
            publishing = current.publishing
            if method is not None:
                self._on_method(current, method[0], method[1])
                self.wire.check_time()
            elif kind == METHOD:
                if self._broker.blocked and publishing.content.expected == HEADER:
                    self._block()
            elif not publishing.confirm_scheduled:
                publishing.confirm_scheduled = True
                self._to_confirm.append(publishing)
        except ParleyError as error:
            self._confirm()
            if current is not None and ends_only_channel(error):
                current.fail(error)
            else:
                self._close_with_error(error, 0 if current is None else current.method_id)

    def finish_body(self, channel: int) -> None:
        super().finish_body(channel)
        self._confirm()

    def state_bytes(self) -> int:
        return len(self._channels) * _CHANNEL_BYTES

    def drained(self) -> None:
        consumers = _consumers_of(self._channels.values())
        for consumer in sorted(consumers, key=lambda each: each.last_delivery):
            consumer.wake()

    def blocked(self, reason: str) -> None:
        if not reason:
            self._parking.release(self._confirm)

    def fail(self, error: ParleyError) -> None:
        self._close_with_error(error, 0)

    def closing_steps(self) -> Iterator[None]:
        return _cancelling(_consumers_of(self._channels.values()))

    def lost(self) -> None:
        self._parking.close()
        self._stop()
        self._handshake = None
        self._to_confirm = []

    def channels(self) -> list[dict[str, Any]]:
        return [channel.describe() for channel in self._channels.values()]

    def _opened(self, client: Client, capabilities: dict[str, Any], channel_max: int) -> None:
        self._client, self._capabilities, self._channel_max = client, capabilities, channel_max
        self._handshake = None

    def _confirm(self) -> None:
        while self._to_confirm:
            self._to_confirm.pop().confirm()

    def _block(self) -> None:
        """Stop reading. Only a connection that publishes is blocked, so consumers can drain."""
        self._cancel_blocked_timer = self.wire.call_later(_BRIEF_BLOCK_MS, self._notify_blocked)
        self._parking.park(self._notify_unblocked, 1)

    def _notify_blocked(self) -> None:
        self._cancel_blocked_timer = None
        self._notify("connection.blocked", {"reason": self._broker.blocked})

    def _notify_unblocked(self) -> None:
        if self._cancel_blocked_timer is None:
            self._notify("connection.unblocked", {})
        else:
            self._cancel_blocked_timer()
            self._cancel_blocked_timer = None

    def _notify(self, name: str, fields: dict[str, Any]) -> None:
        if self._capabilities.get("connection.blocked") and not self._closing:
            self.send(0, name, fields)

    def _on_other_frame(self, kind: int, channel: int, data: bytes, start: int, end: int) -> None:
        if kind == HEARTBEAT and start == end:
            if channel:
                raise AmqpError(UNEXPECTED_FRAME, f"a heartbeat on channel {channel}")
            return
        if not METHOD <= kind <= BODY:
            raise ProtocolError(f"a frame of type {kind} on channel {channel}")
        if kind != METHOD:
            raise AmqpError(UNEXPECTED_FRAME, f"content on channel {channel}, which is not open")
        method, fields = decode(data, start, end)
        try:
            if channel == 0:
                self._on_connection_method(method.name, fields)
            elif not self._closing:
                self._open_channel(channel, method.name)
        except ParleyError as error:
            self._close_with_error(error, method.id)

    def _on_connection_method(self, name: str, fields: dict[str, Any]) -> None:
        client = self._client
        if name == "connection.close":
            self.wire.run_steps(self.closing_steps(), self._close_for_peer)
        elif self._closing:
            if name == "connection.close-ok":
                self.wire.close()
        elif self._handshake is not None:
            self._handshake.handle(name, fields)
        elif name == "connection.update-secret" and client is not None:
            self._broker.renew(self.wire, client, fields["secret"], self._renewed)
        elif name not in ("connection.blocked", "connection.unblocked"):
            raise AmqpError(CHANNEL_ERROR, f"unexpected method {name} on channel 0")

    def _close_for_peer(self) -> None:
        self._confirm()
        self._closing = True
        self.suspended = True
        client = self._client
        if client is None:
            self._send_close_ok()
            return
        for channel in self._channels.values():
            channel.stop()
        client.close()
        client.sync_settlements()
        client.when_safe(self._send_close_ok)

    def _renewed(self, error: ParleyError | None) -> None:
        if error is not None:
            self._close_with_error(AmqpError(NOT_ALLOWED, str(error)), _UPDATE_SECRET)
            return
        self._shared_targets.clear()
        for channel in self._channels.values():
            channel.publishing.forget_checks()
        self.send(0, "connection.update-secret-ok", {})

    def _send_close_ok(self) -> None:
        self.send(0, "connection.close-ok", {})
        self.wire.close()

    def _open_channel(self, number: int, name: str) -> None:
        if self._client is None:
            raise AmqpError(CHANNEL_ERROR, f"{name} came before the connection was open")
        if name == "channel.close-ok":
            return
        if name != "channel.open":
            raise AmqpError(CHANNEL_ERROR, "expected 'channel.open'")
        # Like RabbitMQ, count the channels: some clients choose any number for one.
        if len(self._channels) >= self._channel_max:
            problem = f"the negotiated channel_max ({self._channel_max}) has been reached"
            raise AmqpError(NOT_ALLOWED, problem)
        try:
            self._client.open_channel()
        except ParleyError as error:
            raise AmqpError(NOT_ALLOWED, str(error)) from error
        targets = {} if len(self._channels) < _CHANNELS_WITH_OWN_TARGETS else self._shared_targets
        channel = Channel(
            self, number, self._client, self._broker.limits.max_message_bytes, targets
        )
        channel.notifies_cancel = bool(self._capabilities.get("consumer_cancel_notify"))
        self._channels[number] = channel
        self.send(number, "channel.open-ok", {})

    def _on_method(self, channel: Channel, name: str, fields: dict[str, Any]) -> None:
        if name == "channel.close":
            closed = functools.partial(self._close_channel_for_peer, channel)
            self.wire.run_steps(_cancelling(_consumers_of([channel])), closed)
        elif channel.closing:
            if name == "channel.close-ok":
                self._forget(channel)
        elif name == "channel.open":
            raise AmqpError(CHANNEL_ERROR, "second 'channel.open' seen")
        else:
            handle(channel, name, fields)

    def _close_channel_for_peer(self, channel: Channel) -> None:
        self._confirm()
        both_closed = channel.closing
        channel.stop()
        if both_closed:
            self.send(channel.number, "channel.close-ok", {})
        else:
            # A client that does not wait for close-ok may open this number again at once.
            self.wire.pause()
            channel.client.sync_settlements()
            channel.in_order(functools.partial(self._channel_closed, channel), True)

    def _channel_closed(self, channel: Channel) -> None:
        if not self._closing:
            self.send(channel.number, "channel.close-ok", {})
        self._forget(channel)
        self.wire.resume()

    def _forget(self, channel: Channel) -> None:
        channel.publishing.open = False
        if self._channels.pop(channel.number, None) is not None:
            channel.client.close_channel()
        self._current = None

    def _close_with_error(self, error: ParleyError, method_id: int) -> None:
        if not self._closing:
            self.send(0, "connection.close", close_fields(error, method_id))
            self.wire.closing(str(error))
            self._stop()
            # Reading must go on, for the client's close-ok.
            self._parking.discard()
            if self._cancel_blocked_timer is not None:
                self._cancel_blocked_timer()

    def _stop(self) -> None:
        self._closing = True
        for channel in list(self._channels.values()):
            channel.stop()
            self._forget(channel)
        if self._client is not None:
            self._client.close()


def _consumers_of(channels: Iterable[Channel]) -> list[ChannelConsumer]:
    return [
        consumer
        for channel in channels
        if channel.used_delivering is not None
        for consumer in channel.delivering.consumers.values()
    ]


def _cancelling(consumers: list[ChannelConsumer]) -> Iterator[None]:
    while len(consumers) > CLOSED_AT_ONCE:
        consumers.pop().cancel()
        yield None
