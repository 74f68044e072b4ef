"""`Changes` compares two listings, for a router that pushes and for a tool that polls."""

from collections.abc import Iterable
from typing import Any

Row = dict[str, Any]


class Changes:
    def __init__(self) -> None:
        self._known: dict[str, Row] = {}
        self._seen: dict[str, Row] = {}
        self._changed: list[Row] = []

    def see(self, rows: Iterable[Row]) -> None:
        """Take a part of the current listing."""
        for row in rows:
            self._seen[row["name"]] = row
            if self._known.get(row["name"]) != row:
                self._changed.append(row)

    def finish(self) -> dict[str, Any]:
        """Return the rows that are new or different, and the names that are gone."""
        removed = [name for name in self._known if name not in self._seen]
        update = {"changed": self._changed, "removed": removed}
        self._known, self._seen, self._changed = self._seen, {}, []
        return update
