# parleymq: compiled
"""The router's end of a client connection: login, requests and sends."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Final, TypeVar

from mypy_extensions import mypyc_attr

from parleymq.stacks.kit.codec import Decoded
from parleymq.stacks.kit.framed import FRAME_SLACK_BYTES, FramedEndpoint
from parleymq.stacks.kit.table import TableStack
from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.errors import LimitExceeded, ParleyError, ProtocolError
from parleymq.stacks.model.port import Broker, Client, Login
from parleymq.stacks.model.wire import Wire

from .features import BYTE_CREDIT
from .server_links import Inlet, Outlet, ServerSession

T = TypeVar("T")

_MAX_PARKED_BYTES: Final = 32 * 1024 * 1024
_FRAME_OVERHEAD_BYTES: Final = 256
_LEAST_HEARTBEAT_MS: Final = 100


@mypyc_attr(allow_interpreted_subclasses=True)
class ServerEnd(FramedEndpoint):
    def __init__(self, wire: Wire, stack: TableStack, broker: Broker) -> None:
        super().__init__(wire, stack, False)
        self._broker = broker
        self._login: Login | None = None
        self._connect: dict[str, Any] = {}
        self._client: Client | None = None
        self._sessions: dict[int, ServerSession] = {}
        self._inlets: dict[int, Inlet] = {}
        self._outlets: dict[int, Outlet] = {}
        self._gathering: list[Outlet] = []
        self._sequence = 0
        self._confirming = 0
        self._parked: list[Decoded] = []
        self._parked_bytes = 0
        self._requests: dict[str, Callable[[Client, dict[str, Any]], str | None]] = {
            "open_session": self._open_session,
            "close_session": self._close_session,
            "commit": self._commit,
            "rollback": self._rollback,
            "open_producer": self._open_producer,
            "close_producer": self._close_producer,
            "open_consumer": self._open_consumer,
            "close_consumer": self._close_consumer,
            "create_temporary": self._create_temporary,
            "delete_temporary": self._delete_temporary,
            "unsubscribe": self._unsubscribe,
        }

    def parse(self, data: bytes, position: int) -> int:
        position = super().parse(data, position)
        self._confirm()
        return position

    def handle(self, frame: Decoded) -> None:
        client = self._client
        if client is None:
            self._log_in(frame)
        elif (self._broker.blocked or self._parked) and self._must_wait(frame):
            self._park(frame)
        else:
            self._act(client, frame)

    def flush(self) -> None:
        gathering, self._gathering = self._gathering, []
        for outlet in gathering:
            outlet.flush()

    def drained(self) -> None:
        for outlet in self._outlets.values():
            outlet.wake()

    def beat(self) -> None:
        self.send("heartbeat", {})

    def blocked(self, reason: str) -> None:
        client = self._client
        if client is None:
            return
        self.send("blocked", {"reason": reason})
        if reason:
            return
        parked, self._parked = self._parked, []
        paused = self._parked_bytes > _MAX_PARKED_BYTES
        self._parked_bytes = 0
        try:
            for frame in parked:
                self._act(client, frame)
        except ParleyError as error:
            self.fail(error)
        self._confirm()
        if paused:
            self.wire.resume()

    def fail(self, error: ParleyError) -> None:
        self.send("closed", {"code": error.code, "reason": str(error)})
        self.wire.close(str(error))

    def lost(self) -> None:
        for outlet in self._outlets.values():
            outlet.abandon()
        for session in self._sessions.values():
            session.roll_back()
        self._outlets.clear()
        self._sessions.clear()
        self._requests.clear()
        if self._client is not None:
            self._client.close()

    def _log_in(self, frame: Decoded) -> None:
        if frame.name == "connect" and self._login is None:
            self._connect = frame.fields
            self._login = self._broker.login(self.wire, frame.fields["mechanism"])
            self._login.step(frame.fields["response"], self._stepped)
        elif frame.name == "response" and self._login is not None:
            self._login.step(frame.fields["data"], self._stepped)
        else:
            raise ProtocolError(f"{frame.name} came before the login had ended")

    def _stepped(self) -> None:
        login = self._login
        assert login is not None
        if login.error is not None:
            self.fail(login.error)
        elif not login.user:
            self.send("challenge", {"data": login.reply})
        else:
            try:
                self._welcome(login)
            except ParleyError as error:
                self.fail(error)

    def _welcome(self, login: Login) -> None:
        broker = self._broker
        self._client = broker.open(self.wire, login, self._connect["vhost"])
        self.max_frame_bytes = broker.limits.max_message_bytes + FRAME_SLACK_BYTES
        asked_ms: int = self._connect["heartbeat_ms"]
        heartbeat_ms = (
            max(asked_ms, _LEAST_HEARTBEAT_MS) if asked_ms else broker.limits.heartbeat_ms
        )
        self.wire.established(heartbeat_ms // 2, heartbeat_ms * 2)
        fields = {
            "proof": login.reply,
            "heartbeat_ms": heartbeat_ms,
            "max_message_bytes": broker.limits.max_message_bytes,
            "router": broker.name,
            "release": broker.release,
        }
        self.send("connected", fields)
        if broker.blocked:
            self.blocked(broker.blocked)

    def _must_wait(self, frame: Decoded) -> bool:
        """While publishers are blocked, consumers on the same connection must still drain."""
        fields = frame.fields
        if frame.name == "send":
            return True
        if frame.name == "ack":
            outlet = self._outlets.get(fields["consumer"])
            return bool(self._parked) and outlet is not None and outlet.session.transacted()
        if frame.name == "commit":
            session = self._sessions.get(fields["session"])
            return bool(self._parked) or (session is not None and session.has_sends())
        return bool(self._parked) and frame.name in ("rollback", "close_session", "close_producer")

    def _park(self, frame: Decoded) -> None:
        self._parked.append(frame)
        self._parked_bytes += _FRAME_OVERHEAD_BYTES
        for message in frame.messages:
            self._parked_bytes += (
                len(message.body) + len(message.properties) + _FRAME_OVERHEAD_BYTES
            )
        if self._parked_bytes > _MAX_PARKED_BYTES:
            self.wire.pause()

    def _act(self, client: Client, frame: Decoded) -> None:
        name, fields = frame.name, frame.fields
        if name == "send":
            self._send(frame)
        elif name in self._requests:
            self._answer(client, name, fields)
        elif name in ("ack", "credit", "release", "reject"):
            # The consumer may have been closed while this frame was on its way.
            outlet = self._outlets.get(fields["consumer"])
            if outlet is not None:
                outlet.handle(name, fields)
        elif name == "close":
            self._confirm()
            self.suspended = True
            client.sync_settlements()
            client.when_safe(self._closed)
        elif name != "heartbeat":
            raise ProtocolError(f"{name} is out of place")

    def _send(self, frame: Decoded) -> None:
        inlet = _known(self._inlets, frame.fields["producer"], "producer")
        sequence: int = frame.fields["sequence"]
        if sequence != self._sequence + 1:
            raise ProtocolError(f"send has sequence {sequence}, not {self._sequence + 1}")
        for message in frame.messages:
            self._sequence += 1
            try:
                inlet.publish(message)
            except ParleyError as error:
                refusal = {"sequence": self._sequence, "code": error.code, "reason": str(error)}
                self.send("refuse", refusal)

    def _confirm(self) -> None:
        if self._client is not None and self._confirming < self._sequence:
            self._confirming = self._sequence
            self._reply_when_safe(self._client, "confirm", {"sequence": self._sequence})

    def _answer(self, client: Client, name: str, fields: dict[str, Any]) -> None:
        try:
            result = self._requests[name](client, fields)
        except ProtocolError:
            raise
        except ParleyError as error:
            self.send("error", {"id": fields["id"], "code": error.code, "reason": str(error)})
        else:
            self._reply_when_safe(client, "ok", {"id": fields["id"], "name": result or ""})

    def _reply_when_safe(self, client: Client, name: str, fields: dict[str, Any]) -> None:
        client.when_safe(functools.partial(self.send, name, fields))

    def _closed(self) -> None:
        self.send("closed", {})
        self.wire.close()

    def _open_session(self, client: Client, fields: dict[str, Any]) -> str | None:
        _check_new(self._sessions, fields["session"], "session", self._broker.limits.max_channels)
        self._sessions[fields["session"]] = ServerSession(fields.get("transacted", False))
        return None

    def _close_session(self, client: Client, fields: dict[str, Any]) -> str | None:
        session = _known(self._sessions, fields["session"], "session")
        del self._sessions[fields["session"]]
        for number in [n for n, outlet in self._outlets.items() if outlet.session is session]:
            self._outlets.pop(number).abandon()
        self._inlets = {
            n: inlet for n, inlet in self._inlets.items() if inlet.session is not session
        }
        session.roll_back()
        client.sync_settlements()
        return None

    def _commit(self, client: Client, fields: dict[str, Any]) -> str | None:
        _known(self._sessions, fields["session"], "session").commit()
        client.sync_settlements()
        return None

    def _rollback(self, client: Client, fields: dict[str, Any]) -> str | None:
        _known(self._sessions, fields["session"], "session").roll_back()
        return None

    def _open_producer(self, client: Client, fields: dict[str, Any]) -> str | None:
        limits = self._broker.limits
        _check_new(self._inlets, fields["producer"], "producer", limits.max_links)
        session = _known(self._sessions, fields["session"], "session")
        target = client.producer(Destination.parse(fields["destination"]))
        self._inlets[fields["producer"]] = Inlet(client, session, target, limits.max_message_bytes)
        return None

    def _close_producer(self, client: Client, fields: dict[str, Any]) -> str | None:
        self._inlets.pop(fields["producer"], None)
        return None

    def _open_consumer(self, client: Client, fields: dict[str, Any]) -> str | None:
        _check_new(self._outlets, fields["consumer"], "consumer", self._broker.limits.max_links)
        session = _known(self._sessions, fields["session"], "session")
        by_bytes = BYTE_CREDIT in self.stack.features
        outlet = Outlet(self, self._gather, session, fields["consumer"], by_bytes)
        outlet.open(client, fields)
        self._outlets[fields["consumer"]] = outlet
        return None

    def _close_consumer(self, client: Client, fields: dict[str, Any]) -> str | None:
        outlet = self._outlets.pop(fields["consumer"], None)
        if outlet is not None:
            outlet.close(fields["seen"])
        return None

    def _create_temporary(self, client: Client, fields: dict[str, Any]) -> str | None:
        return str(Destination(client.temporary_queue(), fields["topic"]))

    def _delete_temporary(self, client: Client, fields: dict[str, Any]) -> str | None:
        client.delete_queue(Destination.parse(fields["name"]).name)
        return None

    def _unsubscribe(self, client: Client, fields: dict[str, Any]) -> str | None:
        client.unsubscribe(fields["name"])
        return None

    def _gather(self, outlet: Outlet) -> None:
        self._gathering.append(outlet)
        self.wire.wrote()


def _known(table: dict[int, T], number: int, what: str) -> T:
    if number not in table:
        raise ProtocolError(f"there is no {what} {number}")
    return table[number]


def _check_new(table: dict[int, Any], number: int, what: str, limit: int) -> None:
    if number in table:
        raise ProtocolError(f"{what} {number} is already open")
    if len(table) >= limit:
        raise LimitExceeded(f"a connection is limited to {limit} {what}s")
