# parleymq: compiled
"""The operations of a connection, which the blocking and the asyncio client share."""

from __future__ import annotations

from typing import Any

from parleymq.stacks.model.values import unpack_value
from parleymq.stacks.smqp.engine.features import ROUTER_IDENTITY

from .failover import Failover
from .session import SessionCore
from .steps import Steps, Wait, answer


class ConnectionCore:
    def __init__(self, failover: Failover) -> None:
        self.conversation = failover.conversation
        self._failover = failover
        self._sessions: dict[int, SessionCore] = {}

    def open(self) -> Steps[None]:
        yield Wait(self._failover.has_connected)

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
        """Close, and wait until the router has stored every acknowledgement or is unreachable."""
        conversation, timeout = self.conversation, self._failover.options.timeout
        calls = [session.listeners.stop(None, caller) for session in self._sessions.values()]
        for call in calls:
            yield Wait(call.ready, timeout)
        if conversation.up and not conversation.closing:
            for session in list(self._sessions.values()):
                session.leave()
            conversation.close()
        yield Wait(lambda: not conversation.up, timeout)
