"""Changes to queue indexes that are made over many turns, and count on disk all at once."""

from types import TracebackType

from .committer import Gatherer
from .store import Store


class Batch:
    """Within `with`, messages are written as usual, but a restart would find them in no queue.

    Removals are put off likewise. The store has one batch at a time.
    """

    def __init__(self, store: Store) -> None:
        self._committer = store.committer
        self._changed: dict[Gatherer, None] = {}

    def __enter__(self) -> None:
        self._committer.flush_gatherers()
        self._committer.deferring = self._changed

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._committer.flush_gatherers()
        self._committer.deferring = None

    def commit(self) -> None:
        """Make all the changes part of this turn's commit."""
        for gatherer in self._changed:
            gatherer.apply_deferred()
        self._committer.touch()
