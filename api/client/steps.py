# parleymq: compiled
"""A client operation is a generator that yields a `Wait` wherever it must wait.

The blocking driver and the asyncio driver each do the waiting in their own way.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Generator
from typing import Any, Final, Generic, TypeAlias, TypeVar

from parleymq.stacks.smqp.engine.conversation import SmqpConversation
from parleymq.stacks.smqp.engine.requests import ClientRequest

T = TypeVar("T")

log: Final = logging.getLogger("parleymq.client")

_LONG_WAIT_SECONDS: Final = 1.0


class Wait:
    """Asks the driver to resume once `ready()` is true or the time is up.

    If the connection ends first, the driver raises its error.
    """

    def __init__(self, ready: Callable[[], bool], timeout: float | None = None) -> None:
        self.ready = ready
        self.timeout = timeout


Steps: TypeAlias = Generator[Wait, None, T]


class RunningOperation(Generic[T]):
    """An operation under way, for whoever does its waiting."""

    result: T

    def __init__(self, steps: Steps[T]) -> None:
        self._steps = steps

    def next_wait(self) -> Wait | None:
        """Advance to the next wait. Returns None once the operation has set `result`."""
        try:
            return next(self._steps)
        except StopIteration as stop:
            self.result = stop.value
            return None


def answer(request: ClientRequest) -> Steps[str]:
    yield Wait(request.done)
    if request.error is not None:
        raise request.error
    return request.result


def sender_waits(conversation: SmqpConversation, ready: Callable[[], bool]) -> Steps[None]:
    """Wait until ready, with no timer unless the router blocks publishers."""
    yield Wait(lambda: ready() or bool(conversation.blocked_by))
    if not ready():
        yield from _wait_and_log(conversation, ready, "waiting, since the router blocks publishers")


def closed(conversation: SmqpConversation, request: ClientRequest) -> Steps[None]:
    """Wait for a close request, but not for a reconnect: the router is told after that."""
    words = "closing waits until the router has stored all acknowledgements"
    yield from _wait_and_log(conversation, lambda: request.done() or not conversation.up, words)


def _wait_and_log(
    conversation: SmqpConversation, ready: Callable[[], bool], words: str
) -> Steps[None]:
    """Wait until ready, and log the reason if the router blocks publishers for long."""
    yield Wait(ready, _LONG_WAIT_SECONDS)
    if not ready() and (reason := conversation.blocked_by):
        log.warning("%s: %s", words, reason)
    yield Wait(ready)


def within(seconds: float, steps: Steps[T], problem: str) -> Steps[T]:
    """Raise TimeoutError if an operation takes longer."""
    deadline = time.monotonic() + seconds
    run = RunningOperation(steps)
    try:
        while (wait := run.next_wait()) is not None:
            yield Wait(wait.ready, deadline - time.monotonic())
            if not wait.ready():
                raise TimeoutError(f"{problem} within {seconds:g} s")
        return run.result
    finally:
        steps.close()


def text(value: Any, what: str) -> str:
    """Check an argument here, since the router ends a connection over a field of the wrong type."""
    if not isinstance(value, str):
        raise TypeError(f"{what} must be text, not {value!r}")
    value.encode()
    return value
