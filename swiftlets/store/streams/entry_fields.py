# parleymq: compiled
"""Adds to an entry the fields in which RabbitMQ's stream clients look for a message's origin.

Only they read an entry's properties. Other consumers get those of its envelope.
"""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.formats.amqp091 import basic_properties as basic
from parleymq.stacks.model.formats.amqp10 import sections
from parleymq.stacks.model.formats.amqp10.format import AMQP10_FORMAT, TYPE, set_field
from parleymq.stacks.model.formats.amqp10.origins import OriginAnnotator
from parleymq.stacks.model.formats.conversion import describe
from parleymq.stacks.model.message import AMQP091, Message

_TYPE_OR_APP_ID: Final = basic.FIRST_FLAG >> basic.TYPE | basic.FIRST_FLAG >> basic.APP_ID


class EntryFields:
    def __init__(self) -> None:
        self._origins: Final = OriginAnnotator()
        self._before = b""
        self._after = b""

    def entry_of(self, message: Message) -> Message:
        entry = self._origins.annotate(message)
        if message.format == AMQP091 and message.properties[1] & _TYPE_OR_APP_ID:
            if entry.properties != self._before:
                before = entry.properties
                _add_basic_fields(entry, message)
                self._before, self._after = before, entry.properties
            entry.properties = self._after
        return entry


def _add_basic_fields(entry: Message, message: Message) -> None:
    view = describe(message)
    if view.type is not None:
        AMQP10_FORMAT.annotate(entry, {TYPE: view.type})
    fields = sections.read_section(entry.properties, sections.PROPERTIES)
    if view.app_id is not None and (fields is None or fields[sections.GROUP_ID] is None):
        set_field(entry, sections.PROPERTIES, sections.GROUP_ID, view.app_id)
