"""The hook for subcommands. A router registers it too, or would refuse it as misspelt."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from parleymq.negotiation import hookspec

if TYPE_CHECKING:
    import click


@hookspec
def parleymq_commands() -> "Iterable[click.Command]":
    """Return the plugin's subcommands of `parleymq`. A built-in one keeps its name."""
    raise NotImplementedError
