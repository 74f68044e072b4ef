# parleymq: compiled
"""One consumer at the client's end: its prefetched messages, credit and acknowledgements."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from parleymq.stacks.kit.codec import Decoded
from parleymq.stacks.model.errors import ConnectionLost, ParleyError, error_from
from parleymq.stacks.model.message import Message

from .writer import Writer

_MAX_WINDOW: Final = 8192
_WINDOW_BYTES: Final = 8 * 1024 * 1024
_GROW_BELOW_MS: Final = 20
_SHRINK_ABOVE_MS: Final = 200


class SmqpReceiver:
    """One consumer's prefetch buffer. Without a given prefetch, it follows the application's pace.

    So a slow worker holds only one message back from its competitors, and a fast one is never
    starved.

    Tags start again on each connection, so a message's id is its tag plus the highest id of
    earlier connections. Settling a message of an earlier connection does nothing, since the router
    has already requeued it.
    """

    def __init__(
        self, writer: Writer, number: int, prefetch: int, acknowledged: bool, browsing: bool
    ) -> None:
        self.number = number
        self.acknowledged = acknowledged and not browsing
        self.browsing = browsing
        self.error: ParleyError | None = None
        self.browsed = False
        self.granted = False
        """Whether credit was written, which should be sent without waiting for more output."""
        self.on_ready: Callable[[], None] | None = None
        self._writer = writer
        self._adaptive = not prefetch
        self._window = prefetch or 1
        self._messages: list[Message | None] = []
        self._next = 0
        self._base = 0
        self._highest = 0
        self._seen = 0
        self._settled_to = 0
        self._pauses = 0
        self._outstanding = 0
        self._taken = 0
        self._taken_bytes = 0
        self._granted_at_ms = 0
        self._ack_first = 0
        self._ack_last = 0

    def start(self, writer: Writer) -> None:
        """Grant the first credit. The router has none for this consumer, or has dropped it all."""
        self._writer = writer
        self._outstanding = len(self._messages) - self._next
        self._grant(_WINDOW_BYTES)

    def interrupt(self) -> None:
        self._base = self._settled_to = self._highest
        self._ack_first = self._pauses = 0
        if self.acknowledged:
            self._drop_prefetched()
        elif self.browsing and not self.browsed and self.error is None:
            self.error = ConnectionLost("the connection broke while browsing; browse again")

    def pause(self) -> None:
        """Ignore deliveries while the router is asked to requeue all that is unsettled."""
        self._pauses += 1
        self._settled_to = self._seen
        self._drop_prefetched()

    def unpause(self) -> None:
        self._pauses -= 1
        if not self._pauses:
            self.start(self._writer)

    def seen_tag(self) -> int:
        """Return the tag of the last message that the application took."""
        return max(0, self._seen - self._base)

    def took_more(self) -> bool:
        """Return whether a message was taken since the last `pause`, `ack_taken` or reconnect."""
        return self._seen > self._settled_to

    def buffered(self) -> bool:
        return self._next < len(self._messages)

    def ready(self) -> bool:
        return self.buffered() or self.browsed or self.error is not None

    def peek(self) -> Message | None:
        return self._messages[self._next] if self.buffered() else None

    def take(self) -> Message | None:
        message = self.peek()
        if message is None:
            return None
        # The reference is dropped so that the next large body can reuse the memory.
        self._messages[self._next] = None
        self._next += 1
        self._seen = message.id
        self._taken += 1
        self._taken_bytes += len(message.body) + len(message.properties)
        self._outstanding -= 1
        if 2 * self._outstanding <= self._window or 2 * self._taken_bytes >= _WINDOW_BYTES:
            self._replenish()
        return message

    def ack(self, id: int) -> None:
        tag = id - self._base
        if tag <= 0:
            return
        if not self._ack_first:
            self._writer.before_flush(self._send_acks)
        elif tag == self._ack_last + 1:
            self._ack_last = tag
            return
        else:
            self._send_acks()
        self._ack_first = self._ack_last = tag

    def ack_taken(self) -> None:
        if self.took_more():
            self._settled_to = self._seen
            self._writer.send("ack", {"consumer": self.number, "first": 1, "last": self.seen_tag()})

    def release(self, id: int) -> None:
        tag = id - self._base
        if tag > 0:
            self._writer.send("release", {"consumer": self.number, "first": tag, "last": tag})

    def reject(self, id: int, reason: str) -> None:
        tag = id - self._base
        if tag > 0:
            self._writer.send("reject", {"consumer": self.number, "tag": tag, "reason": reason})

    def handle(self, frame: Decoded) -> None:
        if frame.name == "deliver":
            id: int = self._base + frame.fields["tag"]
            for message in frame.messages:
                message.id = id
                id += 1
            self._highest = id - 1
            if not self._pauses:
                self._messages.extend(frame.messages)
        elif frame.name == "browsed":
            self.browsed = True
        else:
            self.error = error_from(frame.fields["code"], frame.fields["reason"])
        if self.on_ready is not None:
            self.on_ready()

    def fail(self, error: ParleyError) -> None:
        self.error = error
        if self.on_ready is not None:
            self.on_ready()

    def _send_acks(self) -> None:
        if self._ack_first:
            fields = {"consumer": self.number, "first": self._ack_first, "last": self._ack_last}
            self._ack_first = 0
            self._writer.end.send("ack", fields)

    def _drop_prefetched(self) -> None:
        self._messages = []
        self._next = 0

    def _replenish(self) -> None:
        if self._adaptive:
            elapsed_ms = self._writer.wire.monotonic_ms() - self._granted_at_ms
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
        self._granted_at_ms = self._writer.wire.monotonic_ms()
        self.granted = True
        self._writer.end.send("credit", {"consumer": self.number, "count": count, "bytes": size})
