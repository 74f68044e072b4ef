# parleymq: compiled
"""The neutral view of a message: what any format can be read into and written from."""

from __future__ import annotations

from typing import Any, Final

from mypy_extensions import mypyc_attr

from parleymq.stacks.model.message import Message

# The kinds of body.
DATA: Final = 0
TEXT: Final = 1
VALUE: Final = 2

# The sections that a body is in.
USUAL: Final = 0
"""Data for bytes, and a value for the rest."""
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
        """Whether any message with these properties has such a body, in its body's own bytes."""
        self.properties: dict[Any, Any] | None = None
        """The application's own: headers, in AMQP 0-9-1."""
        self.message_id: Any = None
        self.correlation_id: Any = None
        self.reply_to: str | None = None
        """A queue's literal name."""
        self.type: str | None = None
        """The subject, in AMQP 1.0."""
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
        """Of application properties that bypass the view: each a type code and a short string."""
        self.section = USUAL
        self.section_sizes: list[int] | None = None
        """The bytes or items in each data or sequence section, unless there is just one."""


@mypyc_attr(allow_interpreted_subclasses=True)
class Format:
    """How one protocol lays out a message's properties and body."""

    def describe(self, message: Message) -> View:
        """The properties alone, as plain values, which is cheap whatever the size of the body."""
        raise NotImplementedError

    def read(self, message: Message) -> View:
        """The properties and the body, with their exact types (see `amqp10_values`)."""
        raise NotImplementedError

    def write(self, view: View, message: Message) -> None:
        """Replace the message's format, properties and body. Its envelope is read and kept."""
        raise NotImplementedError

    def annotate(self, message: Message, added: dict[str, Any]) -> None:
        """Add the router's own properties, such as `x-death`, and touch nothing else."""
        raise NotImplementedError

    def reply_to(self, message: Message) -> str | None:
        """What `describe` gives, but cheap for a message that has none."""
        raise NotImplementedError

    def set_reply_to(self, message: Message, name: str) -> None:
        """Name another queue for replies, and touch nothing else."""
        raise NotImplementedError

    def clear_user_id(self, message: Message) -> None:
        """For a claim that this router has not checked."""
        raise NotImplementedError

    def shrink(self, message: Message, max_bytes: int) -> None:
        """Make the properties fit, in a format that cannot split them between frames."""

    def clear_expiry(self, message: Message) -> None:
        """Make the message live for ever."""
        message.expires_at_ms = 0
