# parleymq: compiled
"""Makes the copy of a message that leaves this router."""

from __future__ import annotations

from parleymq.stacks.kit.messaging import replies
from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.formats import format_of
from parleymq.stacks.model.message import Message, pack_name

from .stamps import Stamp


class Departure:
    def __init__(self, router: str) -> None:
        self._router = router
        self._stamp = Stamp(b"")

    def copy_of(self, message: Message) -> Message:
        """Its reply address means the same queue everywhere. Raises if it cannot."""
        copy = message.copy()
        if not copy.properties:
            return copy
        if copy.extra != self._stamp.extra:
            self._stamp = Stamp(copy.extra)
        if not self._stamp.hops:
            format = format_of(copy)
            reply_to = format.reply_to(copy)
            if reply_to and not replies.home_of(reply_to):
                self._anchor(copy, reply_to)
        return copy

    def _anchor(self, message: Message, reply_to: str) -> None:
        destination = replies.read(reply_to)
        if not destination.topic and not destination.router:
            literal = replies.spell(Destination(destination.name, router=self._router))
            pack_name(literal)
            format_of(message).set_reply_to(message, literal)
