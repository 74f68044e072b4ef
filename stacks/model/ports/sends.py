# parleymq: compiled
"""The messages of an open transaction. A router packs them in pages, and may move those to disk."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from mypy_extensions import mypyc_attr

from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.message import Message

from .publishing import Target

Committed = Callable[[ParleyError | None], None]
"""This callback learns that a commit is complete, or why it has failed."""


class Send:
    def __init__(self, target: Target, message: Message, keys: list[str], mandatory: bool) -> None:
        self.target = target
        self.message = message
        self.keys = keys
        """The further routing keys."""
        self.mandatory = mandatory


@mypyc_attr(allow_interpreted_subclasses=True)
class Sends:
    """This base class keeps them all in memory, and commits them in one turn."""

    def __init__(self) -> None:
        self.latest: list[Send] = []
        """The sends that are in no page."""

    def add(self, send: Send, size: int) -> None:
        """`size` is the memory that it takes. The client's wire may be paused for a while."""
        self.latest.append(send)

    def is_paged(self) -> bool:
        """Whether there are sends besides `latest`, which only `commit` can reach."""
        return False

    def read(self) -> Iterator[Send | None]:
        """Yield the sends in order, and None while one is being read from disk."""
        return iter(self.latest)

    def read_once(self) -> Iterator[Send | None]:
        """Like `read`, but give back the room of what has been read."""
        return self.read()

    def new_tally(self) -> dict[object, int]:
        """Return the tally with which `Target.check` begins."""
        return {}

    def commit(self, checks: Iterator[int], steps: Iterator[int], done: Committed) -> None:
        """Run the checks and then, unless one raises, the steps as one atomic change.

        Both yield their cost, and may take many turns, during which the client's wire is paused.
        """
        try:
            for _ in checks:
                pass
        except ParleyError as error:
            done(error)
            return
        for _ in steps:
            pass
        done(None)

    def clear(self) -> None:
        self.latest = []
