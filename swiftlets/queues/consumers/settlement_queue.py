# parleymq: compiled
"""Runs a client's long settlements, such as a nack of a million deliveries, a slice at a time.

The clients take turns by slices, so none waits for another's work. Slices never wait for the disk
either, since acknowledgements are what makes room there.
"""

from __future__ import annotations

from collections import deque
from typing import Final

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.settling import SettlementQueue, Step
from parleymq.stacks.model.ports.wire import Wire
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.queues.resources import Resources

log: Final = limited_log("queues")

_STEP_COST: Final = 2
_PAGE_COST: Final = 128


class ClientSettlementQueue(SettlementQueue):
    def __init__(self, resources: Resources) -> None:
        super().__init__(resources.memory.pages)
        self._wire: Wire | None = None
        self._resources: Final = resources
        self._steps: deque[Step] | None = None
        self._paused: Wire | None = None

    def serve(self, wire: Wire | None) -> None:
        """Name the client's connection, which is not read while work is left for a later turn."""
        self._wire = wire

    def add(self, step: Step) -> None:
        if self._steps is None:
            self._steps = deque()
        self._steps.append(step)
        if not self.is_busy:
            self.is_busy = True
            self._work()

    def advance(self) -> None:
        steps, opened = self._steps, self.pages.opened
        if not steps:
            return
        # The step is out while it runs, so that it is never entered twice.
        step = steps.popleft()
        try:
            if step():
                steps.appendleft(step)
        except Exception:
            log.exception("settling deliveries failed")
        self.spend(_STEP_COST + _PAGE_COST * (self.pages.opened - opened))

    def finish(self) -> None:
        while self._steps:
            self.advance()

    def spend(self, cost: int) -> bool:
        self._resources.scheduler.spend(cost)
        return self._resources.scheduler.has_time()

    def count_packed(self, message: Message) -> None:
        self._resources.memory.release_paged_out(message)

    def count_unpacked(self, message: Message) -> None:
        self._resources.memory.hold_paged_out(message)

    def _work(self) -> None:
        resources = self._resources
        while self._steps and resources.scheduler.has_time():
            self.advance()
        if self._steps:
            resources.settling[self] = None
            resources.scheduler.add_slice(self._work)
            if self._paused is None and self._wire is not None:
                self._paused = self._wire
                self._paused.pause()
            return
        self.is_busy, self._steps = False, None
        resources.settling.pop(self, None)
        paused, self._paused = self._paused, None
        if paused is not None:
            paused.resume()
