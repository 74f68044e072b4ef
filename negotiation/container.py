"""One name, an entry for each version: the reader picks the entry that fits it."""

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
        """The highest entry among the versions that the reader has."""
        offered = sorted(versions)
        for version in reversed(offered):
            if version in self.entries:
                return version, self.entries[version]
        raise VersionRefused(self.family, offered, sorted(self.entries))
