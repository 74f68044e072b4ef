"""Begins, resumes, takes over and ends sessions (sections 3.1.4 and 4.1).

A session belongs to its user. Another user who gives the same client identifier has a session of
its own, so nobody can read or end somebody else's.
"""

import functools
from collections.abc import Iterator
from typing import Final

from parleymq.stacks.model.errors import ConnectionForced, ParleyError
from parleymq.stacks.mqtt.engine.packets import NEVER_EXPIRES
from parleymq.stacks.mqtt.engine.reasons import SESSION_TAKEN_OVER, MqttError
from parleymq.stacks.mqtt.engine.requests import Connect
from parleymq.stacks.mqtt.engine.sender import Sender
from parleymq.swiftlets.broker.client import BrokerClient
from parleymq.swiftlets.kernel.clock import Timer
from parleymq.swiftlets.queues.hosts.host import HostObserver, VirtualHost
from parleymq.swiftlets.queues.queue import Queue

from .context import Context, add_queue, queue_name
from .deleted_users import DeletedUsers
from .host import MqttHost
from .saved import SESSION
from .session import RouterSession, SessionOwner
from .shared import Share
from .subscriber import Subscriber
from .wills import SessionKey, Wills

_PERSISTENT_BYTES: Final = 6 * 1024
_END_COST: Final = 64


def key_of_session(session: RouterSession) -> SessionKey:
    return session.host.host.name, session.user, session.client_id


class Lifetimes(SessionOwner):
    def __init__(self, context: Context, wills: Wills) -> None:
        self.sessions: dict[SessionKey, RouterSession] = {}
        self.hosts: dict[str, MqttHost] = {}
        self.deleted_users = DeletedUsers(context, self.sessions, self._end_with_user)
        self._context = context
        self._wills = wills
        self._expiries: dict[RouterSession, Timer] = {}

    def host(self, host: VirtualHost, retained_number: int = 0) -> MqttHost:
        if host.name not in self.hosts:
            self.hosts[host.name] = MqttHost(self._context, host, retained_number)
        return self.hosts[host.name]

    def open(self, sender: Sender, client: BrokerClient, connect: Connect) -> RouterSession:
        """Whatever refuses a client comes before the change to its earlier session."""
        host, key = self.host(client.host), (client.vhost, client.user, connect.client_id)
        expiry_seconds = self._allowed(connect.expiry_seconds)
        if connect.will is not None:
            self._wills.check(client.permissions, connect.will)
        if key in self.sessions and self.deleted_users.owned(self.sessions[key]):
            self._end_with_user(self.sessions[key])
        old = self.sessions.get(key)
        if expiry_seconds and (old is None or old.saved is None):
            self._check_room(host.host, connect.client_id)
        if old is not None and old.sender is not None:
            old.sender.fail(MqttError(SESSION_TAKEN_OVER, "another connection took the session"))
            old.release_connection()
        is_resumed = old is not None and not connect.clean_start and old.expiry_seconds > 0
        if old is not None and is_resumed:
            session = old
            self._cancel_expiry(session)
        else:
            if old is not None:
                self.end(old)
            name = queue_name("session", connect.client_id, client.user) if expiry_seconds else ""
            queue = add_queue(host.host, name, True) if name else None
            session = self.add(host, client.user, connect.client_id, queue)
        self._wills.client_returned(key, is_resumed)
        session.is_present, session.expiry_seconds = is_resumed, expiry_seconds
        session.attach(sender, client)
        self._save(session)
        if connect.will is not None:
            self._wills.keep(key, host, connect.will, client.permissions.principal, expiry_seconds)
        if session.saved is not None or (old is not None and old.saved is not None):
            client.sync_all()
        return session

    def add(self, host: MqttHost, user: str, client_id: str, queue: Queue | None) -> RouterSession:
        session = RouterSession(self, host, user, client_id, queue)
        self.sessions[key_of_session(session)] = session
        if queue is not None:
            queue.make_exclusive(session)
            self._count(session, 1)
        return session

    def client_said_goodbye(
        self, session: RouterSession, keeps_will: bool, expiry_seconds: int | None
    ) -> None:
        if expiry_seconds is not None:
            session.expiry_seconds = self._allowed(expiry_seconds)
        if not keeps_will:
            self._wills.discard(key_of_session(session))

    def connection_ended(self, session: RouterSession) -> None:
        session.release_connection()
        self._wills.connection_ended(key_of_session(session), session.expiry_seconds)
        self.await_client(session, self._context.turn.now_ms())

    def await_client(self, session: RouterSession, left_at_ms: int) -> None:
        """Keep a session without a connection until it expires."""
        turn, session.left_at_ms = self._context.turn, left_at_ms
        session.expiry_seconds = self._allowed(session.expiry_seconds)
        left_ms = session.expiry_seconds * 1000 - max(0, turn.now_ms() - left_at_ms)
        if left_ms <= 0:
            self.end(session)
            return
        self._save(session)
        if session.expiry_seconds != NEVER_EXPIRES:
            expire = functools.partial(self._expire, session, left_at_ms)
            later = functools.partial(self._context.scheduler.later, expire)
            self._expiries[session] = turn.call_later(left_ms, later)

    def delete(self, session: RouterSession, error: ParleyError) -> None:
        """End a session before its time. Its client is told why, and its will is published."""
        if session.sender is not None:
            session.sender.fail(error)
        self.end(session)
        self._wills.publish(key_of_session(session))

    def end(self, session: RouterSession) -> None:
        del self.sessions[key_of_session(session)]
        self._cancel_expiry(session)
        session.release_connection()
        session.forget()
        queue = session.subscriber.queue
        if queue is not None:
            queue.make_exclusive(None)
            if not queue.deleted:
                session.host.host.delete_queue(queue)
        if session.saved is not None:
            self._count(session, -1)
        self._context.scheduler.start(session.bindings.remove_all())

    def end_host(self, name: str) -> Iterator[int]:
        if (host := self.hosts.pop(name, None)) is None:
            return
        self._wills.discard_all_of(host)
        for key in [key for key in self.sessions if key[0] == name]:
            if (session := self.sessions.get(key)) is not None:
                self.delete(session, ConnectionForced(f"vhost {name!r} was deleted"))
            yield _END_COST
        host.retained.drop()

    def _end_with_user(self, session: RouterSession) -> None:
        self._context.scheduler.spend(_END_COST)
        self._wills.discard(key_of_session(session))
        self.delete(session, ConnectionForced(f"the user {session.user!r} was deleted"))

    def _allowed(self, expiry_seconds: int) -> int:
        return min(
            expiry_seconds, self._context.settings.max_session_expiry_seconds or NEVER_EXPIRES
        )

    def _check_room(self, host: VirtualHost, client_id: str) -> None:
        host.check_queue_limit(f"of the session {client_id[:100]}")
        self._context.require_persistent_memory()

    def _count(self, session: RouterSession, change: int) -> None:
        self._context.count_memory(change * (_PERSISTENT_BYTES + 2 * len(session.client_id)), True)

    def _save(self, session: RouterSession) -> None:
        queue = session.subscriber.queue
        if session.saved is not None and queue is not None:
            names = dict(zip(("vhost", "user", "client_id"), key_of_session(session), strict=True))
            times = {"expiry_seconds": session.expiry_seconds, "left_at_ms": session.left_at_ms}
            session.saved.put(SESSION, names | times | {"queue": queue.name})

    def _cancel_expiry(self, session: RouterSession) -> None:
        if (timer := self._expiries.pop(session, None)) is not None:
            timer.cancel()

    def _expire(self, session: RouterSession, left_at_ms: int) -> None:
        if session in self._expiries and session.left_at_ms == left_at_ms:
            self._context.scheduler.spend(_END_COST)
            self.end(session)


class Deletions(HostObserver):
    """Follows the deletion of a virtual host, or of one of MQTT's queues, by someone else."""

    def __init__(self, lifetimes: Lifetimes) -> None:
        self._lifetimes = lifetimes

    def host_closing(self, host: VirtualHost) -> Iterator[int]:
        return self._lifetimes.end_host(host.name)

    def queue_deleted(self, host: VirtualHost, queue: Queue) -> None:
        owner = queue.owner
        if isinstance(owner, RouterSession):
            self._lifetimes.delete(owner, ConnectionForced("the session's queue was deleted"))
        elif isinstance(owner, Share) and owner.members and host.name in self._lifetimes.hosts:
            owner.queue()
        elif isinstance(owner, Subscriber):
            queue.make_exclusive(None)
