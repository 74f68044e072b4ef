# parleymq: compiled
"""What a selector reads of a message: its headers, and its properties, which are decoded once."""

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

_MAX_CACHE_BYTES: Final = 512 * 1024
_ENTRY_BYTES: Final = 96


class EvaluationContext:
    """Holds the message that is being tested. All of a router's selectors share one."""

    def __init__(self) -> None:
        self.message = Message(NATIVE, b"", b"", NOWHERE)
        self.view = View()
        self.generation = 0
        """This number changes whenever `view` does."""
        self.steps_left = 0
        """How much more searching LIKE may do in this message."""
        self._format = NATIVE
        self._properties = b""
        self._decoded = _Decoded(self.message)
        self._cache: dict[bytes, _Decoded] = {}
        self._cache_bytes = 0

    def describe(self, message: Message) -> None:
        """Make `view` show this message's properties, from the cache if possible."""
        properties = message.properties
        if message.format == self._format and (
            properties is self._properties or properties == self._properties
        ):
            return
        cached = self._cache.get(properties)
        if cached is None or cached.format != message.format:
            if self._cache_bytes > _MAX_CACHE_BYTES:
                self._cache, self._cache_bytes = {}, 0
            cached = self._cache[properties] = _Decoded(message)
            self._cache_bytes += len(properties) + _ENTRY_BYTES
        self._format, self._properties, self.view = message.format, properties, cached.view
        self._decoded = cached
        self.generation += 1

    def original_view(self) -> View:
        """Return a view whose ids have the types that their sender gave them.

        A relayed message carries those types in its reserved header.
        """
        decoded, properties = self._decoded, self.view.properties
        if properties is None or RESERVED_HEADER not in properties:
            return self.view
        original = decoded.original
        if original is None:
            restored = format_of(self.message).read(self.message)
            original = decoded.original = View()
            original.message_id = restored.message_id
            original.correlation_id = restored.correlation_id
        return original

    def amqp10_field(self, position: int) -> object:
        """Return a field of the AMQP 1.0 properties section that the view leaves out.

        A message of another format gives None.
        """
        decoded = self._decoded
        if decoded.has_unread_fields:
            decoded.has_unread_fields = False
            code = sections.PROPERTIES
            decoded.fields = sections.read_section(self._properties, code)
        return None if decoded.fields is None else decoded.fields[position]


class _Decoded:
    """The cache's entry for one encoding of properties."""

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
