"""The servers of one run. Each starts when it is first asked for."""

import contextlib
import functools
import tempfile
from pathlib import Path

from tests.support.processes import RouterProcess
from tests.support.rabbitmq import RabbitMQ


class Bench(contextlib.ExitStack):
    """Whatever is entered on it ends with the run."""

    def __init__(self, with_peer: bool) -> None:
        super().__init__()
        self._with_peer = with_peer

    @functools.cached_property
    def router(self) -> RouterProcess:
        """Shared by all benchmarks, with default settings. Leave its queues empty."""
        return self.enter_context(self.new_router())

    @functools.cached_property
    def rabbitmq(self) -> RabbitMQ | None:
        """Shared likewise, with the shovel plugin. None in a run without a peer."""
        return self.enter_context(RabbitMQ(self.folder(), ["shovel"])) if self._with_peer else None

    def new_router(self, *arguments: str) -> RouterProcess:
        """Not yet started: use it in `with`. The arguments are those of `parleymq serve`."""
        return RouterProcess(self.folder(), *arguments)

    def folder(self) -> Path:
        """An empty folder. Set TMPDIR to choose the disk that is measured."""
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="parleymq-bench-")))
