# parleymq: compiled
"""The sending end of a stream: the messages of one backlog that are assigned to one neighbour.

Ids rise within an epoch, and the neighbour saves the last id that it took. So after a broken link
or a crash, everything unconfirmed is simply sent again. A stream outlives the links that it uses.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from parleymq.stacks.kit.framed import FramedEndpoint
from parleymq.stacks.kit.message_codec import Batch
from parleymq.stacks.model.message import Message

from .features import BATCHES, WINDOWS

WINDOW_MESSAGES: Final = 16384
WINDOW_BYTES: Final = 8 * 1024 * 1024
_WAITING_WITHOUT_WINDOW: Final = 256
_REFILL_WITHOUT_WINDOW: Final = 32
"""Assigning messages costs a sync, so many are assigned at once, while the last ones travel."""


class OutgoingStream:
    def __init__(
        self,
        opening: dict[str, Any],
        settled: Callable[[list[Message]], None],
        adjust: Callable[[Message], None],
    ) -> None:
        """`opening` has the fields of `open`. `settled` gets the originals that are done with.

        `adjust` moves a message's times by the steps that the wall clock has made since it came.
        """
        self.safe_id = 0
        """Messages up to this id may be sent: they and their assignment are on disk."""
        self.sent_id = 0
        """The neighbour may have the messages up to this id, and has no later one."""
        self.held = ""
        """Why the neighbour takes nothing for now."""
        self.stream = 0
        self.link: FramedEndpoint | None = None
        self._opening = opening
        self._settled = settled
        self._adjust = adjust
        self._originals: list[Message] = []
        self._copies: list[Message] = []
        self._bytes = 0
        self._next = 0
        self._batch: Batch | None = None
        self._batches = False
        self._most_in_flight = 0
        self._most_assigned = 0
        self._refill_at = WINDOW_MESSAGES
        self._full = False

    def count(self) -> int:
        return len(self._copies)

    def first_id(self) -> int:
        return self._copies[0].id

    def in_doubt(self) -> list[Message]:
        """Return the copies that the neighbour may have received."""
        return self._copies[: self._count_to(self.sent_id)]

    def has_room(self) -> bool:
        return not self._full and len(self._copies) < self._most_assigned

    def add(self, original: Message, copy: Message) -> None:
        """Add a message. The copy is sent, and keeps the body, which the queue may page out."""
        self._originals.append(original)
        self._copies.append(copy)
        self._bytes += len(copy.body) + len(copy.properties)
        self._full = self._bytes >= WINDOW_BYTES or len(self._copies) == self._most_assigned

    def attach(self, link: FramedEndpoint, stream: int) -> None:
        self.link, self.stream = link, stream
        self._batch = link.codec.batch("transfer")
        self._batches = BATCHES in link.stack.features
        windows = WINDOWS in link.stack.features
        self._most_in_flight = WINDOW_MESSAGES if windows else 1
        self._most_assigned = WINDOW_MESSAGES if windows else _WAITING_WITHOUT_WINDOW
        self._refill_at = WINDOW_MESSAGES if windows else _REFILL_WITHOUT_WINDOW
        self.resume()

    def detach(self) -> None:
        """Leave the link. A non-persistent message that may have arrived is not sent again."""
        self.link, self.held = None, ""
        self._most_assigned = self._next = 0
        originals, copies = self._take(0, len(self._copies))
        gone = []
        for index, copy in enumerate(copies):
            if copy.durable or copy.id > self.sent_id:
                self.add(originals[index], copy)
            else:
                gone.append(originals[index])
        self._settled(gone)

    def confirm(self, id: int) -> None:
        count = self._count_to(min(id, self.sent_id))
        self._next = max(0, self._next - count)
        originals = self._take(0, count)[0]
        self.pump()
        self._settled(originals)

    def hold(self, id: int, reason: str) -> None:
        """The neighbour did not take this message, and discards what follows until `open`."""
        self.held = reason
        self.sent_id = min(self.sent_id, id - 1)
        self._next = self._count_to(self.sent_id)

    def resume(self) -> None:
        self.held = ""
        if self.link is not None:
            self.link.send("open", self._opening | {"stream": self.stream})
        self.confirm(0)

    def recall(self) -> tuple[list[Message], list[Message]]:
        """Remove the messages that the neighbour cannot have, and return originals and copies."""
        self.safe_id = min(self.safe_id, self.sent_id)
        return self._take(self._count_to(self.sent_id), len(self._copies))

    def take_expired(self, now_ms: int) -> list[Message]:
        """Remove and return the originals that expired while they waited.

        If they were sent, the wire's least time to live would give each another millisecond.
        """
        if not any(self._has_expired(copy, now_ms) for copy in self._copies[self._next :]):
            return []
        originals, copies = self._take(self._next, len(self._copies))
        expired = []
        for index, copy in enumerate(copies):
            if self._has_expired(copy, now_ms):
                expired.append(originals[index])
            else:
                self.add(originals[index], copy)
        return expired

    def abandon(self) -> tuple[list[Message], list[Message]]:
        """Remove every message, and return the originals and the copies."""
        self._next = 0
        return self._take(0, len(self._copies))

    def pump(self) -> None:
        link, batch = self.link, self._batch
        if link is None or batch is None or self.held:
            return
        now_ms = link.wire.now_ms()
        end = min(len(self._copies), self._most_in_flight)
        ids: list[int] = []
        while self._next < end and not link.wire.congested:
            message = self._copies[self._next]
            if message.id > self.safe_id:
                break
            self._next += 1
            if message.expires_at_ms:
                self._adjust(message)
            batch.add(message, now_ms)
            ids.append(message.id)
            if batch.full():
                self._transfer(link, batch, ids)
                ids = []
        if ids:
            self._transfer(link, batch, ids)

    def _transfer(self, link: FramedEndpoint, batch: Batch, ids: list[int]) -> None:
        self.sent_id = max(self.sent_id, ids[-1])
        fields: dict[str, Any] = {"ids": ids} if self._batches else {"id": ids[0]}
        fields["stream"] = self.stream
        link.send("transfer", fields, batch)

    def _has_expired(self, copy: Message, now_ms: int) -> bool:
        if not copy.expires_at_ms:
            return False
        self._adjust(copy)
        return copy.expires_at_ms <= now_ms

    def _count_to(self, id: int) -> int:
        count = 0
        for message in self._copies:
            if message.id > id:
                break
            count += 1
        return count

    def _take(self, start: int, end: int) -> tuple[list[Message], list[Message]]:
        originals, copies = self._originals[start:end], self._copies[start:end]
        del self._originals[start:end]
        del self._copies[start:end]
        for copy in copies:
            self._bytes -= len(copy.body) + len(copy.properties)
        if len(self._copies) <= self._refill_at and self._bytes < WINDOW_BYTES:
            self._full = False
        return originals, copies
