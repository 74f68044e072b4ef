"""What the registry and the hello need to know of any stack."""

import hashlib
import re

import attrs

HEADER_BYTES = 8


@attrs.frozen(kw_only=True, eq=False)
class Stack:
    """One complete version of one protocol family. Subclasses add what runs it."""

    family: str
    version: int
    headers: tuple[bytes, ...] = ()
    """The opening bytes of a foreign protocol. A stack that claims some takes no hello."""
    maker: str = ""
    """Whose it is, such as a package's name. It is part of the mark, so it never changes."""

    @property
    def name(self) -> str:
        return f"{self.family} {self.version}"

    @property
    def mark(self) -> str:
        """Tells apart unrelated stacks that chose the same number. Empty matches anything."""
        words = [*self.shape(), *([self.maker] if self.maker else [])]
        return hashlib.sha256(" ".join(words).encode()).hexdigest()[:8] if words else ""

    def shape(self) -> list[str]:
        """Words that change whenever its bytes would."""
        return []

    def problems(self) -> list[str]:
        """What to change before this stack can be registered."""
        found = []
        if not isinstance(self.family, str) or not re.fullmatch(r"[a-z][a-z0-9_.]*", self.family):
            found.append("name the family in lower-case letters, digits, dots and underscores")
        if type(self.version) is not int or not 0 < self.version < 2**31:
            found.append("make the version a positive integer")
        if not isinstance(self.maker, str):
            found.append("make the maker text")
        if any(not isinstance(h, bytes) or not 0 < len(h) <= HEADER_BYTES for h in self.headers):
            found.append(f"make each header 1 to {HEADER_BYTES} bytes")
        return found
