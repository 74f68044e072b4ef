# parleymq: compiled
"""A channel at the router's end: sends each frame to its handler, and keeps replies in order."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Final

from librt.strings import read_u32_be, read_u64_be

from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.ports.broker import Client

from .codec import decode
from .delivering import Delivering
from .errors import close_fields
from .frames import BODY, HEADER, METHOD, FrameEnd
from .publishing import ACK, PUBLISH, Allowance, Publishing

_ACK_BYTES: Final = 13
_NO_METHOD: Final = 0


class Channel:
    def __init__(self, end: FrameEnd, number: int, client: Client, allowance: Allowance) -> None:
        self.end = end
        self.number = number
        self.client = client
        self.publishing = Publishing(end, number, client, allowance)
        self.delivering = Delivering(end, number, client, self._time_out)
        self.closing = False
        """channel.close was sent or received, so nothing else counts."""
        self.method_id = 0
        self.last_queue = ""
        self.replies_due = 0

    def on_frame(self, kind: int, data: bytes, start: int, end: int) -> tuple[str, Any] | None:
        """Returns the name and fields of a method that is not one of every message's."""
        publishing = self.publishing
        if self.closing:
            return _named(data, start, end) if kind == METHOD else None
        if kind != publishing.content.expected:
            publishing.content.check_kind(kind)
        if kind == BODY:
            publishing.on_body(data, start, end)
        elif kind == HEADER:
            publishing.on_header(data, start, end)
        else:
            self.method_id = read_u32_be(data, start) if end - start >= 4 else 0
            if self.method_id == PUBLISH:
                publishing.on_publish(data, start, end)
            elif self.method_id == ACK and end - start == _ACK_BYTES:
                self.delivering.ack(read_u64_be(data, start + 4), data[end - 1] & 1 != 0)
            else:
                return _named(data, start, end)
        return None

    def send(self, name: str, fields: dict[str, Any]) -> None:
        if not self.closing:
            self.end.send(self.number, name, fields)

    def in_order(self, action: Callable[[], None], wait_for_disk: bool) -> None:
        """Act after the replies that are due and, if asked, once this client's changes are safe."""
        if wait_for_disk or self.replies_due:
            self.replies_due += 1
            self.client.when_safe(functools.partial(self._act, action))
        else:
            action()

    def get(self, queue: str, no_ack: bool) -> None:
        if self.replies_due:
            self._after_replies(functools.partial(self._get, queue, no_ack))
        else:
            self._get(queue, no_ack)

    def tell_of_cancel(self, tag: str) -> None:
        """Clients that delete their own queue expect queue.delete-ok before this."""
        tell = functools.partial(self._send_cancel, tag)
        self.end.wire.call_later(0, functools.partial(self.in_order, tell, False))

    def fail(self, error: ParleyError) -> None:
        """What succeeded before is answered first, or a client would take a commit for lost."""
        if self.replies_due:
            self._after_replies(functools.partial(self._close, error, self.method_id))
        else:
            self._close(error, self.method_id)

    def shut(self) -> None:
        if not self.closing:
            self.closing = True
            self.publishing.close()
            self.delivering.close()

    def _after_replies(self, action: Callable[[], None]) -> None:
        """No later frame is read until the action has had its turn."""
        self.end.wire.pause()
        self.in_order(action, False)
        self.in_order(self.end.wire.resume, False)

    def _send_cancel(self, tag: str) -> None:
        if tag not in self.delivering.consumers:
            self.send("basic.cancel", {"consumer_tag": tag, "no_wait": True})

    def _time_out(self, error: ParleyError) -> None:
        self._close(error, _NO_METHOD)

    def _close(self, error: ParleyError, method_id: int) -> None:
        if not self.closing:
            self.send("channel.close", close_fields(error, method_id))
            self.end.wire.note(f"channel {self.number} closed: {error}")
            self.shut()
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
            self.end.wire.pause()
            self.end.wire.call_later(0, functools.partial(self._get_again, queue, no_ack))
        elif self.client.has_hidden_sends():
            # A client must find what it has just published.
            self.end.wire.pause()
            self.client.sync_all()
            self.client.when_safe(functools.partial(self._get_again, queue, no_ack))
        else:
            self.send("basic.get-empty", {})

    def _get_again(self, queue: str, no_ack: bool) -> None:
        self.end.wire.resume()
        self._get(queue, no_ack)

    def _act(self, action: Callable[[], None]) -> None:
        self.replies_due -= 1
        action()


def _named(data: bytes, start: int, end: int) -> tuple[str, Any]:
    method, fields = decode(data, start, end)
    return method.name, fields
