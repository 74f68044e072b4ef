"""What has been deleted, and is still being taken apart in the background."""

from collections.abc import Hashable, Iterator

from parleymq.swiftlets.kernel.scheduler import Job, Scheduler


class PendingDeletions:
    """Definitions are saved by name, so a deletion must finish before its name is used again."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._jobs: dict[Hashable, Job] = {}

    def start(self, name: Hashable, steps: Iterator[int]) -> None:
        job = self._scheduler.start(self._run_and_forget(name, steps))
        if not job.done:
            self._jobs[name] = job

    def finish(self, name: Hashable) -> None:
        if job := self._jobs.pop(name, None):
            job.finish()

    def steps(self) -> Iterator[int]:
        """Run all pending deletions step by step, for a job that must wait for them."""
        yield 0
        while self._jobs:
            name, job = next(iter(self._jobs.items()))
            job.step()
            if job.done:
                self._jobs.pop(name, None)
            yield 0

    def _run_and_forget(self, name: Hashable, steps: Iterator[int]) -> Iterator[int]:
        yield from steps
        self._jobs.pop(name, None)
