"""One end of a link. The ends differ only until both routers have proved who they are."""

from collections.abc import Callable
from typing import Any, Final

import attrs

from parleymq import negotiation
from parleymq.negotiation import Answer, Hello, NegotiationError, Stack, VersionRefused
from parleymq.stacks.kit.codec import Decoded
from parleymq.stacks.kit.framed import FRAME_SLACK_BYTES, FramedEndpoint
from parleymq.stacks.kit.message_codec import Batch
from parleymq.stacks.kit.sasl import step_login
from parleymq.stacks.kit.scram import MECHANISM, ScramCaller
from parleymq.stacks.kit.table import TableStack
from parleymq.stacks.model.errors import (
    AccessRefused,
    ParleyError,
    ProtocolError,
    Unsupported,
    error_from,
)
from parleymq.stacks.model.ports.broker import Login
from parleymq.stacks.model.ports.wire import Wire
from parleymq.stacks.model.route import MAX_COST, ROUTER_NAME

from .features import ROUTE_FAMILY
from .neighbour import Neighbour, PeerRouter
from .node import Node

_MAX_FRAME_BYTES: Final = 2**29 + FRAME_SLACK_BYTES
"""This is enough for the largest message that any router can be set to take."""
_LEAST_HEARTBEAT_MS: Final = 200


class LinkEnd(FramedEndpoint):
    def __init__(self, wire: Wire, stack: TableStack, node: Node, dialled: bool) -> None:
        super().__init__(wire, stack, dialled)
        self.node = node
        self.peer: PeerRouter | None = None
        self.neighbour: Neighbour | None = None
        """The router at the other end, while the link is up."""
        self.came_up = False
        self.error: ParleyError | None = None
        """Why the link ended, if either side gave a reason."""
        self.on_lost: Callable[[], None] | None = None
        self._ended = False

    def send(self, name: str, fields: dict[str, Any], batch: Batch | None = None) -> None:
        """Send nothing once the link has ended, when a sync may still trigger a confirm."""
        if not self._ended:
            super().send(name, fields, batch)

    def parse(self, data: bytes, position: int) -> int:
        try:
            return super().parse(data, position)
        finally:
            if self.neighbour is not None:
                self.neighbour.streams.settle()

    def handle(self, frame: Decoded) -> None:
        try:
            if frame.name == "closed":
                self._closed(error_from(frame.fields["code"], frame.fields["reason"][:500]))
            elif self.neighbour is None:
                self.handle_handshake(frame.name, frame.fields)
            elif frame.name != "heartbeat":
                self.node.handle(self.neighbour, frame)
                self.wire.check_time()
        except NegotiationError as error:
            kind = Unsupported if isinstance(error, VersionRefused) else ProtocolError
            raise kind(str(error)) from error

    def handle_handshake(self, name: str, fields: dict[str, Any]) -> None:
        raise NotImplementedError

    def introduction(self) -> dict[str, Any]:
        """Return the fields by which this router identifies itself in the handshake."""
        own = self.node.own
        return {
            "router": own.router,
            "identity": own.identity,
            "boot": self.node.boot,
            "release": own.release,
        }

    def come_up(self, peer: PeerRouter, routes: Stack, heartbeat_ms: int) -> None:
        self.max_frame_bytes = _MAX_FRAME_BYTES
        self.wire.established(heartbeat_ms // 2, heartbeat_ms * 2)
        self.peer = peer
        self.neighbour = self.node.join(self, peer, routes)
        self.came_up = True

    def flush(self) -> None:
        if self.neighbour is not None:
            self.neighbour.announcer.flush()

    def drained(self) -> None:
        if self.neighbour is not None:
            self.neighbour.pump()

    def beat(self) -> None:
        self.send("heartbeat", {})

    def fail(self, error: ParleyError) -> None:
        self.send("closed", {"code": error.code, "reason": str(error)})
        self._closed(error)

    def lost(self) -> None:
        self._ended = True
        if self.neighbour is not None:
            self.node.leave(self.neighbour)
            self.neighbour = None
        if self.on_lost is not None:
            self.on_lost()

    def _closed(self, error: ParleyError) -> None:
        # The error itself would refer back to this link through its traceback.
        self.error = self.error or error_from(error.code, str(error))
        self.suspended = True
        self.wire.close("" if self.node.is_routine(error) else str(error))


@attrs.frozen(kw_only=True)
class DialOptions:
    """The credentials and the link cost of the router that dials."""

    scram: ScramCaller | None
    """The password login, or None to log in by certificate."""
    cost: int = 1
    loopback_only: bool = False
    """Whether the login is guest's, whose password proves nothing about the other router."""


class CallingEnd(LinkEnd):
    """The end of the router that dialled."""

    def __init__(self, wire: Wire, stack: TableStack, node: Node, options: DialOptions) -> None:
        super().__init__(wire, stack, node, True)
        self._options = options
        self._serial = next(node.serials)
        self._offered = node.offered(ROUTE_FAMILY)
        fields = {
            "mechanism": MECHANISM if options.scram else "EXTERNAL",
            "response": options.scram.opening if options.scram else b"",
            "serial": self._serial,
            "cost": options.cost,
            "heartbeat_ms": node.heartbeat_ms,
            "route_hello": negotiation.offer(ROUTE_FAMILY, self._offered).encode(),
        }
        self.send("connect", self.introduction() | fields)

    def handle_handshake(self, name: str, fields: dict[str, Any]) -> None:
        scram = self._options.scram
        if self._options.loopback_only and not self.wire.loopback:
            raise AccessRefused("a link to another host needs a user or a certificate")
        if name == "challenge" and scram:
            self.send("response", {"data": scram.respond(fields["data"])})
        elif name == "connected" and (read := Answer.decode(fields["route_answer"])):
            if scram:
                scram.verify(fields["proof"])
            routes = negotiation.choose(ROUTE_FAMILY, self._offered, read[0])
            peer = _peer(fields, self.node.name, self._serial, self._options.cost)
            self.node.check(peer)
            self.come_up(peer, routes, _heartbeat_ms(fields["heartbeat_ms"], self.node))
        else:
            raise ProtocolError(f"{name} came before the login had ended")


class LinkAuthenticator:
    """Logs in the routers that dial this one, and decides which of them may link."""

    def login(self, wire: Wire, mechanism: str) -> Login:
        raise NotImplementedError

    def admit(self, login: Login) -> None:
        """Raise AccessRefused if the user who has logged in is not a router's."""
        raise NotImplementedError


class AnsweringEnd(LinkEnd):
    """The end of the router that was dialled."""

    def __init__(
        self, wire: Wire, stack: TableStack, node: Node, authenticator: LinkAuthenticator
    ) -> None:
        super().__init__(wire, stack, node, False)
        self.login: Login | None = None
        self._authenticator = authenticator
        self._connect: dict[str, Any] = {}

    def handle_handshake(self, name: str, fields: dict[str, Any]) -> None:
        if name == "connect" and self.login is None:
            if fields["mechanism"] not in (MECHANISM, "EXTERNAL"):
                raise Unsupported(f"a router logs in with {MECHANISM} or a certificate")
            self._connect = fields
            self.login = self._authenticator.login(self.wire, fields["mechanism"])
        elif name != "response" or self.login is None:
            raise ProtocolError(f"{name} came before the login had ended")
        response = fields["response" if name == "connect" else "data"]
        step_login(self.login, response, self._challenge, self._logged_in)

    def _challenge(self, data: bytes) -> None:
        self.send("challenge", {"data": data})

    def _logged_in(self, login: Login) -> None:
        self._authenticator.admit(login)
        self._welcome(login.reply, self._connect)

    def _welcome(self, proof: bytes, connect: dict[str, Any]) -> None:
        read = Hello.decode(connect["route_hello"])
        if read is None or not 0 < connect["cost"] <= MAX_COST:
            raise ProtocolError("connect needs a whole route hello and a cost from 1")
        answer, routes = negotiation.answer(read[0], self.node.served(ROUTE_FAMILY))
        if routes is None:
            raise VersionRefused(ROUTE_FAMILY, read[0].versions[:32], answer.served)
        peer = _peer(connect, connect["router"], connect["serial"], connect["cost"])
        self.node.check(peer)
        heartbeat_ms = _heartbeat_ms(connect["heartbeat_ms"], self.node)
        fields = {"proof": proof, "heartbeat_ms": heartbeat_ms, "route_answer": answer.encode()}
        self.send("connected", self.introduction() | fields)
        self.come_up(peer, routes, heartbeat_ms)


def _heartbeat_ms(proposed_ms: int, node: Node) -> int:
    return max(min(proposed_ms, node.heartbeat_ms), _LEAST_HEARTBEAT_MS)


def _peer(fields: dict[str, Any], caller: str, serial: int, cost: int) -> PeerRouter:
    if not ROUTER_NAME.fullmatch(fields["router"]):
        raise ProtocolError(f"{fields['router'][:100]!r} is not a router's name")
    return PeerRouter(
        name=fields["router"],
        identity=fields["identity"],
        boot=fields["boot"],
        release=fields["release"],
        precedence=(caller, -serial),
        cost=cost,
    )
