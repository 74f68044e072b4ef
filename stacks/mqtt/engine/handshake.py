"""From CONNECT to CONNACK (sections 3.1 and 3.2), and enhanced authentication (section 4.12).

An authentication method is the name of a SASL mechanism.
"""

import functools
import secrets
from collections.abc import Callable
from typing import Any, Final

import attrs

from parleymq.stacks.kit.plain import PLAIN
from parleymq.stacks.kit.sasl import step_login
from parleymq.stacks.model.errors import AccessRefused, NotFound, ParleyError, ProtocolError
from parleymq.stacks.model.ports.broker import Login

from . import packets, properties, reasons
from .ports import Session, Sessions
from .properties import Properties
from .reasons import MqttError
from .requests import Connect
from .sender import MAX_ALIASES, Sender

_EXTERNAL: Final = "EXTERNAL"
_ANONYMOUS: Final = "ANONYMOUS"
_SILENCE_MS_PER_SECOND: Final = 1500

Accepted = Callable[[Login], None]


@functools.lru_cache(maxsize=64)
def _negotiated(mechanism: str, keep_alive_seconds: int) -> dict[str, Any]:
    """Connections share this, since a fleet has few different values and nothing changes it."""
    return {"mechanism": mechanism, "heartbeat_ms": keep_alive_seconds * 1000}


class Authentication:
    """One connection's logins by the method that its CONNECT has named."""

    def __init__(self, sessions: Sessions, sender: Sender, method: str) -> None:
        if method not in sessions.broker.mechanisms(sender.wire):
            offered = ", ".join(sessions.broker.mechanisms(sender.wire))
            problem = f"the authentication method {method[:40]!r} is not one of {offered}"
            raise MqttError(reasons.BAD_AUTHENTICATION_METHOD, problem)
        self._broker = sessions.broker
        self._sender = sender
        self._method = method
        self._login: Login | None = None

    def begin(self, found: Properties, accepted: Accepted) -> None:
        self._login = self._broker.login(self._sender.wire, self._method)
        self._step(self._login, found, accepted)

    def on_auth(self, reason: int, found: Properties, accepted: Accepted) -> None:
        if found.get(properties.AUTHENTICATION_METHOD) != self._method:
            raise ProtocolError("AUTH names another method than CONNECT did")
        if reason == reasons.CONTINUE_AUTHENTICATION and self._login is not None:
            self._step(self._login, found, accepted)
        elif reason == reasons.REAUTHENTICATE and self._login is None and self._sender.is_accepted:
            self.begin(found, accepted)
        else:
            raise ProtocolError("AUTH came out of turn")

    def renewed(self, session: Session, login: Login) -> None:
        try:
            session.renew(login)
        except ParleyError as error:
            self._sender.fail(error)
        else:
            self._sender.send(packets.AUTH, bytes([reasons.SUCCESS]), self.told(login.reply))

    def told(self, data: bytes) -> Properties:
        """Return the properties that carry the router's part of the exchange."""
        named: Properties = {properties.AUTHENTICATION_METHOD: self._method}
        return named | {properties.AUTHENTICATION_DATA: data} if data else named

    def _step(self, login: Login, found: Properties, accepted: Accepted) -> None:
        def challenge(data: bytes) -> None:
            front = bytes([reasons.CONTINUE_AUTHENTICATION])
            self._sender.send(packets.AUTH, front, self.told(data))

        def accept(login: Login) -> None:
            self._login = None
            if not self._sender.is_closed:
                accepted(login)

        response = found.get(properties.AUTHENTICATION_DATA, b"")
        step_login(login, response, challenge, accept, self._sender.fail)


class Handshake:
    """`opened` is given the session as soon as there is one, which may be before CONNACK."""

    def __init__(
        self,
        sessions: Sessions,
        sender: Sender,
        connect: Connect,
        opened: Callable[[Session], None],
    ) -> None:
        sender.limit(connect.properties)
        self._sessions = sessions
        self._sender = sender
        self._connect = connect
        self._opened = opened
        self._vhost, self._user = sessions.split_user_name(connect.user_name)
        self._is_paused = False
        method = connect.properties.get(properties.AUTHENTICATION_METHOD)
        self.authentication = None if method is None else Authentication(sessions, sender, method)

    def start(self) -> None:
        connect, table, wire = self._connect, self._sender.table, self._sender.wire
        # Only a version with properties can tell a client the identifier of its lasting session.
        may_assign = table.assigns_client_ids and (connect.clean_start or table.properties)
        if not connect.client_id and not may_assign:
            raise MqttError(reasons.CLIENT_IDENTIFIER_NOT_VALID, "the client identifier is empty")
        if self.authentication is not None:
            self.authentication.begin(connect.properties, self.accept)
            return
        mechanism, response = PLAIN, b"\0%b\0%b" % (self._user.encode(), connect.password or b"")
        if not connect.password and wire.certified_name and self._user in ("", wire.certified_name):
            mechanism, response = _EXTERNAL, b""
        elif not connect.password and not self._user:
            mechanism, response = _ANONYMOUS, b""
        reason = reasons.BAD_USER_NAME_OR_PASSWORD if response else reasons.NOT_AUTHORIZED
        refuse = functools.partial(self._refuse, reason)
        login = self._sessions.broker.login(wire, mechanism)
        step_login(login, response, lambda challenge: None, self.accept, refuse)

    def accept(self, login: Login) -> None:
        sender, connect = self._sender, self._connect
        if sender.is_closed:
            return
        if not connect.client_id:
            connect = attrs.evolve(connect, client_id=secrets.token_hex(11))
        try:
            session = self._sessions.open(sender, login, self._vhost, connect)
        except (AccessRefused, NotFound) as error:
            self._refuse(reasons.NOT_AUTHORIZED, error)
            return
        except ParleyError as error:
            sender.fail(error)
            return
        self._opened(session)
        session.when_safe(functools.partial(self._acknowledge, session, login.reply))
        if not sender.is_accepted and not sender.is_closed:
            self._is_paused = True
            sender.wire.pause()

    def _refuse(self, reason: int, error: ParleyError) -> None:
        self._sender.fail(MqttError(reason, str(error)))

    def _acknowledge(self, session: Session, login_reply: bytes) -> None:
        sender, seconds = self._sender, self._connect.keep_alive_seconds
        is_present = session.is_present and sender.table.tells_session_present
        told = self._properties(session, login_reply)
        sender.send(packets.CONNACK, bytes([is_present, reasons.SUCCESS]), told)
        if sender.is_closed:
            return
        sender.is_accepted = True
        sender.wire.negotiated = _negotiated(sender.wire.negotiated.get("mechanism", ""), seconds)
        # Some clients ignore the server's keep alive, so a client's own longer one is allowed.
        sender.wire.established(0, seconds * _SILENCE_MS_PER_SECOND)
        session.start()
        if self._is_paused:
            sender.wire.resume()

    def _properties(self, session: Session, login_reply: bytes) -> Properties:
        sessions, connect = self._sessions, self._connect
        told: Properties = {
            properties.RECEIVE_MAXIMUM: sessions.receive_maximum,
            properties.TOPIC_ALIAS_MAXIMUM: MAX_ALIASES,
        }
        if sessions.broker.limits.max_message_bytes < packets.MAX_REMAINING_BYTES:
            told[properties.MAXIMUM_PACKET_SIZE] = sessions.broker.limits.max_message_bytes
        if not connect.client_id:
            told[properties.ASSIGNED_CLIENT_IDENTIFIER] = session.client_id
        if session.expiry_seconds != connect.expiry_seconds:
            told[properties.SESSION_EXPIRY] = session.expiry_seconds
        if 0 < sessions.keep_alive_seconds < connect.keep_alive_seconds:
            told[properties.SERVER_KEEP_ALIVE] = sessions.keep_alive_seconds
        return told | self.authentication.told(login_reply) if self.authentication else told
