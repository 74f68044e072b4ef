# parleymq: compiled
"""The one reference from a queue's parts back to the queue. Closing it breaks their cycle."""

from __future__ import annotations

from typing import Final

from parleymq.stacks.model.errors import InternalError, ParleyError
from parleymq.stacks.model.message import Message
from parleymq.swiftlets.kernel.deadline_timer import DeadlineTimer
from parleymq.swiftlets.kernel.logs import limited_log
from parleymq.swiftlets.kernel.turn import Task
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.queues.resources import Resources
from parleymq.swiftlets.store.errors import StoreError

log: Final = limited_log("queues")


class QueueHandle(Task):
    def __init__(self, queue: Queue, resources: Resources) -> None:
        super().__init__()
        self.queue: Queue | None = queue
        """This is None once the queue is deleted. Its deliveries can still be settled then."""
        self._turn: Final = resources.turn
        self._scheduler: Final = resources.scheduler
        self._output: Final = resources.budgets.memory.output
        self._reads: Final = resources.reads
        self._timer: DeadlineTimer | None = None
        self._is_postponed = False

    def run(self) -> None:
        if self.queue is not None:
            self.queue.run()

    def wake(self) -> None:
        """Run the queue at the end of this turn."""
        if not self.scheduled:
            self._turn.schedule(self)

    def wake_within(self, wait_ms: int) -> None:
        if self._timer is None:
            self._timer = DeadlineTimer(self._turn, self.postpone)
        self._timer.fire_within(wait_ms)

    def postpone(self) -> None:
        """Run the queue in the background, in a later turn that has time and memory for it."""
        if self._output.is_overdrawn():
            self._output.wait(self.wake)
        elif not self._is_postponed:
            self._is_postponed = True
            self._scheduler.later(self._resume)

    def dead_letter(self, message: Message, reason: str, detail: str) -> None:
        if self.queue is not None:
            self.queue.host.dead_letter(self.queue, message, reason, detail)

    def is_stopped(self) -> bool:
        return self.queue is None or bool(self.queue.damage)

    def stop(self, error: StoreError) -> ParleyError:
        """Damage is never skipped: the queue stops at it until it is repaired or purged."""
        queue = self.queue
        if queue is None:
            return InternalError(str(error))
        queue.damage = str(error)
        log.error("queue %r in vhost %r has stopped: %s", queue.name, queue.host.name, error)
        problem = InternalError(f"queue {queue.name!r} has stopped: {error}")
        queue.consumers.end_all(problem)
        return problem

    def close(self) -> None:
        if self._timer is not None:
            self._timer.close()
        self.queue = self._timer = None

    def _resume(self) -> None:
        self._is_postponed = False
        self._reads.is_waived = True
        try:
            self.run()
        finally:
            self._reads.is_waived = False
