"""What the registry and the hello need to know of any stack."""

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

    @property
    def name(self) -> str:
        return f"{self.family} {self.version}"

    @property
    def mark(self) -> str:
        """Tells apart unrelated stacks that chose the same number. Empty matches anything."""
        return ""

    def problems(self) -> list[str]:
        """What to change before this stack can be registered."""
        found = []
        if not isinstance(self.family, str) or not re.fullmatch(r"[a-z][a-z0-9_.]*", self.family):
            found.append("name the family in lower-case letters, digits, dots and underscores")
        if type(self.version) is not int or not 0 < self.version < 2**31:
            found.append("make the version a positive integer")
        if any(not isinstance(h, bytes) or not 0 < len(h) <= HEADER_BYTES for h in self.headers):
            found.append(f"make each header 1 to {HEADER_BYTES} bytes")
        return found
