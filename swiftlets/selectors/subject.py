# parleymq: compiled
"""The message that is being judged: its headers, and its properties decoded once for everyone."""

from __future__ import annotations

from typing import Any, Final

from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.formats.amqp10 import sections
from parleymq.stacks.model.formats.conversion import describe, format_of
from parleymq.stacks.model.formats.headers import RESERVED_HEADER
from parleymq.stacks.model.formats.view import View
from parleymq.stacks.model.message import AMQP10, NATIVE, NOWHERE, Message
from parleymq.swiftlets.kernel.logs import limited_log

log: Final = limited_log("selectors")

_MAX_KEPT_BYTES: Final = 512 * 1024
_ENTRY_BYTES: Final = 96


class Subject:
    """One is shared by all of a router's selectors."""

    def __init__(self) -> None:
        self.message = Message(NATIVE, b"", b"", NOWHERE)
        self.view = View()
        self.generation = 0
        """Changes whenever `view` does."""
        self.steps_left = 0
        """How much more searching LIKE may do in this message."""
        self._format = NATIVE
        self._properties = b""
        self._described = _Described(self.message)
        self._kept: dict[bytes, _Described] = {}
        self._kept_bytes = 0

    def describe(self, message: Message) -> None:
        properties = message.properties
        if message.format == self._format and (
            properties is self._properties or properties == self._properties
        ):
            return
        kept = self._kept.get(properties)
        if kept is None or kept.format != message.format:
            if self._kept_bytes > _MAX_KEPT_BYTES:
                self._kept, self._kept_bytes = {}, 0
            kept = self._kept[properties] = _Described(message)
            self._kept_bytes += len(properties) + _ENTRY_BYTES
        self._format, self._properties, self.view = message.format, properties, kept.view
        self._described = kept
        self.generation += 1

    def original_view(self) -> View:
        """With the ids in the types that the reserved header gives back to a relayed message."""
        described, properties = self._described, self.view.properties
        if properties is None or RESERVED_HEADER not in properties:
            return self.view
        original = described.original
        if original is None:
            restored = format_of(self.message).read(self.message)
            original = described.original = View()
            original.message_id = restored.message_id
            original.correlation_id = restored.correlation_id
        return original

    def amqp10_field(self, position: int) -> object:
        """One of those that the view leaves out. None in the other formats."""
        described = self._described
        if described.has_unread_fields:
            described.has_unread_fields = False
            code = sections.PROPERTIES
            described.fields = sections.read_section(self._properties, code)
        return None if described.fields is None else described.fields[position]


class _Described:
    def __init__(self, message: Message) -> None:
        self.format = message.format
        self.has_unread_fields = message.format == AMQP10
        self.fields: list[Any] | None = None
        self.original: View | None = None
        try:
            view = describe(message)
        except ParleyError as error:
            log.warning("selectors see no properties in a message: %r", str(error))
            view = View()
            self.has_unread_fields = False
        self.view = view
