# parleymq: compiled
"""Makes the copy of a message that leaves this router."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model import replies
from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.formats.amqp10.reply_addresses import address_of_queue
from parleymq.stacks.model.formats.amqp10.sections import (
    MESSAGE_ANNOTATIONS,
    PROPERTIES,
    REPLY_TO,
    read_section,
)
from parleymq.stacks.model.formats.conversion import format_of
from parleymq.stacks.model.message import AMQP10, Message, pack_name

from .stamps import Stamp

_JMS_TOPIC: Final = 1


class OutgoingCopier:
    def __init__(self, router: str, floor: int) -> None:
        """Messages with ids below `floor` are from an earlier run whose last writes may be lost."""
        self._router = router
        self._floor = floor
        self._stamp = Stamp(b"")

    def copy_of(self, message: Message) -> Message:
        """Return a copy whose reply address means the same queue on every router.

        This raises a ParleyError if the address cannot be written that way.
        """
        copy = message.copy()
        if copy.may_repeat or copy.id < self._floor:
            copy.extra = self._stamp_of(copy).as_repeat()
        if not copy.properties:
            return copy
        if not self._stamp_of(message).hops:
            format = format_of(copy)
            reply_to = format.reply_to(copy)
            if reply_to and not replies.home_of(reply_to):
                self._qualify_reply_to(copy, reply_to)
        return copy

    def _stamp_of(self, message: Message) -> Stamp:
        if message.extra != self._stamp.extra:
            self._stamp = Stamp(message.extra)
        return self._stamp

    def _qualify_reply_to(self, message: Message, reply_to: str) -> None:
        if address_of_queue(reply_to) == reply_to:
            # It names an exchange or a topic, in AMQP 1.0's words.
            return
        destination = replies.read(reply_to)
        if message.format == AMQP10:
            destination = _as_amqp10_means_it(message, destination)
        if not destination.topic:
            router = destination.router or self._router
            literal = replies.spell(Destination(destination.name, router=router))
            if literal != reply_to:
                pack_name(literal)
                format_of(message).set_reply_to(message, literal)


def _as_amqp10_means_it(message: Message, literal: Destination) -> Destination:
    """Read a reply address as AMQP 1.0 does: a bare one may name a router or a JMS topic."""
    address = read_section(message.properties, PROPERTIES)[REPLY_TO]
    annotations = read_section(message.properties, MESSAGE_ANNOTATIONS) or {}
    if annotations.get("x-opt-jms-reply-to") == _JMS_TOPIC:
        return Destination(literal.name, topic=True)
    if "/" not in address and not literal.router:
        return Destination.parse(address)
    return literal
