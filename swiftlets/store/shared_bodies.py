# parleymq: compiled
"""Lets a large message that moves, such as a dead letter, refer to the body that it had before.

The message that has the body is held until the last one that shares it has gone.
"""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.message import Message

from .committer import BodySharing, Committer
from .id_set import IdSet
from .layout import CHECKPOINT_FORMAT
from .queue_index import NO_QUEUE, QueueIndex
from .reader import MessageReader
from .recovery import Contents

_KEPT_TICKS: Final = 10


class SharedBodies(BodySharing):
    def __init__(self, committer: Committer, reader: MessageReader, contents: Contents) -> None:
        ids = IdSet()
        for id in sorted(contents.sharers):
            ids.append(id)
        self.held: Final = QueueIndex(committer, NO_QUEUE, ids)
        self._further_sharers = {id: n - 1 for id, n in contents.sharers.items() if n > 1}
        self._committer: Final = committer
        self._reader: Final = reader
        self._catalog: Final = contents.catalog
        self._offers: dict[int, tuple[bytes, int]] = {}
        """Each offered body, by its identity, with the id of the message that has it or 0."""
        self._last_written = b""
        """The last offered body that had to be written. It is held for offers in later turns."""
        self._last_written_id = 0
        self._unused_ticks = 0

    def offer(self, message: Message) -> None:
        """A body that is not stored yet is shared from its first write on."""
        if self._committer.log.active.format < CHECKPOINT_FORMAT:
            return
        body_id = self._reader.body_id_of(message.id) if message.stored else 0
        if not body_id and message.body is self._last_written:
            body_id, self._unused_ticks = self._last_written_id, 0
        if body_id or id(message.body) not in self._offers:
            self._offers[id(message.body)] = (message.body, body_id)
        self._committer.bodies = self
        self._committer.schedule()

    def share(self, message: Message) -> int:
        key = id(message.body)
        if key not in self._offers:
            return 0
        body_id = self._offers[key][1]
        if body_id:
            self._hold(body_id)
        else:
            self._offers[key] = (message.body, message.id)
            self._forget_last_written()
            self._last_written, self._last_written_id = message.body, message.id
            self._hold(message.id)
        return body_id

    def withdraw_offers(self) -> None:
        self._offers = {}

    def release_unshared(self) -> None:
        """Let go of the bodies whose last sharer has left the log. Call this between commits."""
        while self._catalog.idle_sharers:
            extent = self._catalog.idle_sharers.pop()
            if extent.body_id and not extent.references:
                self._release(extent.body_id)
                extent.body_id = 0

    def tick(self) -> None:
        self.release_unshared()
        self._unused_ticks += 1
        if self._unused_ticks >= _KEPT_TICKS and self._committer.log.is_synced():
            self._forget_last_written()

    def _forget_last_written(self) -> None:
        if self._last_written_id:
            self._release(self._last_written_id)
        self._last_written, self._last_written_id, self._unused_ticks = b"", 0, 0

    def _hold(self, body_id: int) -> None:
        if self.held.ids().next_from(body_id) == body_id:
            self._further_sharers[body_id] = self._further_sharers.get(body_id, 0) + 1
        else:
            self.held.adopt(body_id)

    def _release(self, body_id: int) -> None:
        others = self._further_sharers.pop(body_id, 0)
        if others > 1:
            self._further_sharers[body_id] = others - 1
        elif not others:
            self.held.remove(body_id, body_id + 1)
