"""What becomes of the open blocking connections when their process ends or forks."""

import atexit
import os
from collections.abc import Callable

Action = Callable[[], None]

# The process is the one owner that these can have: a fork hook cannot be unregistered.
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
