"""The router's end of a connection: headers, login, open, sessions and close."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, Final

import attrs

from parleymq.stacks.model.destination import QUEUE_PREFIX, TOPIC_PREFIX
from parleymq.stacks.model.errors import LimitExceeded, ParleyError, ProtocolError
from parleymq.stacks.model.formats.amqp10.values import Symbol
from parleymq.stacks.model.ports.broker import Broker, Login
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.ports.description import shown
from parleymq.stacks.model.ports.wire import Endpoint, Wire

from .addresses import VHOST_PREFIX
from .attaching import DELAYED_DELIVERY, SHARED_SUBSCRIPTIONS, ConnectedPeer
from .conditions import ILLEGAL_STATE, INVALID_FIELD, ConditionError
from .connection import ConnectionEndpoint
from .connection_context import ConnectionContext
from .containers import ContainerId, ContainerRegistry
from .dialects import dialect_of
from .frames import AMQP_HEADER, MAX_FRAME_BYTES, SASL_HEADER
from .management import ManagementNode
from .performatives import Composite, error_field, error_in, make
from .sasl import SaslServer, login_without_sasl
from .server_session import LinkCount, ServerSession
from .session import wake_links
from .transactions import Transactions

_SESSION_BYTES: Final = 2500
_LINK_BYTES: Final = 3200
_SOLE_CONNECTION: Final = "sole-connection-for-container"
_CAPABILITIES: Final = (
    "ANONYMOUS-RELAY",
    DELAYED_DELIVERY,
    SHARED_SUBSCRIPTIONS,
    "LINK_PAIR_V1_0",
    _SOLE_CONNECTION,
)


@attrs.frozen
class _OpenState:
    context: ConnectionContext
    peer: ConnectedPeer
    links: LinkCount
    transactions: Transactions


class ServerEnd(Endpoint):
    def __init__(self, wire: Wire, broker: Broker, containers: ContainerRegistry) -> None:
        super().__init__(wire)
        self._broker = broker
        self._containers = containers
        self._connection = ConnectionEndpoint(wire)
        self._sasl: SaslServer | None = None
        self._login: Login | None = None
        self._speaks_amqp = False
        self._opened: _OpenState | None = None
        self._sessions: dict[int, ServerSession] = {}

    def parse(self, data: bytes, position: int) -> int:
        try:
            position = self._connection.parse(
                self, data, position, self._on_header, self._on_performative
            )
        except ParleyError as error:
            self.fail(error)
            return len(data)
        if self._opened is not None:
            self._opened.context.flush()
        return position

    def state_bytes(self) -> int:
        links = 0 if self._opened is None else self._opened.links.used
        return len(self._sessions) * _SESSION_BYTES + links * _LINK_BYTES

    def drained(self) -> None:
        sessions = self._connection.sessions.values()
        for session in sessions:
            session.channel.send_held()
        wake_links([link for session in sessions for link in session.links.values()])

    def beat(self) -> None:
        self._connection.beat()

    def blocked(self, reason: str) -> None:
        if self._opened is not None and not reason:
            self._opened.context.unpark()

    def channels(self) -> list[dict[str, Any]]:
        return [session.describe() for session in self._sessions.values()]

    def fail(self, error: ParleyError) -> None:
        self._send_close(make("close", error=error_field(error)), str(error))

    def fell_silent(self, problem: str) -> None:
        self.fail(LimitExceeded(problem))

    def closing_steps(self) -> Iterator[None]:
        return self._closing_steps(lost=True)

    def lost(self) -> None:
        self._stop_sessions(lost=True)
        self._sasl = None
        if self._opened is not None:
            self._opened.context.close()
            self._opened.context.client.close()
            self._containers.leave(self._opened.peer.container)
            self._opened = None

    def _on_header(self, header: bytes) -> None:
        if header == SASL_HEADER and self._sasl is None:
            self._connection.send_header(header)
            self._sasl = SaslServer(self._broker, self.wire, self._connection, self._logged_in)
            return
        if header == AMQP_HEADER:
            self._login = self._login or login_without_sasl(self._broker, self.wire)
        self._connection.send_header(SASL_HEADER if self._login is None else AMQP_HEADER)
        if self._login is None:
            raise ProtocolError("this client must log in with SASL")
        if header != AMQP_HEADER:
            raise ProtocolError(f"unknown protocol header {header!r}")
        self._speaks_amqp = True

    def _logged_in(self, login: Login) -> None:
        self._login = login
        self._connection.expects_header = True

    def _on_performative(self, channel: int, frame: Composite) -> None:
        opened, name = self._opened, frame.name
        if self._sasl is not None and self._login is None:
            self._sasl.handle(frame)
        elif opened is None and name == "open":
            self._open(frame)
        elif opened is None or name not in ("begin", "attach", "detach", "end", "close"):
            raise ConditionError(ILLEGAL_STATE, f"{name} is out of place")
        elif name == "begin":
            self._begin(opened, channel, frame)
        elif name == "close":
            close = functools.partial(self._close, opened.context, frame)
            self.wire.run_steps(self._closing_steps(error_in(frame) is not None), close)
        elif channel not in self._sessions:
            raise ConditionError(ILLEGAL_STATE, f"channel {channel} has no session")
        elif name == "end":
            steps = self._sessions[channel].closing_steps(frame["error"] is not None)
            self.wire.run_steps(steps, functools.partial(self._end_session, opened, channel, frame))
        elif not (session := self._sessions[channel]).endpoint.ended:
            (session.attach if name == "attach" else session.detach)(frame)

    def _open(self, frame: Composite) -> None:
        broker, limits = self._broker, self._broker.limits
        host, properties = frame["hostname"] or "", frame["properties"] or {}
        self.wire.agent = "/".join(
            str(properties[key])[:100] for key in ("product", "version") if key in properties
        )
        self.wire.client_properties = shown(properties)
        self.wire.negotiated |= {
            "container_id": shown(frame["container_id"]),
            "heartbeat_ms": limits.heartbeat_ms,
            "frame_max": MAX_FRAME_BYTES,
            "channel_max": min(frame["channel_max"], limits.max_channels - 1),
        }
        vhost = host.removeprefix(VHOST_PREFIX) if host.startswith(VHOST_PREFIX) else "/"
        assert self._login is not None
        self._connection.opened(frame, limits.heartbeat_ms, limits.max_channels - 1)
        dialect = dialect_of(frame, limits)
        try:
            client = broker.open(self.wire, self._login, str(vhost))
        except ParleyError:
            self._speaks_amqp = dialect.may_hear_refusal
            raise
        container = ContainerId(client.vhost, client.user, str(frame["container_id"]))
        if not self._containers.join(container, _SOLE_CONNECTION in frame["desired_capabilities"]):
            client.close()
            self._refuse_container(container)
            return
        peer = ConnectedPeer(
            container=container,
            containers=self._containers,
            management=ManagementNode(client, broker.name, functools.partial(self._renew, client)),
            dialect=dialect,
        )
        context = ConnectionContext(self.wire, broker, client)
        self._opened = _OpenState(context, peer, LinkCount(limits.max_links), Transactions(client))
        about = {
            **peer.dialect.about,
            "node": broker.name,
            "queue-prefix": QUEUE_PREFIX,
            "topic-prefix": TOPIC_PREFIX,
        }
        self._send_open(
            channel_max=self._connection.channel_max,
            idle_time_out=limits.heartbeat_ms,
            offered_capabilities=_CAPABILITIES,
            properties=about,
        )

    def _renew(self, client: Client, token: bytes, done: Callable[[], None]) -> None:
        def renewed(error: ParleyError | None) -> None:
            if error is not None:
                self.fail(error)
                return
            for session in self._sessions.values():
                session.check_links_again()
            done()

        self._broker.renew(self.wire, client, token, renewed)

    def _send_open(self, **fields: Any) -> None:
        frame = make("open", container_id=self._broker.name, max_frame_size=MAX_FRAME_BYTES)
        self._connection.send(0, frame.replace(**fields))

    def _refuse_container(self, container: ContainerId) -> None:
        problem = f"the container id {container.name[:100]!r} is in use"
        info = {"invalid-field": Symbol("container-id")}
        error = make("error", condition=INVALID_FIELD, description=problem[:100], info=info)
        self._send_close(make("close", error=error), problem)

    def _begin(self, opened: _OpenState, channel: int, frame: Composite) -> None:
        if channel in self._sessions or frame["remote_channel"] is not None:
            raise ConditionError(ILLEGAL_STATE, f"a session cannot begin on channel {channel}")
        opened.context.client.open_channel()
        session = self._sessions[channel] = ServerSession(
            self._connection,
            opened.context,
            opened.transactions,
            opened.peer,
            opened.links,
            channel,
        )
        self._connection.sessions[channel] = session.endpoint
        session.begin(frame)

    def _close(self, context: ConnectionContext, frame: Composite) -> None:
        error = error_in(frame)
        self._stop_sessions(lost=error is not None)
        context.client.sync_settlements()
        problem = f"the client reported: {error}" if error else ""
        send_close = functools.partial(self._send_close, make("close"), problem)
        if context.parking.is_holding():
            # Pre-settled messages that are still held back must be published before the close.
            self.wire.pause()
            context.park(functools.partial(context.when_safe, send_close), 0)
        else:
            context.hold_until_safe(send_close)

    def _end_session(self, opened: _OpenState, channel: int, frame: Composite) -> None:
        if channel in self._sessions:
            del self._connection.sessions[channel]
            opened.context.client.close_channel()
            self._sessions.pop(channel).end(frame)

    def _closing_steps(self, lost: bool) -> Iterator[None]:
        for session in list(self._sessions.values()):
            yield from session.closing_steps(lost)

    def _stop_sessions(self, lost: bool) -> None:
        sessions, self._sessions = self._sessions, {}
        self._connection.forget_sessions()
        for session in sessions.values():
            session.endpoint.ended = True
        for session in sessions.values():
            session.stop(lost)

    def _send_close(self, close: Composite, problem: str) -> None:
        if self._opened is not None:
            self._opened.context.flush()
            self._opened.context.close()
            # 2.4.3: nothing follows a close, not even the answer to a drain.
            self._stop_sessions(lost=True)
        elif self._speaks_amqp:
            self._send_open(properties={"amqp:connection-establishment-failed": True})
        if self._speaks_amqp:
            self._connection.send(0, close)
        self._speaks_amqp = False
        self.suspended = True
        self.wire.close(problem)


class Acceptor:
    """Makes the router's ends, and keeps what they share."""

    def __init__(self) -> None:
        self._containers: dict[Broker, ContainerRegistry] = {}

    def __call__(self, wire: Wire, broker: Broker) -> ServerEnd:
        return ServerEnd(wire, broker, self._containers.setdefault(broker, ContainerRegistry()))
