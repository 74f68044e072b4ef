# parleymq: compiled
"""The router's end of a client connection: login, sends and their confirms, and answers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Final

from mypy_extensions import mypyc_attr

from parleymq.stacks.kit.codec import Decoded
from parleymq.stacks.kit.framed import FRAME_SLACK_BYTES, FramedEndpoint
from parleymq.stacks.kit.parking import Parking
from parleymq.stacks.kit.sasl import step_login
from parleymq.stacks.kit.table import TableStack
from parleymq.stacks.model.errors import (
    ConnectionForced,
    InternalError,
    ParleyError,
    ProtocolError,
    error_from,
)
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.broker import Broker, Login
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.ports.wire import Wire

from .blocking import frame_bytes, must_park
from .extensions import run_operation
from .features import RECONNECT, ClientStack, Operation
from .resumable_session import Progress, ResumableSession
from .server_links import IncomingLink
from .server_requests import REQUESTS, ConnectionState, known

Claim = Callable[[Client, dict[str, Any]], ResumableSession]
"""A claim finds or begins the session of a client that has sent these fields of `connect`."""

_LEAST_HEARTBEAT_MS: Final = 100


@mypyc_attr(allow_interpreted_subclasses=True)
class SmqpServerEnd(FramedEndpoint):
    def __init__(
        self, wire: Wire, stack: TableStack, broker: Broker, claim: Claim | None = None
    ) -> None:
        super().__init__(wire, stack, False)
        self._broker = broker
        self._claim = claim if RECONNECT in stack.features else None
        self._operations: Mapping[str, Operation] = (
            stack.operations if isinstance(stack, ClientStack) else {}
        )
        self._login: Login | None = None
        self._connect: dict[str, Any] = {}
        self._state: ConnectionState | None = None
        self._is_welcomed = False
        self._may_resume = True
        self._confirming = 0
        self._sent_durable = False
        self._parking = Parking(wire, broker)

    def parse(self, data: bytes, position: int) -> int:
        try:
            return super().parse(data, position)
        finally:
            self._confirm()

    def handle(self, frame: Decoded) -> None:
        state = self._state
        if state is None or not self._is_welcomed:
            self._log_in(frame)
        elif self._parking.is_blocked() and must_park(frame, state, self._parking.is_holding()):
            self._parking.park(
                functools.partial(self._handle_now, state, frame), frame_bytes(frame)
            )
        else:
            self._handle_now(state, frame)
        self.wire.check_time()

    def flush(self) -> None:
        if self._state is not None:
            self._state.flush()

    def state_bytes(self) -> int:
        return 0 if self._state is None else self._state.memory_bytes()

    def drained(self) -> None:
        if self._state is not None:
            for outgoing in sorted(
                self._state.outgoing_links.values(), key=lambda each: each.last_delivery
            ):
                outgoing.wake()

    def beat(self) -> None:
        self.send("heartbeat", {})

    def blocked(self, reason: str) -> None:
        state = self._state
        if state is None or not self._is_welcomed:
            return
        self.send("blocked", {"reason": reason})
        if not reason:
            self._parking.release(self._released)

    def channels(self) -> list[dict[str, Any]]:
        state = self._state
        if state is None:
            return []
        channels = {
            session: {"number": number, "transacted": session.transaction is not None}
            | {"consumers": 0, "unacknowledged": 0, "confirming": True}
            for number, session in state.sessions.items()
        }
        for outgoing in state.outgoing_links.values():
            channels[outgoing.session]["consumers"] += 1
            channels[outgoing.session]["unacknowledged"] += outgoing.unsettled.count
        return list(channels.values())

    def fail(self, error: ParleyError) -> None:
        self._may_resume = isinstance(error, ConnectionForced)
        self.send("closed", {"code": error.code, "reason": str(error)})
        self.wire.close(str(error))

    def closing_steps(self) -> Iterator[None]:
        state = self._state
        if state is None:
            return iter(())
        return state.closing_steps(self._may_resume and state.resumable.window_ms > 0)

    def lost(self) -> None:
        resumable = self._leave()
        if resumable is not None and self._may_resume:
            resumable.suspend()
        elif resumable is not None:
            resumable.end()

    def _released(self) -> None:
        if self._state is not None and not self._parking.is_holding():
            for session in self._state.sessions.values():
                session.has_parked_frames = False
        self._confirm()

    def _leave(self) -> ResumableSession | None:
        state, self._state = self._state, None
        self._parking.close()
        if state is None:
            return None
        state.clear()
        state.resumable.evict = None
        return state.resumable

    def _evict(self) -> None:
        """The client is back on another connection, so nothing more on this one may count."""
        self._leave()
        self.suspended = True
        self.fail(ConnectionForced("the client has reconnected"))

    def _log_in(self, frame: Decoded) -> None:
        if frame.name == "connect" and self._login is None:
            self._connect = frame.fields
            self._login = self._broker.login(self.wire, frame.fields["mechanism"])
            response = frame.fields["response"]
        elif frame.name == "response" and self._login is not None and not self._login.user:
            response = frame.fields["data"]
        else:
            raise ProtocolError(f"{frame.name} came before the login had ended")
        step_login(self._login, response, self._challenge, self._logged_in, self.fail)

    def _challenge(self, data: bytes) -> None:
        self.send("challenge", {"data": data})

    def _logged_in(self, login: Login) -> None:
        try:
            self._admit(login)
        except ParleyError as error:
            self.fail(error)

    def _admit(self, login: Login) -> None:
        connect = self._connect
        if self._claim is not None:
            self.wire.resume_id = connect["client_id"]
        client = self._broker.open(self.wire, login, connect["vhost"])
        if self._claim is not None and connect["client_id"]:
            resumable = self._claim(client, connect)
        else:
            resumable = ResumableSession(client, Progress())
            resumable.progress.sequence = connect.get("sent", 0)
        resumable.evict = self._evict
        self._confirming = resumable.progress.sequence
        self._state = ConnectionState(
            self, resumable, self._broker.limits, bool(connect.get("previous_epoch"))
        )
        # What the welcome says of earlier sends and commits must be on disk first.
        welcome = functools.partial(self._welcome, login.reply)
        if resumable.committing is None:
            resumable.client.when_safe(welcome)
        else:
            resumable.committing.after_commit(resumable.client.sync_all)
            resumable.committing.after_commit(
                functools.partial(resumable.client.when_safe, welcome)
            )

    def _welcome(self, proof: bytes) -> None:
        if self._state is None:
            return
        broker, resumable = self._broker, self._state.resumable
        progress = resumable.progress
        self._is_welcomed = True
        self.max_frame_bytes = broker.limits.max_message_bytes + FRAME_SLACK_BYTES
        asked_ms: int = self._connect["heartbeat_ms"]
        heartbeat_ms = (
            max(asked_ms, _LEAST_HEARTBEAT_MS) if asked_ms else broker.limits.heartbeat_ms
        )
        self.wire.established(heartbeat_ms // 2, heartbeat_ms * 2)
        fields = {
            "proof": proof,
            "heartbeat_ms": heartbeat_ms,
            "max_message_bytes": broker.limits.max_message_bytes,
            "router": broker.name,
            "release": broker.release,
            "resumed": resumable.resumed,
            "after_crash": resumable.after_crash,
            "sequence": progress.sequence,
            "committed": list(progress.commits.values()),
            "window_ms": resumable.window_ms,
        }
        self.send("connected", fields)
        if resumable.resumed:
            for first, last, code, reason in progress.refusals:
                for sequence in range(first, last + 1):
                    self.send("refuse", {"sequence": sequence, "code": code, "reason": reason})
            self.send("confirm", {"sequence": progress.sequence})
        if broker.blocked:
            self.blocked(broker.blocked)

    def _handle_now(self, state: ConnectionState, frame: Decoded) -> None:
        name, fields = frame.name, frame.fields
        if name == "send":
            incoming = known(state.incoming_links, fields["producer"], "producer")
            if incoming.session.transaction is None:
                self._send(state.resumable.progress, incoming, frame)
            else:
                _add_to_transaction(incoming, frame)
        elif name in ("ack", "credit", "release", "reject"):
            # The consumer may have been closed while this frame was on its way.
            outgoing = state.outgoing_links.get(fields["consumer"])
            if outgoing is not None:
                outgoing.handle(name, fields)
        elif name == "commit":
            self._confirm()
            self._parking.is_halted = True
            state.commit(fields, functools.partial(self._committed, state.client, fields["id"]))
        elif name == "close_session":
            answer = functools.partial(self._answer, state, name, fields)
            self.wire.run_steps(state.session_closing_steps(fields), answer)
        elif name in REQUESTS or name in self._operations:
            self._answer(state, name, fields)
        elif name == "refuse":
            # A resent message that this router or version cannot take still uses up its number.
            progress = state.resumable.progress
            _check_next(progress, fields["sequence"])
            progress.sequence += 1
            self._refuse(progress, error_from(fields["code"], fields["reason"][:1000]))
        elif name == "reopened":
            self.wire.run_steps(state.reopened(), self._confirm)
        elif name == "close":
            self._confirm()
            self.suspended = True
            self._may_resume = False
            state.client.sync_settlements()
            state.client.when_safe(self._closed)
        elif name != "heartbeat":
            raise ProtocolError(f"{name} is out of place")

    def _send(self, progress: Progress, incoming: IncomingLink, frame: Decoded) -> None:
        _check_next(progress, frame.fields["sequence"])
        if progress.refusals:
            progress.heard(frame.fields.get("confirmed", progress.sequence))
        self._publish(progress, incoming, frame.messages, progress.sequence)

    def _publish(
        self, progress: Progress, incoming: IncomingLink, messages: list[Message], before: int
    ) -> None:
        """Publish a batch, in several slices if need be. `before` is the sequence before it."""
        wire = self.wire
        for message in messages:
            if wire.is_out_of_time:
                rest = messages[progress.sequence - before :]
                wire.defer(functools.partial(self._publish_rest, incoming, rest))
                return
            progress.sequence += 1
            if message.durable:
                self._sent_durable = True
            try:
                incoming.publish(message)
            except ParleyError as error:
                self._refuse(progress, error)

    def _publish_rest(self, incoming: IncomingLink, messages: list[Message]) -> None:
        if self._state is not None:
            progress = self._state.resumable.progress
            self._publish(progress, incoming, messages, progress.sequence)
            self._confirm()

    def _refuse(self, progress: Progress, error: ParleyError) -> None:
        progress.refuse(error)
        progress.heard(0)
        self.send(
            "refuse", {"sequence": progress.sequence, "code": error.code, "reason": str(error)}
        )

    def _confirm(self) -> None:
        state = self._state
        if state is not None and self._confirming < state.resumable.progress.sequence:
            self._confirming = state.resumable.progress.sequence
            if self._sent_durable:
                self._sent_durable = False
                state.resumable.save()
            self._reply_when_safe(state.client, "confirm", {"sequence": self._confirming})

    def _answer(self, state: ConnectionState, name: str, fields: dict[str, Any]) -> None:
        # A client forgets a producer once its close is answered, so confirms must come first.
        self._confirm()
        answer: dict[str, Any] = {"id": fields["id"]}
        try:
            if name in REQUESTS:
                answer["name"] = REQUESTS[name](state, fields) or ""
            else:
                answer["value"] = run_operation(name, self._operations[name], state.client, fields)
        except ParleyError as error:
            if isinstance(error, ProtocolError) and name in REQUESTS:
                raise
            if isinstance(error, InternalError):
                self.wire.note(str(error))
            self.send("error", {"id": fields["id"], "code": error.code, "reason": str(error)})
        else:
            self._reply_when_safe(state.client, "ok", answer)

    def _committed(self, client: Client, id: int, error: ParleyError | None) -> None:
        if error is None:
            self._reply_when_safe(client, "ok", {"id": id, "name": ""})
        else:
            self.send("error", {"id": id, "code": error.code, "reason": str(error)})
        self._parking.is_halted = False
        self._parking.release(self._released)

    def _reply_when_safe(self, client: Client, name: str, fields: dict[str, Any]) -> None:
        client.when_safe(functools.partial(self.send, name, fields))

    def _closed(self) -> None:
        self.send("closed", {})
        self.wire.close()


def _add_to_transaction(incoming: IncomingLink, frame: Decoded) -> None:
    try:
        for message in frame.messages:
            incoming.publish(message)
    except ParleyError as error:
        incoming.session.refusal = incoming.session.refusal or error


def _check_next(progress: Progress, sequence: int) -> None:
    if sequence != progress.sequence + 1:
        raise ProtocolError(f"send has sequence {sequence}, not {progress.sequence + 1}")
