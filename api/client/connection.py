# parleymq: compiled
"""A connection, as operations."""

from __future__ import annotations

from typing import Any

from parleymq.stacks.model.values import unpack_value
from parleymq.stacks.smqp.engine.features import ROUTER_IDENTITY

from .link import Link
from .session import SessionCore
from .steps import Steps, Wait, answer


class ConnectionCore:
    def __init__(self, link: Link) -> None:
        self.conversation = link.conversation
        self._link = link
        self._sessions: dict[int, SessionCore] = {}

    def open(self) -> Steps[None]:
        yield Wait(self._link.has_connected)

    def identity(self, name: str) -> Any:
        self.conversation.require(ROUTER_IDENTITY)
        return self.conversation.welcome[name]

    def call(self, operation: str, fields: dict[str, Any]) -> Steps[Any]:
        yield Wait(lambda: self.conversation.up)
        request = self.conversation.call(operation, fields)
        yield from answer(request)
        return unpack_value(request.value)

    def open_session(self, transacted: bool, acknowledge: str) -> Steps[SessionCore]:
        session = SessionCore(self.conversation, transacted, acknowledge, self._sessions)
        try:
            yield from answer(session.opening)
        except BaseException:
            session.leave()
            raise
        return session

    def close(self, caller: object) -> Steps[None]:
        """Returns once the router has stored every acknowledgement, or cannot be reached."""
        conversation, timeout = self.conversation, self._link.plan.timeout
        calls = [session.listeners.stop(None, caller) for session in self._sessions.values()]
        for call in calls:
            yield Wait(call.ready, timeout)
        if conversation.up and not conversation.closing:
            for session in list(self._sessions.values()):
                session.leave()
            conversation.close()
        yield Wait(lambda: not conversation.up, timeout)
