# parleymq: compiled
"""The neutral view of a message: what any format can be read into and written from."""

from __future__ import annotations

from typing import Any, Final

from mypy_extensions import mypyc_attr

from parleymq.stacks.model.message import Message

DATA: Final = 0
"""The `kind` of a view whose body is bytes."""
TEXT: Final = 1
"""The `kind` of a view whose body is text."""
VALUE: Final = 2
"""The `kind` of a view whose body is a structured value, such as a dict."""

# The sections that a body is in.
USUAL: Final = 0
"""Bytes are in a data section, and any other body is in a value section."""
BINARY_VALUE: Final = 1
SEQUENCES: Final = 2

TEXT_TYPE: Final = "text/plain; charset=utf-8"
IMPLIED_TYPES: Final = ("application/octet-stream", TEXT_TYPE, "application/json")
"""The content type that AMQP 0-9-1 is given for each kind of body."""

MAX_DEPTH: Final = 64
"""How deep lists and maps may nest, in properties and in bodies."""


class View:
    """A message's properties as values. None means that a property is absent."""

    def __init__(self) -> None:
        self.kind = DATA
        self.body: Any = b""
        """bytes, str or a structured value, as `kind` says."""
        self.bare = False
        """Whether the body passes between formats unchanged, so that only properties convert."""
        self.properties: dict[Any, Any] | None = None
        """The application's own properties, which AMQP 0-9-1 calls headers."""
        self.message_id: Any = None
        self.correlation_id: Any = None
        self.reply_to: str | None = None
        """A queue's literal name."""
        self.type: str | None = None
        """The message's type, which AMQP 1.0 calls its subject."""
        self.content_type: str | None = None
        self.content_encoding: str | None = None
        self.user_id: str | None = None
        self.app_id: str | None = None
        self.timestamp_ms: int | None = None

        # The rest is what only AMQP 1.0 has. `describe` leaves it out.
        self.exact = False
        """Whether it began in AMQP 1.0: a plain int is then a long, and annotations are apart."""
        self.annotations: dict[Any, Any] | None = None
        self.footer: dict[Any, Any] | None = None
        self.fields: dict[int, Any] | None = None
        """Fields of the properties section that the attributes above do not give, by position."""
        self.number_types = b""
        """The types of the numbers in application properties that bypass the view.

        Each is a type code, and the property's name as a short string.
        """
        self.section = USUAL
        self.section_sizes: list[int] | None = None
        """The bytes or items in each data or sequence section, unless there is just one."""


@mypyc_attr(allow_interpreted_subclasses=True)
class Format:
    """How one protocol lays out a message's properties and body."""

    def describe(self, message: Message) -> View:
        """Read only the properties, as plain values. This is cheap whatever the body's size."""
        raise NotImplementedError

    def read(self, message: Message) -> View:
        """Read the properties and the body, with their exact types (see `amqp10.values`)."""
        raise NotImplementedError

    def write(self, view: View, message: Message) -> None:
        """Replace the message's format, properties and body. Its envelope is read and kept."""
        raise NotImplementedError

    def annotate(self, message: Message, added: dict[str, Any]) -> None:
        """Add the router's own properties, such as `x-death`, and touch nothing else."""
        raise NotImplementedError

    def reply_to(self, message: Message) -> str | None:
        """Return the queue for replies. This is cheaper than `describe` if there is none."""
        raise NotImplementedError

    def set_reply_to(self, message: Message, name: str) -> None:
        """Name another queue for replies, and touch nothing else."""
        raise NotImplementedError

    def clear_user_id(self, message: Message) -> None:
        """Remove a user id that this router has not verified."""
        raise NotImplementedError

    def shrink(self, message: Message, max_bytes: int) -> None:
        """Make the properties fit, in a format that cannot split them between frames."""

    def clear_expiry(self, message: Message) -> None:
        """Remove the message's expiry."""
        message.expires_at_ms = 0
