# parleymq: compiled
"""One consumer at the client's end: its prefetched messages, credit and acknowledgements."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.kit.codec import Decoded
from parleymq.stacks.kit.framed import FramedEndpoint
from parleymq.stacks.model.errors import ParleyError, error_from
from parleymq.stacks.model.message import Message

_MAX_WINDOW: Final = 8192
_WINDOW_BYTES: Final = 8 * 1024 * 1024
_GROW_BELOW_MS: Final = 20
_SHRINK_ABOVE_MS: Final = 200


class Receiver:
    """Unless a prefetch is given, the window follows the application's pace.

    So a slow worker holds one message back from its competitors, and a fast one is never starved.
    """

    def __init__(self, end: FramedEndpoint, number: int, prefetch: int) -> None:
        self.number = number
        self.seen = 0
        """The tag of the last message that the application took."""
        self.error: ParleyError | None = None
        self.browsed = False
        self.granted = False
        """Set when credit was written, which should not wait for more output."""
        self._end = end
        self._adaptive = not prefetch
        self._window = prefetch or 1
        self._messages: list[Message] = []
        self._next = 0
        self._outstanding = 0
        self._taken = 0
        self._taken_bytes = 0
        self._granted_at_ms = 0
        self._ack_first = 0
        self._ack_last = 0

    def start(self) -> None:
        self._grant(_WINDOW_BYTES)

    def buffered(self) -> bool:
        return self._next < len(self._messages)

    def ready(self) -> bool:
        return self.buffered() or self.browsed or self.error is not None

    def take(self) -> Message | None:
        """The next prefetched message. Its tag is then in `seen`."""
        if not self.buffered():
            return None
        message = self._messages[self._next]
        self._next += 1
        self.seen = message.id
        self._taken += 1
        self._taken_bytes += len(message.body) + len(message.properties)
        self._outstanding -= 1
        if 2 * self._outstanding <= self._window or 2 * self._taken_bytes >= _WINDOW_BYTES:
            self._replenish()
        return message

    def ack(self, tag: int) -> bool:
        """Note an acknowledgement. True if `send_acks` is now due at the next flush."""
        if self._ack_first and tag == self._ack_last + 1:
            self._ack_last = tag
            return False
        was_idle = not self._ack_first
        self.send_acks()
        self._ack_first = self._ack_last = tag
        return was_idle

    def send_acks(self) -> None:
        if self._ack_first:
            fields = {"consumer": self.number, "first": self._ack_first, "last": self._ack_last}
            self._ack_first = 0
            self._end.send("ack", fields)

    def handle(self, frame: Decoded) -> None:
        if frame.name == "deliver":
            tag: int = frame.fields["tag"]
            for message in frame.messages:
                message.id = tag
                tag += 1
            self._messages.extend(frame.messages)
        elif frame.name == "browsed":
            self.browsed = True
        else:
            self.error = error_from(frame.fields["code"], frame.fields["reason"])

    def _replenish(self) -> None:
        if self._adaptive:
            elapsed_ms = self._end.wire.now_ms() - self._granted_at_ms
            if elapsed_ms < _GROW_BELOW_MS:
                self._window *= 2
            elif elapsed_ms > _SHRINK_ABOVE_MS:
                self._window = self._taken * _SHRINK_ABOVE_MS // elapsed_ms
            # Older versions have no credit by bytes, so bound the count by the sizes seen.
            fitting = _WINDOW_BYTES * self._taken // (self._taken_bytes + 1)
            self._window = max(1, min(self._window, fitting, _MAX_WINDOW))
        self._messages = self._messages[self._next :]
        self._next = 0
        self._grant(self._taken_bytes)

    def _grant(self, size: int) -> None:
        count = max(0, self._window - self._outstanding)
        self._outstanding += count
        self._taken = self._taken_bytes = 0
        self._granted_at_ms = self._end.wire.now_ms()
        self.granted = True
        self._end.send("credit", {"consumer": self.number, "count": count, "bytes": size})
