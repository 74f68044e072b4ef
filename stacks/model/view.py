# parleymq: compiled
"""The neutral view of a message: what any format can be read into and written from."""

from __future__ import annotations

from typing import Any, Final

from mypy_extensions import mypyc_attr

from .message import Message

# The kinds of body.
DATA: Final = 0
TEXT: Final = 1
VALUE: Final = 2

MAX_DEPTH: Final = 64
"""How deep lists and maps may nest, in properties and in bodies."""


class View:
    """A message's properties as values. None means that a property is absent."""

    def __init__(self) -> None:
        self.kind = DATA
        self.body: Any = b""
        """bytes, str or a structured value, as `kind` says."""
        self.properties: dict[str, Any] | None = None
        """The application's own: headers, in AMQP 0-9-1."""
        self.message_id: Any = None
        self.correlation_id: Any = None
        self.reply_to: str | None = None
        """A queue's literal name."""
        self.type: str | None = None
        self.content_type: str | None = None
        self.content_encoding: str | None = None
        self.user_id: str | None = None
        self.app_id: str | None = None
        self.timestamp_ms: int | None = None


@mypyc_attr(allow_interpreted_subclasses=True)
class Format:
    """How one protocol lays out a message's properties and body."""

    def describe(self, message: Message) -> View:
        """The properties alone, which is cheap whatever the size of the body."""
        raise NotImplementedError

    def read(self, message: Message) -> View:
        """The properties and the body."""
        raise NotImplementedError

    def write(self, view: View, message: Message) -> None:
        """Replace the message's format, properties and body. Its envelope is read and kept."""
        raise NotImplementedError

    def annotate(self, message: Message, added: dict[str, Any]) -> None:
        """Add the router's own properties, such as `x-death`, and touch nothing else."""
        raise NotImplementedError

    def clear_expiry(self, message: Message) -> None:
        """Make the message live for ever."""
        message.expires_at_ms = 0
