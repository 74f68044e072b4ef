"""A container holds an entry for each version, and its reader picks one that it knows."""

from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar

import attrs

from .errors import VersionRefused

T = TypeVar("T")


@attrs.frozen
class Container(Generic[T]):
    family: str
    entries: Mapping[int, T]

    def select(self, versions: Iterable[int]) -> tuple[int, T]:
        """Return the highest of the reader's versions that has an entry, and that entry."""
        offered = sorted(versions)
        for version in reversed(offered):
            if version in self.entries:
                return version, self.entries[version]
        raise VersionRefused(self.family, offered, sorted(self.entries))
