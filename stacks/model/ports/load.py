# parleymq: compiled
"""The client's end of a protocol that cannot manage queues, as far as `parleymq perf` needs one."""

from __future__ import annotations

from mypy_extensions import mypyc_attr

from .remote import RemoteBroker


class LoadSession:
    """What some protocols must say as they connect."""

    def __init__(self, name: str, is_durable: bool, prefetch: int) -> None:
        self.name = name
        self.is_durable = is_durable
        """It outlasts its connection, until one of the same name connects that is not durable."""
        self.prefetch = prefetch


@mypyc_attr(allow_interpreted_subclasses=True)
class LoadClient(RemoteBroker):
    """Of the inherited methods it has `open_sender`, `can_publish`, `publish`, `ack` and `close`.

    Of a message it carries only the body, and whether it is durable.
    """

    def subscribe(self, name: str) -> None:
        """Receive what is sent to the `Terminus` with this queue name. `inspected` is the answer.

        What the broker makes for this is removed when the session ends.
        """
        raise NotImplementedError
