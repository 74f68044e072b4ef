# parleymq: compiled
"""The router's end of a channel, which dispatches its frames and keeps its replies in order."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Final

from librt.strings import read_u32_be, read_u64_be

from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.ports.publishing import Target

from .codec import decode
from .delivering import Delivering
from .errors import close_fields
from .frames import BODY, HEADER, METHOD, Amqp091Endpoint
from .publishing import ACK, PUBLISH, Publishing

_ACK_BYTES: Final = 13
_NO_METHOD: Final = 0


class Channel:
    def __init__(
        self,
        endpoint: Amqp091Endpoint,
        number: int,
        client: Client,
        max_bytes: int,
        targets: dict[str, Target],
    ) -> None:
        self.endpoint: Final = endpoint
        self.number = number
        self.client: Final = client
        self.publishing: Final = Publishing(endpoint, number, client, max_bytes, targets)
        self.used_delivering: Delivering | None = None
        """This is made on first use, since channels that are leaked mostly have only published."""
        self.notifies_cancel = False
        self.closing = False
        """Whether channel.close was sent or received. Other methods are then discarded."""
        self.method_id = 0
        self.last_queue = ""
        self.pending_replies = 0

    @property
    def delivering(self) -> Delivering:
        delivering = self.used_delivering
        if delivering is None:
            delivering = Delivering(self.endpoint, self.number, self.client, self._time_out)
            self.used_delivering = delivering
            if self.closing:
                delivering.close()
            elif self.notifies_cancel:
                delivering.notify_cancel = self.notify_cancel
        return delivering

    def describe(self) -> dict[str, Any]:
        delivering = self.used_delivering
        return {
            "number": self.number,
            "consumers": 0 if delivering is None else len(delivering.consumers),
            "unacknowledged": 0 if delivering is None else delivering.unsettled.count,
            "prefetch": 0 if delivering is None else delivering.consumer_prefetch,
            "transacted": self.publishing.transaction is not None,
            "confirming": self.publishing.confirming,
        }

    def on_frame(self, kind: int, data: bytes, start: int, end: int) -> tuple[str, Any] | None:
        """Handle a publish, its content or an ack. Return any other method's name and fields."""
        publishing = self.publishing
        if self.closing:
            return _decode_method(data, start, end) if kind == METHOD else None
        if kind != publishing.content.expected:
            publishing.content.check_kind(kind)
        if kind == BODY:
            publishing.on_body(data, start, end)
        elif kind == HEADER:
            publishing.on_header(data, start, end)
        else:
            self.method_id = int(read_u32_be(data, start)) if end - start >= 4 else 0
            if self.method_id == PUBLISH:
                publishing.on_publish(data, start, end)
            elif self.method_id == ACK and end - start == _ACK_BYTES:
                self.delivering.ack(read_u64_be(data, start + 4), data[end - 1] & 1 != 0)
            else:
                return _decode_method(data, start, end)
        return None

    def send(self, name: str, fields: dict[str, Any]) -> None:
        if not self.closing:
            self.endpoint.send(self.number, name, fields)

    def in_order(self, action: Callable[[], None], wait_for_disk: bool) -> None:
        """Run the action after the pending replies and, if asked, once changes are on disk."""
        if wait_for_disk or self.pending_replies:
            self.pending_replies += 1
            self.client.when_safe(functools.partial(self._run_pending_reply, action))
        else:
            action()

    def get(self, queue: str, no_ack: bool) -> None:
        if self.pending_replies:
            self._after_replies(functools.partial(self._get, queue, no_ack))
        else:
            self._get(queue, no_ack)

    def notify_cancel(self, tag: str) -> None:
        """Send basic.cancel later: a client that deleted the queue expects delete-ok first."""
        notify = functools.partial(self._send_cancel, tag)
        self.endpoint.wire.call_later(0, functools.partial(self.in_order, notify, False))

    def fail(self, error: ParleyError) -> None:
        """Close the channel after its pending replies, or a commit would seem to have failed."""
        if self.pending_replies:
            self._after_replies(functools.partial(self._close, error, self.method_id))
        else:
            self._close(error, self.method_id)

    def stop(self) -> None:
        if not self.closing:
            self.closing = True
            self.publishing.close()
            if self.used_delivering is not None:
                self.used_delivering.close()

    def _after_replies(self, action: Callable[[], None]) -> None:
        """Run the action after the pending replies, and read no further frame until then."""
        self.endpoint.wire.pause()
        self.in_order(action, False)
        self.in_order(self.endpoint.wire.resume, False)

    def _send_cancel(self, tag: str) -> None:
        if tag not in self.delivering.consumers:
            self.send("basic.cancel", {"consumer_tag": tag, "no_wait": True})

    def _time_out(self, error: ParleyError) -> None:
        self._close(error, _NO_METHOD)

    def _close(self, error: ParleyError, method_id: int) -> None:
        if not self.closing:
            self.send("channel.close", close_fields(error, method_id))
            self.endpoint.wire.note(f"channel {self.number} closed: {error}")
            self.stop()
            self.publishing.open = False

    def _get(self, queue: str, no_ack: bool) -> None:
        if self.closing:
            return
        try:
            found = self.delivering.get(queue, no_ack)
        except ParleyError as error:
            self._close(error, self.method_id)
            return
        if found:
            return
        if found is None:
            self.endpoint.wire.pause()
            self.endpoint.wire.call_later(0, functools.partial(self._get_again, queue, no_ack))
        elif self.client.has_hidden_sends():
            # A client must find what it has just published.
            self.endpoint.wire.pause()
            self.client.sync_all()
            self.client.when_safe(functools.partial(self._get_again, queue, no_ack))
        else:
            self.send("basic.get-empty", {})

    def _get_again(self, queue: str, no_ack: bool) -> None:
        self.endpoint.wire.resume()
        self._get(queue, no_ack)

    def _run_pending_reply(self, action: Callable[[], None]) -> None:
        self.pending_replies -= 1
        action()


def _decode_method(data: bytes, start: int, end: int) -> tuple[str, Any]:
    method, fields = decode(data, start, end)
    return method.name, fields
