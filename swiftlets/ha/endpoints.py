"""Chooses which member of etcd to ask.

A member that hangs gives no answer, and neither does one that passed the request to a leader which
is gone. Waiting out each in turn would use up the lease, so a request that is slow is sent again
while the first still waits.
"""

import time
from collections.abc import Callable
from concurrent import futures
from typing import Final, Generic, TypeVar

from .group import Unreachable

C = TypeVar("C")
T = TypeVar("T")

TIMEOUT_SECONDS: Final = 1
"""How long one request may take."""
_ASK_AGAIN_SECONDS: Final = 0.15
_MAX_REQUESTS: Final = 16


class EtcdEndpoints(Generic[C]):
    """Sends requests, beginning with the endpoint that answered last. Any thread may call it."""

    def __init__(self, clients: list[C]) -> None:
        self._clients = clients
        self._first = 0
        self._threads = futures.ThreadPoolExecutor(_MAX_REQUESTS, "parleymq-etcd")

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def ask(self, request: Callable[[C], T]) -> T:
        """Ask once. After a failure the next endpoint comes first."""
        index = self._first
        try:
            return request(self._clients[index])
        except Unreachable:
            self._first = (index + 1) % len(self._clients)
            raise

    def ask_any(self, request: Callable[[C], T]) -> T:
        """Ask one endpoint after the other, and return the first answer."""
        waiting: dict[futures.Future[T], int] = {}
        index, failures = self._first, 0
        last_try_at = time.monotonic() + TIMEOUT_SECONDS
        problem: Unreachable | None = None
        while True:
            if failures < len(self._clients) and time.monotonic() < last_try_at:
                waiting[self._threads.submit(request, self._clients[index])] = index
                index = (index + 1) % len(self._clients)
            elif problem is not None:
                self._first = index
                raise problem
            for done in futures.wait(waiting, _ASK_AGAIN_SECONDS, futures.FIRST_COMPLETED).done:
                asked = waiting.pop(done)
                try:
                    answer = done.result()
                except Unreachable as error:
                    problem, failures = error, failures + 1
                else:
                    self._first = asked
                    return answer
