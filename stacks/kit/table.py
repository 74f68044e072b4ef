"""How a stack declares its frames. One table gives the codec, both ends and the reference."""

import enum
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

import attrs

from parleymq.negotiation import Stack
from parleymq.stacks.model.errors import Unsupported

if TYPE_CHECKING:
    from parleymq.stacks.model.ports.description import Describer


class FieldType(enum.Enum):
    """A field's type. A value that the kit does not supply is sent as the type's empty one."""

    BOOL = "bool"
    UINT = "uint"
    INT = "int"
    TEXT = "text"
    BYTES = "bytes"
    LIST = "list"
    MAP = "map"
    ANY = "any"
    MESSAGE = "message"
    MESSAGES = "messages"


class Layout(enum.Enum):
    """Says how the fields of a frame are packed."""

    NAMED = "named-key maps"
    POSITIONAL = "positional arrays"


class PayloadEncoding(enum.Enum):
    """Says where in a frame its messages are."""

    INLINE = "inside the frame's msgpack"
    OPAQUE = "length-prefixed bytes after the frame's msgpack"


class Direction(enum.Enum):
    UP = "caller to answerer"
    DOWN = "answerer to caller"
    BOTH = "either way"


BOOL = FieldType.BOOL
"""The type of a field that holds true or false."""
UINT = FieldType.UINT
"""The type of a field that holds a whole number that is not negative."""
INT = FieldType.INT
"""The type of a field that holds a whole number."""
TEXT = FieldType.TEXT
"""The type of a field that holds text."""
BYTES = FieldType.BYTES
"""The type of a field that holds bytes."""
LIST = FieldType.LIST
"""The type of a field that holds a list of any values."""
MAP = FieldType.MAP
"""The type of a field that holds a map of any values."""
ANY = FieldType.ANY
"""The type of a field that holds any value."""
MESSAGE = FieldType.MESSAGE
"""The type of a field that holds one message."""
MESSAGES = FieldType.MESSAGES
"""The type of a field that holds a batch of messages."""
FRAME_KEY = "frame"
"""This key holds the frame's name in the named layout."""


@attrs.frozen
class Frame:
    code: int
    name: str
    direction: Direction
    fields: Mapping[str, FieldType]


def up(code: int, name: str, /, **fields: FieldType) -> Frame:
    """Declare a frame that is sent by the side that opened the connection."""
    return Frame(code, name, Direction.UP, fields)


def down(code: int, name: str, /, **fields: FieldType) -> Frame:
    """Declare a frame that is sent by the side that accepted the connection."""
    return Frame(code, name, Direction.DOWN, fields)


def both(code: int, name: str, /, **fields: FieldType) -> Frame:
    """Declare a frame that either side may send."""
    return Frame(code, name, Direction.BOTH, fields)


@attrs.frozen(kw_only=True, eq=False)
class Table:
    """Declares all the frames of one version of a protocol, and how they are encoded."""

    layout: Layout
    frames: tuple[Frame, ...]
    payload_encoding: PayloadEncoding = PayloadEncoding.INLINE
    message: Mapping[str, FieldType] = attrs.field(factory=dict)
    """A message's fields. Those that the kit does not know travel in `Message.extra`."""

    # Version 1 of the plugin API calls the payload encoding `carriage`. Plugins may pass and read
    # that name for as long as API_VERSION stays the same; nothing else uses it.
    _carriage: PayloadEncoding | None = attrs.field(default=None, repr=False)

    def __attrs_post_init__(self) -> None:
        if self._carriage is not None:
            object.__setattr__(self, "payload_encoding", self._carriage)
            # Otherwise `attrs.evolve` would pass it on, and override a new `payload_encoding`.
            object.__setattr__(self, "_carriage", None)

    @property
    def carriage(self) -> PayloadEncoding:
        """The name that 0.1.0 gave `payload_encoding`."""
        return self.payload_encoding

    def entries(self) -> Iterator[tuple[str, str]]:
        """Every frame and field, as `("send", "caller to answerer")` and `("send.id", "uint")`."""
        for frame in self.frames:
            yield frame.name, frame.direction.value
            for name, kind in frame.fields.items():
                yield f"{frame.name}.{name}", kind.value
        for name, kind in self.message.items():
            yield f"message.{name}", kind.value

    def problems(self) -> list[str]:
        """Return what must be changed before this table can be used."""
        found = []
        for what in ("code", "name"):
            counts = Counter(getattr(frame, what) for frame in self.frames)
            found += [f"give only one frame the {what} {v!r}" for v, n in counts.items() if n > 1]
        groups = {frame.name: frame.fields for frame in self.frames} | {"message": self.message}
        for owner, fields in groups.items():
            for name, kind in fields.items():
                if not isinstance(kind, FieldType):
                    found.append(f"give {owner}.{name} a type from the kit, such as TEXT")
            if FRAME_KEY in fields:
                found.append(f"rename {owner}.{FRAME_KEY}, since that key is reserved")
            if sum(kind in (MESSAGE, MESSAGES) for kind in fields.values()) > 1:
                found.append(f"give {owner} only one field of messages")
        if self.message and {self.message.get(n) for n in ("properties", "body")} != {BYTES}:
            found.append("give the message the fields properties=BYTES and body=BYTES")
        return found


@attrs.frozen
class Feature:
    """Behaviour that the kit switches on for the stacks that declare it."""

    name: str
    summary: str
    needs: tuple[str, ...] = ()
    """The frames and fields that it uses, as `send` or `send.sequence`."""


def feature(name: str, summary: str, needs: str = "") -> Feature:
    """Declare a feature. The frames and fields in `needs` are separated by white space."""
    return Feature(name, summary, tuple(needs.split()))


@attrs.frozen(kw_only=True, eq=False)
class TableStack(Stack):
    """A native stack, whose frames are declared by a table."""

    table: Table
    features: frozenset[Feature] = frozenset()

    def required(self) -> frozenset[Feature]:
        """Return the features that every stack of the family needs. Its subclass overrides this."""
        return frozenset()

    def require(self, feature: Feature, installed: Iterable["TableStack"]) -> None:
        """Raise Unsupported, naming the first version that has a feature, if this one lacks it."""
        if feature not in self.features:
            having = [other.name for other in installed if feature in other.features]
            where = f"came with {having[0]}" if having else "is in no installed stack"
            raise Unsupported(f"{self.name} lacks the feature {feature.name!r}, which {where}")

    def describer(self) -> "Describer":
        """Make the object that decodes one connection of this stack for a trace."""
        # Only tracing needs it, so clients do not load it.
        from .describe import TableDescriber

        return TableDescriber(self)

    def shape(self) -> list[str]:
        table = self.table
        words = [
            table.layout.name,
            table.payload_encoding.name,
            *(str(f.code) for f in table.frames),
        ]
        words += [name for name, _ in table.entries()]
        words += [kind.name for frame in table.frames for kind in frame.fields.values()]
        return words + [kind.name for kind in table.message.values()]

    def problems(self) -> list[str]:
        if found := super().problems() + self.table.problems():
            return found
        declared = dict(self.table.entries())
        for feature in sorted(self.features | self.required(), key=lambda f: f.name):
            if missing := [need for need in feature.needs if need not in declared]:
                found.append(f"add {', '.join(missing)} to the table, for {feature.name!r}")
        return found
