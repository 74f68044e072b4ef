"""Handles the first bytes of a connection, up to the point where a stack takes over."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from parleymq import negotiation
from parleymq.negotiation import Answer, Hello, Match, NegotiationError, Stack
from parleymq.negotiation.hello import OutgoingHello
from parleymq.negotiation.stack import HEADER_BYTES
from parleymq.stacks.model.ports.wire import Endpoint, Wire

from .connection import Connection
from .proxy_protocol import UNLISTED, begins_with_header

Acceptor = Callable[[Wire, Any], Endpoint]
"""Makes one end of a connection, given the wire and the chosen stack."""


class Offers:
    """Knows which stacks the router serves, and which acceptor runs each family."""

    def __init__(self, registry: negotiation.Registry, agent: str) -> None:
        self.registry = registry
        self.agent = agent
        self.acceptors: dict[str, Acceptor] = {}
        self.retired: set[tuple[str, int]] = set()
        self._on_use: list[Callable[[Stack, Connection], None]] = []

    def only(self, family: str, acceptor: Acceptor) -> "Offers":
        """Return offers of one family, which share the retired stacks and listeners of these."""
        offers = Offers(self.registry, self.agent)
        offers.acceptors, offers.retired, offers._on_use = (
            {family: acceptor},
            self.retired,
            self._on_use,
        )
        return offers

    def add_use_listener(self, listener: Callable[[Stack, Connection], None]) -> None:
        """The listener is told each time that a connection begins to use a stack."""
        self._on_use.append(listener)

    def note_use(self, stack: Stack, connection: Connection) -> None:
        for listener in self._on_use:
            listener(stack, connection)

    def served(self, family: str) -> list[Stack]:
        return [stack for stack in self.registry.stacks(family) if self.serves(stack)]

    def serves(self, stack: Stack) -> bool:
        return stack.family in self.acceptors and (stack.family, stack.version) not in self.retired

    def subprotocols(self) -> list[str]:
        """The names by which a WebSocket client may ask for the stacks that are served."""
        stacks = filter(self.serves, self.registry.all_stacks())
        return sorted({name for stack in stacks for name in (stack.family, *stack.subprotocols)})

    def hand_over(self, connection: Connection, stack: Stack, make: Acceptor, rest: bytes) -> None:
        """Start the chosen stack on the connection, and feed it the bytes that are left."""
        connection.stack = sys.intern(stack.name)
        connection.endpoint = make(connection, stack)
        self.note_use(stack, connection)
        connection.endpoint.feed(rest)


class Greeter(Endpoint):
    """Answers a hello, or finds the foreign stack that recognizes the first bytes."""

    def __init__(self, connection: Connection, offers: Offers) -> None:
        super().__init__(connection)
        self._connection = connection
        self._offers = offers
        self._opening = b""

    def feed(self, data: bytes) -> None:
        self._opening += data
        opening, offers = self._opening, self._offers
        match, stack = offers.registry.identify(opening, offers.serves)
        if stack is not None:
            self._begin_foreign(stack)
        elif opening.startswith(negotiation.MAGIC):
            self._greet()
        elif match is Match.NO and not self._is_part_of_a_related_header():
            self._refuse_unknown_protocol()

    def _begin_foreign(self, stack: Stack) -> None:
        offers, agreement = self._offers, stack.agreement
        if agreement is not None:
            self.wire.offered = offered = agreement.offered(self._opening) or ()
            if stack.version not in offered:
                served = tuple(each.version for each in offers.served(stack.family))
                self._write(agreement.refusal(served))
                self.wire.close(str(negotiation.VersionRefused(stack.family, offered, served)))
                return
        offers.hand_over(self._connection, stack, offers.acceptors[stack.family], self._opening)

    def _greet(self) -> None:
        offers = self._offers
        try:
            read = Hello.decode(self._opening)
        except NegotiationError as error:
            self._refuse(Answer(0, agent=offers.agent, reason=str(error)), str(error))
            return
        if read is None:
            return
        hello, rest = read
        self.wire.agent, self.wire.offered = hello.agent, hello.versions
        served = [stack for stack in offers.served(hello.family) if not stack.is_foreign]
        answer, stack = negotiation.answer(hello, served, offers.agent)
        if stack is None:
            refusal = negotiation.VersionRefused(hello.family, hello.versions[:32], answer.served)
            self._refuse(answer, answer.reason or f"{refusal}; its agent is {hello.agent[:100]}")
        else:
            self._write(answer.encode())
            offers.hand_over(self._connection, stack, offers.acceptors[stack.family], rest)

    def _headers(self) -> list[bytes]:
        offers = self._offers
        return [h for family in offers.acceptors for s in offers.served(family) for h in s.headers]

    def _is_part_of_a_related_header(self) -> bool:
        """A client of another version sends its whole header, and then hears which one to use."""
        start = self._opening[: HEADER_BYTES // 2]
        known = (negotiation.MAGIC, *self._headers())
        return len(self._opening) < HEADER_BYTES and any(h.startswith(start) for h in known)

    def _refuse_unknown_protocol(self) -> None:
        opening = self._opening[:HEADER_BYTES]
        problem = unknown = f"unknown protocol header {opening!r}"
        retired = self._offers.registry.claimant(self._opening)
        if opening.startswith(b"\x16\x03"):
            problem = "the peer speaks TLS, but no net.tls_certificate is set"
        elif begins_with_header(opening):
            problem = UNLISTED
        elif retired is not None:
            problem = f"{retired.name} is retired"
        if related := [h for h in self._headers() if h[:4] == opening[:4]]:
            # AMQP answers with a header that it serves. Byte 4 is the layer (SASL or none), and
            # the version follows. Prefer the same version, or the same layer and major version.
            near = [h for h in related if h[5:] == opening[5:] or h[4:6] == opening[4:6]]
            self._write((near or related)[0])
            self.wire.close(problem)
        elif retired is not None or (problem == unknown and b"\0" in opening):
            # A binary protocol's client, such as MQTT's without a CONNECT, would misread a refusal.
            self.wire.close(problem)
        else:
            self._refuse(Answer(0, agent=self._offers.agent, reason=problem), problem)

    def _refuse(self, answer: Answer, problem: str) -> None:
        self._write(answer.encode())
        self.wire.close(problem)

    def _write(self, data: bytes) -> None:
        self.wire.out.add(data)
        self.wire.wrote()


class Caller(Endpoint):
    """Sends a hello on an outgoing connection, and starts the stack that the answer selects."""

    def __init__(
        self,
        connection: Connection,
        offers: Offers,
        offered: Sequence[Stack],
        make: Acceptor,
        done: Callable[[Exception | None], None],
    ) -> None:
        super().__init__(connection)
        self._connection = connection
        self._offers = offers
        self._make = make
        self._done = done
        self._hello = OutgoingHello(offered[0].family, offered, offers.agent)
        connection.out.add(self._hello.encode())
        connection.wrote()

    def feed(self, data: bytes) -> None:
        try:
            if (agreement := self._hello.receive(data)) is None:
                return
        except NegotiationError as error:
            self._done(error)
            self.wire.close(str(error))
            return
        self.wire.agent, self.wire.offered = agreement.answer.agent, agreement.answer.served
        self._offers.hand_over(self._connection, agreement.stack, self._make, agreement.rest)
        self._done(None)

    def lost(self) -> None:
        self._done(ConnectionError(f"{self.wire.peer} did not answer the hello"))
