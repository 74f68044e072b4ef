"""Tells a single active consumer when it gains or loses its turn, with ConsumerUpdate requests."""

import functools
from collections.abc import Callable
from typing import Final

from parleymq.stacks.model.errors import ParleyError

from .delivering import Subscription
from .peer import Peer
from .ports import ConsumerGroup

ANSWER_MS: Final = 60_000
"""A client that does not answer holds up its group, so its connection is closed after this."""

_Answered = Callable[[int, int], None]


class ConsumerUpdates:
    """The requests that one connection's client has yet to answer."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._correlation = 0
        self._waiting: dict[int, tuple[_Answered, Callable[[], None]]] = {}

    def ask(self, subscription: int, active: bool, answered: _Answered) -> int:
        """Return the request's number. `answered` is given where the client wants to start."""
        wire = self._peer.wire
        number = self._correlation = self._correlation % 0x7FFFFFFF + 1
        problem = f"a consumer update was not answered within {ANSWER_MS} ms"
        cancel = wire.call_later(ANSWER_MS, functools.partial(wire.close, problem))
        self._waiting[number] = answered, cancel
        fields = {"correlation": number, "subscription": subscription, "active": active}
        self._peer.send("consumer_update", fields)
        return number

    def answer(self, number: int, start: int, at: int) -> None:
        if waiting := self._waiting.get(number):
            self.forget(number)
            waiting[0](start, at)

    def forget(self, number: int) -> None:
        if waiting := self._waiting.pop(number, None):
            waiting[1]()


class SingleActiveConsumer:
    """Only the answer to its latest request counts."""

    def __init__(
        self, subscription: Subscription, group: ConsumerGroup, updates: ConsumerUpdates
    ) -> None:
        self.is_active = False
        self._subscription = subscription
        self._group = group
        self._updates = updates
        self._request = 0

    def activate(self) -> None:
        self.is_active = True
        self._ask(self._start)

    def deactivate(self) -> None:
        self.is_active = False
        self._subscription.stop()
        self._ask(self._stepped_down)

    def leave(self) -> None:
        self._updates.forget(self._request)
        self._group.leave(self)

    def _ask(self, answered: _Answered) -> None:
        self._updates.forget(self._request)
        self._request = self._updates.ask(self._subscription.number, self.is_active, answered)

    def _start(self, start: int, at: int) -> None:
        subscription = self._subscription
        if not start:
            start, at = subscription.options.start, subscription.options.at
        try:
            subscription.seek(start, at)
        except ParleyError as error:
            subscription.gone(error)
        else:
            subscription.start()

    def _stepped_down(self, start: int, at: int) -> None:
        self._group.stepped_down(self)
