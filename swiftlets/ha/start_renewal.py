"""Renews a new active's lease on a thread, while the start of its router holds the event loop.

Without it, a start that outlasts the lease would end in a failover, and so would the next one.
"""

import threading
from typing import Final

from .instance import Instance

_INTERVAL_SECONDS: Final = 0.25
_LONGEST_START_SECONDS: Final = 600
"""A start that holds the loop for longer counts as a hang, and another instance gets its turn."""


class StartRenewal:
    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._run, name="parleymq-lease", daemon=True)
        self._thread.start()

    def end(self) -> None:
        self._ended.set()

    def join(self) -> None:
        self.end()
        self._thread.join()

    def _run(self) -> None:
        instance = self._instance
        for _ in range(int(_LONGEST_START_SECONDS / _INTERVAL_SECONDS)):
            if self._ended.wait(_INTERVAL_SECONDS):
                return
            if until_ms := instance.poller.renew_as_active():
                instance.renewed_until_ms = until_ms
