# parleymq: compiled
"""The client's end of one connection: it logs in, then hands every frame to the conversation.

It never waits: a driver feeds it and watches the conversation's state.
"""

from __future__ import annotations

from typing import Any, Final

from parleymq.stacks.kit.codec import Decoded
from parleymq.stacks.kit.framed import FramedEndpoint
from parleymq.stacks.kit.plain import PlainCaller
from parleymq.stacks.kit.scram import ScramCaller
from parleymq.stacks.kit.table import TableStack
from parleymq.stacks.model.errors import ConnectionLost, ParleyError, ProtocolError, error_from
from parleymq.stacks.model.ports.wire import Wire

from .conversation import SmqpConversation

_MAX_FRAME_BYTES: Final = (1 << 32) - 1


class SmqpClientEnd(FramedEndpoint):
    def __init__(
        self,
        wire: Wire,
        stack: TableStack,
        conversation: SmqpConversation,
        login: ScramCaller | PlainCaller,
        vhost: str,
        heartbeat_ms: int,
    ) -> None:
        super().__init__(wire, stack, True)
        self.error: ParleyError | None = None
        """Why the connection has ended."""
        self._conversation = conversation
        self._login = login
        self._logged_in = False
        opening: dict[str, Any] = {"mechanism": login.mechanism, "response": login.opening}
        opening |= conversation.introduce()
        self.send("connect", {"vhost": vhost, "heartbeat_ms": heartbeat_ms, **opening})

    def flush(self) -> None:
        self._conversation.flush()

    def beat(self) -> None:
        self.send("heartbeat", {})

    def fail(self, error: ParleyError) -> None:
        self.error = error
        self.wire.close()

    def handle(self, frame: Decoded) -> None:
        name, fields = frame.name, frame.fields
        if name == "closed":
            closed = ConnectionLost("the connection is closed")
            raise error_from(fields["code"], fields["reason"]) if fields["code"] else closed
        if self._logged_in:
            self._conversation.handle(frame)
        else:
            self._log_in(name, fields)

    def _log_in(self, name: str, fields: dict[str, Any]) -> None:
        if name == "challenge":
            self.send("response", {"data": self._login.respond(fields["data"])})
        elif name == "connected":
            self._login.verify(fields["proof"])
            self._logged_in = True
            self.max_frame_bytes = _MAX_FRAME_BYTES
            self.wire.established(fields["heartbeat_ms"] // 2, fields["heartbeat_ms"] * 2)
            self._conversation.begin(self, fields)
        else:
            raise ProtocolError(f"{name} came before the login had ended")
