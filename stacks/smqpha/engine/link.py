"""The link from a standby to the active. To the stack that runs in it, a tunnel is just a wire."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

import attrs

from parleymq import negotiation
from parleymq.negotiation import Answer, Hello, NegotiationError
from parleymq.stacks.kit.codec import LENGTH_BYTES, Decoded
from parleymq.stacks.kit.framed import FramedEndpoint
from parleymq.stacks.kit.sasl import step_login
from parleymq.stacks.kit.scram import ScramCaller, SharedSecret
from parleymq.stacks.kit.table import TableStack
from parleymq.stacks.model.errors import (
    AccessRefused,
    ConnectionForced,
    ParleyError,
    ProtocolError,
    error_from,
)
from parleymq.stacks.model.ports.broker import Login
from parleymq.stacks.model.ports.wire import Endpoint, Wire

from .bulk import BULK_BYTES, send_bulk
from .features import TUNNEL_BATCHES

MAX_FRAME_BYTES: Final = 2**31
"""A commit is never split, and may hold a whole transaction."""
_HEARTBEAT_MS: Final = 200
_PROGRESS_BYTES: Final = 4096
"""This many bytes of an unfinished frame count as a sign of life.

Fewer do not, or a frame with a damaged length would swallow heartbeats and keep the link open.
"""


@attrs.frozen
class Tunnel:
    """One side of a tunnel: the stacks that it has, and a factory for its endpoint."""

    stacks: Sequence[TableStack]
    make: Callable[["TunnelWire", Any], Endpoint]
    required: bool = False


class TunnelWire(Wire):
    def __init__(self, link: "HaLinkEnd") -> None:
        super().__init__(link.wire.peer, link.wire.loopback)
        self.link = link
        self.endpoint = Endpoint(self)

    def now_ms(self) -> int:
        return self.link.wire.now_ms()

    def monotonic_ms(self) -> int:
        return self.link.wire.monotonic_ms()

    def wrote(self) -> None:
        self.link.wire.wrote()

    def close(self, problem: str = "") -> None:
        self.link.wire.close(problem)


class TunnelEnd(FramedEndpoint):
    """The base of a tunnel's ends. The link brings it whole frames, and an error ends the link."""

    def __init__(self, wire: TunnelWire, stack: TableStack) -> None:
        super().__init__(wire, stack, isinstance(wire.link, StandbyEnd))
        self.link = wire.link
        self.max_frame_bytes = MAX_FRAME_BYTES

    def feed(self, data: bytes) -> None:
        super().feed(data)
        if self.needed > LENGTH_BYTES and not self.suspended:
            raise ProtocolError(f"a frame of {self.stack.name} is cut short")

    def fail(self, error: ParleyError) -> None:
        self.link.fail(error)


class HaLinkEnd(FramedEndpoint):
    def __init__(
        self, wire: Wire, stack: TableStack, dialled: bool, tunnels: Mapping[str, Tunnel]
    ) -> None:
        super().__init__(wire, stack, dialled)
        self.instance = ""
        """The standby's id."""
        self.is_open = False
        self.error: ParleyError | None = None
        """What the other side gave as its reason for closing."""
        self.on_lost: Callable[[HaLinkEnd], None] | None = None
        self.wires: dict[int, TunnelWire] = {}
        self._tunnels = tunnels
        self._silent_ms = 0
        self._unframed_bytes = 0
        self._since_heartbeat_sent_ms = 0

    def versions(self) -> list[str]:
        return [self.stack.name, *(wire.stack for wire in self.wires.values())]

    def is_responsive(self) -> bool:
        """Whether the other side's heartbeats arrive on time."""
        return self.is_open and self._silent_ms <= 2 * _HEARTBEAT_MS

    def tick(self, elapsed_ms: int, timeout_ms: int) -> None:
        self._silent_ms += elapsed_ms
        self._since_heartbeat_sent_ms += elapsed_ms
        if self._silent_ms > timeout_ms:
            self.wire.close(f"the other instance sent no frame for {timeout_ms} ms")
        elif self.is_open and self._since_heartbeat_sent_ms >= _HEARTBEAT_MS:
            self._since_heartbeat_sent_ms = 0
            self.send("heartbeat", {})

    def feed(self, data: bytes) -> None:
        self._unframed_bytes += len(data)
        if self._unframed_bytes >= _PROGRESS_BYTES:
            self._silent_ms = self._unframed_bytes = 0
        super().feed(data)

    def handle(self, frame: Decoded) -> None:
        self._silent_ms = self._unframed_bytes = 0
        name, fields = frame.name, frame.fields
        if name == "closed":
            self.error = error_from(fields["code"], fields["reason"])
            self.wire.close(fields["reason"])
        elif not self.is_open:
            self._log_in(name, fields)
        elif name == "data":
            self._receive([fields["tunnel"], fields["data"]])
        elif name == "batch":
            for part in fields["parts"]:
                self._receive(part)
        elif name in ("open_tunnel", "tunnel_answer"):
            try:
                self._negotiate(fields)
            except NegotiationError as error:
                raise ProtocolError(str(error)) from error
        elif name != "heartbeat":
            raise ProtocolError(f"{name} is out of place")

    def flush(self) -> None:
        for wire in self.wires.values():
            wire.endpoint.flush()
        written = {number: wire.out for number, wire in self.wires.items() if wire.out.size()}
        are_small = all(out.size() < BULK_BYTES for out in written.values())
        if len(written) > 1 and are_small and TUNNEL_BATCHES in self.stack.features:
            self.send("batch", {"parts": [(n, b"".join(out.take())) for n, out in written.items()]})
        else:
            for number, out in written.items():
                send_bulk(self, "data", {"tunnel": number}, out)

    def fail(self, error: ParleyError) -> None:
        self.send("closed", {"code": error.code, "reason": str(error)})
        self.wire.close(str(error))

    def lost(self) -> None:
        self.is_open = False
        for wire in self.wires.values():
            wire.endpoint.lost()
        if self.on_lost is not None:
            self.on_lost(self)
        # A tunnel refers back to its wire and to this link, which would be reference cycles.
        while self.wires:
            self.wires.popitem()[1].endpoint = Endpoint(self.wire)

    def _log_in(self, name: str, fields: dict[str, Any]) -> None:
        raise NotImplementedError

    def _negotiate(self, fields: dict[str, Any]) -> None:
        raise NotImplementedError

    def _open(self) -> None:
        self.is_open = True
        self.max_frame_bytes = MAX_FRAME_BYTES
        self.wire.established(0, 0)

    def _run(self, number: int, tunnel: Tunnel, stack: TableStack) -> None:
        if number in self.wires:
            raise ProtocolError(f"tunnel {number} is already open")
        wire = self.wires[number] = TunnelWire(self)
        wire.stack = stack.name
        wire.endpoint = tunnel.make(wire, stack)

    def _receive(self, part: object) -> None:
        match part:
            case [int(number), bytes(data)] if number in self.wires:
                if not self.suspended:
                    self.wires[number].endpoint.feed(data)
            case _:
                raise ProtocolError("data came for no tunnel")


class StandbyEnd(HaLinkEnd):
    def __init__(
        self,
        wire: Wire,
        stack: TableStack,
        tunnels: Mapping[str, Tunnel],
        instance: str,
        epoch: int,
        secret: str,
    ) -> None:
        super().__init__(wire, stack, True, tunnels)
        self.instance = instance
        self._login = ScramCaller(instance, secret)
        self._requested_tunnels = dict(enumerate(tunnels))
        self.send("login", {"instance": instance, "epoch": epoch, "response": self._login.opening})

    def _log_in(self, name: str, fields: dict[str, Any]) -> None:
        if name == "challenge":
            self.send("response", {"data": self._login.respond(fields["data"])})
        elif name == "welcome":
            self._login.verify(fields["proof"])
            self._open()
            for number, family in self._requested_tunnels.items():
                hello = negotiation.offer(family, self._tunnels[family].stacks)
                self.send("open_tunnel", {"tunnel": number, "hello": hello.encode()})
        else:
            raise ProtocolError(f"{name} came before the login had ended")

    def _negotiate(self, fields: dict[str, Any]) -> None:
        family = self._requested_tunnels.pop(fields["tunnel"], None)
        read = Answer.decode(fields["answer"])
        if family is None or read is None:
            raise ProtocolError("a tunnel's answer is not valid")
        tunnel = self._tunnels[family]
        if read[0].version or tunnel.required:
            self._run(fields["tunnel"], tunnel, negotiation.choose(family, tunnel.stacks, read[0]))


class ActiveEnd(HaLinkEnd):
    def __init__(
        self,
        wire: Wire,
        stack: TableStack,
        tunnels: Mapping[str, Tunnel],
        epoch: int,
        secret: SharedSecret,
    ) -> None:
        super().__init__(wire, stack, False, tunnels)
        self._epoch = epoch
        self._secret = secret
        self._login: Login | None = None
        self.before_leaving: Callable[[Callable[[], None]], None] | None = None
        """When the router ends the link, this is called first, with the function that closes it."""

    def fail(self, error: ParleyError) -> None:
        if isinstance(error, ConnectionForced) and self.is_open and self.before_leaving:
            self.before_leaving(functools.partial(super().fail, error))
        else:
            super().fail(error)

    def _log_in(self, name: str, fields: dict[str, Any]) -> None:
        if name == "login" and self._login is None:
            if fields["epoch"] != self._epoch:
                raise AccessRefused(f"this instance is not the active of epoch {fields['epoch']}")
            self.instance = fields["instance"]
            self._login = self._secret.login(self.instance)
        elif name != "response" or self._login is None or not self.instance:
            raise ProtocolError(f"{name} came before the login had ended")
        response = fields["response" if name == "login" else "data"]
        step_login(self._login, response, self._challenge, self._logged_in)

    def _challenge(self, data: bytes) -> None:
        self.send("challenge", {"data": data})

    def _logged_in(self, login: Login) -> None:
        self.send("welcome", {"proof": login.reply})
        self.wire.user = login.user
        self._open()

    def _negotiate(self, fields: dict[str, Any]) -> None:
        read = Hello.decode(fields["hello"])
        if read is None:
            raise ProtocolError("a tunnel's hello is cut short")
        tunnel = self._tunnels.get(read[0].family)
        answer, stack = negotiation.answer(read[0], () if tunnel is None else tunnel.stacks)
        self.send("tunnel_answer", {"tunnel": fields["tunnel"], "answer": answer.encode()})
        if tunnel is not None and stack is not None:
            self._run(fields["tunnel"], tunnel, stack)
