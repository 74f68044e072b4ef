# parleymq: compiled
"""Message ids and correlation ids as the AMQP JMS mapping spells them for a JMS client."""

from __future__ import annotations

import uuid
from typing import Final

from parleymq.stacks.model.formats.amqp10.format import identifier

from .context import EvaluationContext
from .expressions import Expression

_PREFIX: Final = "ID:"
_TYPE_PREFIXES: Final = (
    "ID:AMQP_BINARY:",
    "ID:AMQP_NO_PREFIX:",
    "ID:AMQP_STRING:",
    "ID:AMQP_ULONG:",
    "ID:AMQP_UUID:",
)


class JmsId(Expression):
    def __init__(self, is_message_id: bool, prefixes_text: bool = True) -> None:
        self._is_message_id = is_message_id
        self._prefixes_text = prefixes_text

    def for_pattern(self, pattern: str) -> JmsId:
        """A pattern such as `%E%` is about a text id itself, and must not find the prefix."""
        return JmsId(self._is_message_id, pattern.startswith(_PREFIX) or "AMQP" in pattern)

    def value(self, context: EvaluationContext) -> object:
        view = context.original_view()
        id = identifier(view.message_id if self._is_message_id else view.correlation_id)
        if id is None:
            return None
        if isinstance(id, str):
            return self._text(id) if self._prefixes_text else id
        if isinstance(id, bytes):
            return f"ID:AMQP_BINARY:{id.hex().upper()}"
        return f"ID:AMQP_UUID:{id}" if isinstance(id, uuid.UUID) else f"ID:AMQP_ULONG:{int(id)}"

    def _text(self, id: str) -> str:
        if not id.startswith(_PREFIX):
            return f"ID:AMQP_NO_PREFIX:{id}" if self._is_message_id else id
        return f"ID:AMQP_STRING:{id}" if id.startswith(_TYPE_PREFIXES) else id


JMS_IDS: Final = {"JMSMessageID": JmsId(True), "JMSCorrelationID": JmsId(False)}
