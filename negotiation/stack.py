"""What the registry and the hello need to know of any stack."""

import enum
import hashlib
import re
from collections.abc import Callable

import attrs

HEADER_BYTES = 8
MAX_OPENING_BYTES = 256
"""A stack sees at most this many of a connection's first bytes before it must decide."""


class Match(enum.Enum):
    """A stack's answer to whether a connection that began with some bytes is in its protocol."""

    YES = enum.auto()
    NO = enum.auto()
    MORE = enum.auto()
    """The stack cannot tell until more bytes have arrived."""


def match_headers(headers: tuple[bytes, ...], opening: bytes) -> Match:
    """Answer whether a connection's first bytes begin with one of the headers."""
    if opening.startswith(headers):
        return Match.YES
    return Match.MORE if any(header.startswith(opening) for header in headers) else Match.NO


@attrs.frozen(kw_only=True)
class Agreement:
    """How the versions of a foreign protocol are chosen, if its clients offer several."""

    offered: Callable[[bytes], tuple[int, ...] | None]
    """Reads the offered versions from all that a client has sent, or asks for more with None.

    It must set a limit to how many bytes it waits for.
    """
    refusal: Callable[[tuple[int, ...]], bytes]
    """Makes the answer to a client that offers none of these, the served versions."""


@attrs.frozen(kw_only=True, eq=False)
class Stack:
    """One complete version of one protocol family. Subclasses add what runs it."""

    family: str
    version: int
    headers: tuple[bytes, ...] = ()
    """The opening bytes of a foreign protocol. A stack that claims some takes no hello."""
    recognize: Callable[[bytes], Match] | None = None
    """Takes the place of `headers` where no fixed bytes tell a foreign protocol's version.

    It is given all that a connection has sent so far, which is at least one byte.
    """
    agreement: Agreement | None = None
    """Lets the stacks of a family recognize the same bytes. The newest that is offered runs."""
    subprotocols: tuple[str, ...] = ()
    """The names by which WebSocket clients ask for the stack, besides that of its family."""
    split_text: Callable[[bytes], list[bytes]] | None = None
    """Cuts a text protocol's output into WebSocket messages, which are text if they are UTF-8."""
    maker: str = ""
    """Who made the stack, such as a package's name. It is part of the mark, so it never changes."""

    @property
    def name(self) -> str:
        """The family and the version, as in `smqp 750`."""
        return f"{self.family} {self.version}"

    @property
    def is_foreign(self) -> bool:
        """Whether a connection chooses this stack by its first bytes, and not with a hello."""
        return bool(self.headers) or self.recognize is not None

    @property
    def mark(self) -> str:
        """A fingerprint that tells apart unrelated stacks that chose the same version number.

        An empty one matches any other.
        """
        words = [*self.shape(), *([self.maker] if self.maker else [])]
        return hashlib.sha256(" ".join(words).encode()).hexdigest()[:8] if words else ""

    def match(self, opening: bytes) -> Match:
        """Whether a connection that began with these bytes is for this stack."""
        if self.recognize is None:
            return match_headers(self.headers, opening)
        match = self.recognize(opening[:MAX_OPENING_BYTES]) if opening else Match.MORE
        if not isinstance(match, Match):
            raise TypeError(f"recognize of {self.name} must return a Match, not {match!r}")
        return Match.NO if match is Match.MORE and len(opening) >= MAX_OPENING_BYTES else match

    def shape(self) -> list[str]:
        """Return words that describe the stack's bytes, from which its mark is computed."""
        return []

    def problems(self) -> list[str]:
        """Return what must be changed before this stack can be registered."""
        found = []
        if not isinstance(self.family, str) or not re.fullmatch(r"[a-z][a-z0-9_.]*", self.family):
            found.append("name the family in lower-case letters, digits, dots and underscores")
        if type(self.version) is not int or not 0 < self.version < 2**31:
            found.append("make the version a positive integer")
        if not isinstance(self.maker, str):
            found.append("make the maker text")
        if any(not isinstance(h, bytes) or not 0 < len(h) <= HEADER_BYTES for h in self.headers):
            found.append(f"make each header 1 to {HEADER_BYTES} bytes")
        if self.recognize is not None and not callable(self.recognize):
            found.append("make recognize a function")
        if self.recognize is not None and self.headers:
            found.append("give either headers or recognize, not both")
        if not isinstance(self.subprotocols, tuple) or not all(
            isinstance(name, str) and re.fullmatch(r"[\w.+-]+", name, re.ASCII)
            for name in self.subprotocols
        ):
            found.append("make subprotocols a tuple of names without spaces")
        return found
