"""Ends a deleted user's persistent sessions, so that no later user of that name gets them.

A user may have very many, so they end in steps. Until the last has, the store keeps a number that
tells their queues from those of later sessions.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Final

from .context import Context
from .session import RouterSession
from .wills import SessionKey

_KIND: Final = "mqtt.deleted-user"


class DeletedUsers:
    def __init__(
        self,
        context: Context,
        sessions: Mapping[SessionKey, RouterSession],
        end: Callable[[RouterSession], None],
    ) -> None:
        self._context = context
        self._sessions = sessions
        self._end = end

    def add(self, user: str) -> None:
        store = self._context.store
        store.put(_KIND, user, number := store.new_id())
        self._context.scheduler.start(self._end_sessions(user, number))

    def recover(self) -> None:
        for user, number in self._context.store.all(_KIND).items():
            self._context.scheduler.start(self._end_sessions(user, number))

    def owned(self, session: RouterSession) -> bool:
        """Return whether this is a persistent session of a user who has since been deleted."""
        number, queue = self._context.store.get(_KIND, session.user), session.subscriber.queue
        return bool(number and session.saved and queue is not None and queue.number < number)

    def _end_sessions(self, user: str, number: int) -> Iterator[int]:
        for key in [key for key in self._sessions if key[1] == user]:
            if (session := self._sessions.get(key)) is not None and self.owned(session):
                self._end(session)
            yield 1
        if self._context.store.get(_KIND, user) == number:
            self._context.store.delete(_KIND, user)
