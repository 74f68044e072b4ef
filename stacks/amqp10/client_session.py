"""A client's session. Its attaches are pipelined, and matched with their answers by name."""

from collections.abc import Callable
from typing import Any

from parleymq.stacks.model.errors import ConnectionLost, ParleyError
from parleymq.stacks.model.ports.wire import Wire

from .channel import OutgoingChannel
from .conditions import ILLEGAL_STATE, ConditionError
from .connection import ConnectionEndpoint
from .frames import SERIAL
from .links import Link, SendingLink
from .performatives import Composite, error_in, make
from .session import DispositionHandler, SessionEndpoint


class ClientSession:
    def __init__(
        self,
        wire: Wire,
        connection: ConnectionEndpoint,
        number: int,
        settlements: DispositionHandler,
        fail: Callable[[ParleyError], None],
    ) -> None:
        self.channel = OutgoingChannel(wire, number, connection.peer_frame_bytes)
        self.endpoint = SessionEndpoint(self.channel, settlements, fail)
        self._connection = connection
        self._fail = fail
        self._attaching: dict[tuple[str, bool], Link] = {}
        self.handle_max = SERIAL
        connection.send_begin(number)

    def begun(self, begin: Composite) -> None:
        self.channel.begin(begin["next_outgoing_id"], begin["incoming_window"])
        self.handle_max = begin["handle_max"]

    def attach(self, link: Link, name: str, address: str, **fields: Any) -> None:
        receives = not isinstance(link, SendingLink)
        link.fail = self._fail
        self._attaching[name, receives] = link
        attach = make(
            "attach",
            name=name,
            handle=link.handle,
            role=receives,
            source=make("source", address=address if receives else None),
            target=make("target", address=None if receives else address),
            initial_delivery_count=None if receives else 0,
        )
        self._send(attach.replace(**fields))

    def detach(self, link: Link) -> None:
        link.stop(True, False)
        self._send(make("detach", handle=link.handle, closed=True))

    def end(self) -> None:
        """Stop every link. Nothing more is sent."""
        for link in (*self.endpoint.links.values(), *self._attaching.values()):
            link.stop(False, True)
        self._attaching.clear()
        self.endpoint.end()

    def handle(self, frame: Composite) -> None:
        if frame.name == "attach":
            self._attached(frame)
        elif frame.name == "detach":
            link = self.endpoint.links.get(frame["handle"])
            if link is None or not link.stopped:
                raise error_in(frame) or ConnectionLost("the broker detached a link")
            self.endpoint.remove_link(frame["handle"])
        else:
            raise error_in(frame) or ConnectionLost("the broker ended the session")

    def _attached(self, attach: Composite) -> None:
        link = self._attaching.pop((attach["name"], not attach["role"]), None)
        if link is None:
            raise ConditionError(ILLEGAL_STATE, "the broker attached a link that was not asked for")
        self.endpoint.links[attach["handle"]] = link
        if not attach["role"]:
            link.delivery_count = attach["initial_delivery_count"] or 0
        # An answer without the terminus is a refusal, and a detach will follow to say why.
        if attach["target" if attach["role"] else "source"] is not None:
            link.start()

    def _send(self, performative: Composite) -> None:
        self._connection.send(self.channel.number, performative)
