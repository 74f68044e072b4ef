# parleymq: compiled
"""A packed map that outlasts a restart."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.packed_map import PackedMap, PageCache
from parleymq.swiftlets.kernel.turn import Task, Turn
from parleymq.swiftlets.store.store import Store


class SavedMap(Task):
    """Each page is one value in the store, and is written at most once a turn."""

    def __init__(
        self, turn: Turn, store: Store, pages: PageCache, kind: str, row_bytes: int
    ) -> None:
        """The map begins with the pages that are saved under `kind`. An empty kind saves none."""
        super().__init__()
        self.rows: Final = PackedMap(pages, row_bytes)
        """Call `save` after changing these."""
        self._turn: Final = turn
        self._store: Final = store
        self._pages: Final = pages
        self._kind: Final = kind
        if kind:
            for number, packed in store.all(kind).items():
                self.rows.restore(int(number), packed)
            self.rows.changed = {}

    def save(self) -> None:
        """Have the changes written in this turn's commit."""
        self._turn.schedule(self)

    def run(self) -> None:
        changed = self.rows.changed
        if not changed:
            return
        self.rows.changed = {}
        for page in changed:
            if page.count:
                self._store.put(self._kind, str(page.number), self._pages.pack(page))
            else:
                self._store.delete(self._kind, str(page.number))
