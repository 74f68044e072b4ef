"""Closes open blocking connections at exit, and detaches them in a forked child."""

import atexit
import os
from collections.abc import Callable

Action = Callable[[], None]

# This is global because a fork hook cannot be unregistered, so one hook serves all connections.
_disowners: dict[Action, Action] = {}


def watch(close: Action, disown: Action) -> None:
    # A program that just ends must not lose its last acknowledgements.
    atexit.register(close)
    _disowners[close] = disown


def forget(close: Action) -> None:
    atexit.unregister(close)
    _disowners.pop(close, None)


def _disown_all() -> None:
    for close, disown in list(_disowners.items()):
        forget(close)
        disown()


os.register_at_fork(after_in_child=_disown_all)
