# parleymq: compiled
"""What the router knows of one client, which may outlast a connection."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mypy_extensions import mypyc_attr

from parleymq.stacks.kit.transaction import Transaction
from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.ports.client import Client

from .send_window import WINDOW_MESSAGES
from .server_links import OutgoingLink


class Progress:
    """How far a client's sends and commits have got. Duplicates are detected by this alone."""

    def __init__(self) -> None:
        self.sequence = 0
        self.refusals: list[list[Any]] = []
        """The runs of refusals that the client may have missed: first, last, code and reason."""
        self.commits: dict[int, int] = {}
        """The id of the request that made each session's last commit."""

    def refuse(self, error: ParleyError) -> None:
        """The message at `sequence` was refused."""
        run = [self.sequence - 1, error.code, str(error)]
        if self.refusals and self.refusals[-1][1:] == run:
            self.refusals[-1][1] = self.sequence
        else:
            self.refusals.append([self.sequence, self.sequence, error.code, str(error)])

    def heard(self, confirmed: int) -> None:
        """The client knows the outcome of the messages up to this one."""
        confirmed = max(confirmed, self.sequence - WINDOW_MESSAGES)
        refusals = self.refusals
        while refusals and refusals[0][1] <= confirmed:
            del refusals[0]
        if refusals:
            refusals[0][0] = max(refusals[0][0], confirmed + 1)


@mypyc_attr(allow_interpreted_subclasses=True)
class ResumableSession:
    """A session that ends with its connection. The JMS Swiftlet's subclass awaits the next one."""

    def __init__(self, client: Client, progress: Progress) -> None:
        self.client = client
        self.progress = progress
        self.window_ms = 0
        self.resumed = False
        self.after_crash = False
        self.waiting: dict[int, OutgoingLink] = {}
        """Subscriptions that gather messages until their consumers are reopened."""
        self.committing: Transaction | None = None
        """A transaction whose commit is under way. A client that is back must learn its end."""
        self.evict: Callable[[], None] | None = None
        """This takes the session away from the connection that has it, at once."""

    def save(self) -> None:
        """Store the progress in this turn's commit."""

    def temporary_name(self, request: int) -> str:
        """Make a temporary queue. The same request gives the same one after a reconnect."""
        return self.client.temporary_queue()

    def suspend(self) -> None:
        """Handle the loss of the session's connection."""
        self.end()

    def end(self) -> None:
        self.waiting.clear()
        self.client.close()
