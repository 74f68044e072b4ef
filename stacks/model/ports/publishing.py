# parleymq: compiled
"""Where a stack publishes a message, and what can become of it. The router implements it."""

from __future__ import annotations

from typing import Final

from mypy_extensions import mypyc_attr

from parleymq.stacks.model.message import NOWHERE, Message

ROUTED: Final = 0
"""`Target.publish` has routed the message. `Client.when_safe` tells when it is on disk."""
UNROUTABLE: Final = 1
"""`Target.publish` has found no queue for the message."""
REFUSED: Final = 2
"""A full queue has refused the message, and its publisher must be told."""

STORED: Final = "stored"
"""The key in a tally of `Target.check` that is set once a message would be kept on disk."""
BYTES: Final = "bytes"
"""The key in a tally of the messages' size."""
COPIES: Final = "copies"
"""The key in a tally of how many copies the queues would get."""


@mypyc_attr(allow_interpreted_subclasses=True)
class Target:
    """An exchange that one client may publish to. Reuse it, since it caches its last route."""

    def __init__(self) -> None:
        self.address = NOWHERE
        """For a target made from a destination: the address that its messages must carry."""

    def publish(self, message: Message) -> int:
        """Route by the message's address. The message then belongs to the router."""
        raise NotImplementedError

    def publish_also(self, message: Message, keys: list[str]) -> int:
        """Route by the message's key and by further ones, once to each queue."""
        raise NotImplementedError

    def check(self, message: Message, keys: list[str], tally: dict[object, int]) -> None:
        """Raise if the message would be refused after the others that share this `tally`.

        Nothing is published. A transaction checks all its messages this way before it commits.
        """

    def refusing_queue(self) -> str:
        """After REFUSED, return the name of a queue that was full, or "" if that is not known."""
        return ""

    def note_return(self) -> None:
        """Count an unroutable message whose publisher is told so."""

    def defer(self, message: Message) -> None:
        """Note that the message will be published later, when the clock may have been set.

        Raises NotFound if its exchange is gone.
        """
