"""The client's end of a connection, for the shovel and `perf`."""

import collections
import functools
import secrets
from collections.abc import Callable
from typing import Any, Final

from parleymq.stacks.kit.identity import VERSION
from parleymq.stacks.model import stream_options
from parleymq.stacks.model.errors import (
    AccessRefused,
    ConnectionLost,
    LimitExceeded,
    ParleyError,
    ProtocolError,
    Unsupported,
)
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.commands import ConnectionLimits, DeclareQueue, QueueStatus
from parleymq.stacks.model.ports.remote import Credentials, RemoteBroker, RemoteEvents, Terminus
from parleymq.stacks.model.ports.wire import Wire

from .addresses import VHOST_PREFIX, address_of_terminus, path_of
from .arguments import to_amqp
from .client_management import ManagementClient
from .client_receiving import ClientReceiver
from .client_sending import ClientPublisher, Confirmations
from .client_session import ClientSession
from .conditions import ILLEGAL_STATE, ConditionError
from .connection import ConnectionEndpoint
from .frames import AMQP_HEADER, MAX_FRAME_BYTES, SASL_HEADER
from .links import SEND_UNSETTLED
from .performatives import Composite, error_field, error_in, make
from .sasl import OK
from .session import DispositionHandler
from .stream_filters import filters_for

_DEFAULT_LIMITS: Final = ConnectionLimits()
_CHANNEL_MAX: Final = 0xFFFF


class ClientEnd(RemoteBroker):
    def __init__(self, wire: Wire, credentials: Credentials, events: RemoteEvents) -> None:
        super().__init__(wire)
        self._credentials = credentials
        self._events = events
        self._idle_ms = credentials.heartbeat_ms or _DEFAULT_LIMITS.heartbeat_ms
        self._connection = ConnectionEndpoint(wire)
        self._header = SASL_HEADER
        self._sessions: list[ClientSession] = []
        self._by_remote_channel: dict[int, ClientSession] = {}
        self._confirmations = Confirmations(events)
        self._management: ManagementClient | None = None
        self._pending_calls: collections.deque[Callable[[], None]] = collections.deque()
        self._publisher: ClientPublisher | None = None
        self._receiver: ClientReceiver | None = None
        self._closing = False
        self._error: ParleyError | None = None
        self._connection.send_header(SASL_HEADER)

    def parse(self, data: bytes, position: int) -> int:
        try:
            return self._connection.parse(
                self, data, position, self._on_header, self._on_performative
            )
        except ParleyError as error:
            self.fail(error)
            return len(data)

    def flush(self) -> None:
        if self._receiver is not None and not self._closing:
            self._receiver.flush()

    def drained(self) -> None:
        for session in self._sessions:
            session.endpoint.wake()

    def beat(self) -> None:
        if not self._closing:
            self._connection.beat()

    def fail(self, error: ParleyError) -> None:
        if not self._closing:
            self._error = error
            self._send_close(error if isinstance(error, ProtocolError) else None)
        self.suspended = True
        self.wire.close()

    def fell_silent(self, problem: str) -> None:
        self.fail(ConnectionLost(f"the connection to {self.wire.peer} was lost: {problem}"))

    def lost(self) -> None:
        if not self._closing:
            self._error = ConnectionLost(f"the connection to {self.wire.peer} was lost")
        self._closing = True
        # All of these refer back to this end, which would be reference cycles.
        error, self._error = self._error, None
        self._publisher = self._receiver = self._management = (
            self._confirmations.on_all_confirmed
        ) = None
        for session in self._sessions:
            session.end()
        self._connection.forget_sessions()
        for held in (self._sessions, self._by_remote_channel, self._pending_calls):
            held.clear()
        self._events.closed(error)

    def declare(self, command: DeclareQueue) -> None:
        body = {
            "durable": command.durable,
            "exclusive": command.exclusive,
            "auto_delete": command.auto_delete,
            "arguments": to_amqp(command.arguments),
        }
        self._request("PUT", command.name or f"client.gen-{secrets.token_hex(16)}", body)

    def inspect(self, queue: str) -> None:
        self._request("GET", queue, None)

    def delete(self, queue: str) -> None:
        self._request("DELETE", queue, None)

    def open_sender(self, terminus: Terminus) -> None:
        if terminus.keeps_exchange:
            self.fail(Unsupported("AMQP 1.0 needs a destination"))
        self._call_in_order(functools.partial(self._open_sender, terminus))

    def can_publish(self) -> bool:
        return self._publisher is not None and not self._closing and self._publisher.can_publish()

    def publish(self, message: Message) -> int:
        assert self._publisher is not None
        return self._publisher.publish(message)

    def open_receiver(self, terminus: Terminus, prefetch: int) -> None:
        if terminus.exchange or terminus.consumer_arguments.keys() - stream_options.ARGUMENTS:
            problem = "AMQP 1.0 has no source exchange, and only a stream's consumer arguments"
            self.fail(Unsupported(problem))
        self._call_in_order(functools.partial(self._open_receiver, terminus, prefetch))

    def ack(self, tag: int) -> None:
        if self._receiver is not None and not self._closing:
            self._receiver.ack(tag)

    def release(self, tag: int) -> None:
        if self._receiver is not None and not self._closing:
            self._receiver.release(tag)

    def close(self) -> None:
        if self._closing:
            return
        self._send_close(None)
        if self._sessions:
            self.wire.closing("")
        else:
            self.wire.close()

    def _send_close(self, error: ParleyError | None) -> None:
        self._closing = True
        if self._receiver is not None:
            self._receiver.send_acks()
        for session in self._sessions:
            session.end()
        if self._header == AMQP_HEADER:
            self._connection.send(0, make("close", error=error_field(error)))

    def _on_header(self, header: bytes) -> None:
        if header != self._header:
            raise ProtocolError(f"{self.wire.peer} does not speak AMQP 1.0: it sent {header!r}")

    def _on_performative(self, channel: int, frame: Composite) -> None:
        if frame.name == "close":
            raise error_in(frame) or ConnectionLost("the broker closed the connection")
        if frame.name == "sasl-mechanisms":
            self._log_in(frame["sasl_server_mechanisms"])
        elif frame.name == "sasl-outcome":
            self._on_sasl_outcome(frame)
        elif frame.name == "open" and not self._sessions:
            self._on_open(frame)
        elif frame.name == "begin" and frame["remote_channel"] in range(len(self._sessions)):
            session = self._by_remote_channel[channel] = self._sessions[frame["remote_channel"]]
            session.begun(frame)
            self._connection.sessions[channel] = session.endpoint
        elif (
            frame.name not in ("attach", "detach", "end") or channel not in self._by_remote_channel
        ):
            raise ConditionError(ILLEGAL_STATE, f"{frame.name} is out of place")
        elif not self._closing:
            self._by_remote_channel[channel].handle(frame)

    def _log_in(self, offered: tuple[str, ...]) -> None:
        user, password = self._credentials.user, self._credentials.password
        if self._credentials.by_certificate:
            init = make("sasl-init", mechanism="EXTERNAL", initial_response=b"")
        elif "PLAIN" in offered:
            response = f"\0{user}\0{password}".encode()
            init = make("sasl-init", mechanism="PLAIN", initial_response=response)
        elif "ANONYMOUS" in offered:
            init = make("sasl-init", mechanism="ANONYMOUS")
        else:
            raise AccessRefused(f"the broker offers neither PLAIN nor ANONYMOUS: {offered!r:.200}")
        self._connection.send(0, init)

    def _on_sasl_outcome(self, outcome: Composite) -> None:
        credentials = self._credentials
        if outcome["code"] != OK:
            raise AccessRefused(f"login refused for user {credentials.user!r}")
        self._header = AMQP_HEADER
        self._connection.expects_header = True
        self._connection.send_header(AMQP_HEADER)
        host = credentials.host if credentials.vhost == "/" else VHOST_PREFIX + credentials.vhost
        frame = make(
            "open",
            container_id=f"parleymq-{secrets.token_hex(8)}",
            hostname=host or None,
            max_frame_size=MAX_FRAME_BYTES,
            idle_time_out=self._idle_ms,
            properties={"product": _DEFAULT_LIMITS.product, "version": VERSION},
        )
        self._connection.send(0, frame)

    def _on_open(self, frame: Composite) -> None:
        if (frame["properties"] or {}).get("amqp:connection-establishment-failed"):
            return
        self._connection.opened(frame, self._idle_ms, _CHANNEL_MAX)
        self._begin(self._confirmations)
        self._events.opened()

    def _begin(self, settlements: DispositionHandler) -> ClientSession:
        number = len(self._sessions)
        if number > self._connection.channel_max:
            raise LimitExceeded("the broker allows no second session, which management needs")
        session = ClientSession(self.wire, self._connection, number, settlements, self.fail)
        self._sessions.append(session)
        return session

    def _call_in_order(self, call: Callable[[], None]) -> None:
        """Run calls in order, so that an attach never overtakes the declare of its queue."""
        self._pending_calls.append(call)
        self._run_pending_calls()

    def _run_pending_calls(self) -> None:
        while self._pending_calls and not self._closing:
            if self._management is not None and self._management.is_busy():
                return
            self._pending_calls.popleft()()

    def _request(self, method: str, queue: str, body: Any) -> None:
        def send() -> None:
            self._management = self._management or ManagementClient(
                self._begin(DispositionHandler())
            )
            done = functools.partial(self._on_response, method, queue)
            self._management.request(method, path_of("queues", queue), body, done)

        self._call_in_order(send)

    def _on_response(self, method: str, queue: str, body: Any) -> None:
        if method == "DELETE":
            self._events.deleted(queue)
        else:
            match body:
                case {"message_count": int(messages), "consumer_count": int(consumers)}:
                    self._events.inspected(QueueStatus(queue, int(messages), int(consumers)))
                case _:
                    raise ProtocolError("the broker's description of a queue lacks its counts")
        self._run_pending_calls()

    def _open_sender(self, terminus: Terminus) -> None:
        session, user = self._sessions[0], self._credentials.user
        self._publisher = ClientPublisher(
            session, self._confirmations, self._events, terminus, user
        )

    def _open_receiver(self, terminus: Terminus, prefetch: int) -> None:
        session = self._sessions[0]
        address = address_of_terminus(terminus)
        self._receiver = ClientReceiver(session.channel, self._events, terminus.queue, prefetch)
        name = terminus.consumer_name or "receiver"
        source = make(
            "source", address=address, filter=filters_for(terminus.consumer_arguments) or None
        )
        session.attach(self._receiver, name, address, source=source, snd_settle_mode=SEND_UNSETTLED)
