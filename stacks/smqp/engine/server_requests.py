# parleymq: compiled
"""What one connection has open at the router, and the requests that change it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, Final, TypeVar

from parleymq.stacks.kit.framed import FramedEndpoint
from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.errors import LimitExceeded, ParleyError, ProtocolError
from parleymq.stacks.model.ports.commands import ConnectionLimits
from parleymq.stacks.model.ports.consuming import FAILED, RETURNED
from parleymq.stacks.model.ports.sends import Committed
from parleymq.stacks.model.ports.wire import CLOSED_AT_ONCE

from .resumable_session import ResumableSession
from .server_links import IncomingLink, OutgoingLink, ServerSession

T = TypeVar("T")

_SESSION_BYTES: Final = 300
_PRODUCER_BYTES: Final = 1000
_CONSUMER_BYTES: Final = 2000


class ConnectionState:
    def __init__(
        self,
        end: FramedEndpoint,
        resumable: ResumableSession,
        limits: ConnectionLimits,
        reopening: bool,
    ) -> None:
        self.resumable = resumable
        self.client = resumable.client
        self.sessions: dict[int, ServerSession] = {}
        self.incoming_links: dict[int, IncomingLink] = {}
        self.outgoing_links: dict[int, OutgoingLink] = {}
        self._end = end
        self._limits = limits
        self._reopening = reopening
        self._to_flush: list[OutgoingLink] = []

    def flush(self) -> None:
        to_flush, self._to_flush = self._to_flush, []
        for outgoing in to_flush:
            outgoing.flush()

    def memory_bytes(self) -> int:
        return (
            len(self.sessions) * _SESSION_BYTES
            + len(self.incoming_links) * _PRODUCER_BYTES
            + len(self.outgoing_links) * _CONSUMER_BYTES
        )

    def reopened(self) -> Iterator[None]:
        """Drop, in steps, the subscriptions that the client has not reopened."""
        self._reopening = False
        waiting = self.resumable.waiting
        while waiting:
            waiting.popitem()[1].cancel()
            yield None

    def session_closing_steps(self, fields: dict[str, Any]) -> Iterator[None]:
        """Before `close_session`, cancel its consumers. What they hold goes back only after."""
        session = self._session(fields)
        for number, outgoing in list(self.outgoing_links.items()):
            if outgoing.session is session:
                outgoing.owns_queue = False
                outgoing.cancel()
                if not outgoing.unsettled.count:
                    self.outgoing_links.pop(number, None)
                yield None

    def closing_steps(self, may_resume: bool) -> Iterator[None]:
        """Before `clear`, let go of the links that have nothing to give back."""
        while len(self.incoming_links) > CLOSED_AT_ONCE:
            self.incoming_links.popitem()
            yield None
        for number in reversed(list(self.outgoing_links)):
            if len(self.outgoing_links) <= CLOSED_AT_ONCE:
                return
            outgoing = self.outgoing_links[number]
            if not outgoing.unsettled.count:
                del self.outgoing_links[number]
                self._abandon(number, outgoing, may_resume)
            yield None

    def clear(self) -> None:
        """Close all that a lost connection had open.

        Subscriptions that would end with it wait in the resumable session.
        """
        for number, outgoing in self.outgoing_links.items():
            self._abandon(number, outgoing, True)
        for session in self.sessions.values():
            session.roll_back(RETURNED)
        self.outgoing_links, self.incoming_links, self.sessions = {}, {}, {}
        self._to_flush = []

    def open_session(self, fields: dict[str, Any]) -> str | None:
        _check_new(self.sessions, fields["session"], "session", self._limits.max_channels)
        self.client.open_channel()
        self.sessions[fields["session"]] = ServerSession(
            fields.get("transacted", False), self.client
        )
        return None

    def close_session(self, fields: dict[str, Any]) -> str | None:
        session = self._session(fields)
        del self.sessions[fields["session"]]
        self.client.close_channel()
        self.resumable.progress.commits.pop(fields["session"], None)
        for number in [
            n for n, outgoing in self.outgoing_links.items() if outgoing.session is session
        ]:
            outgoing = self.outgoing_links.pop(number)
            outgoing.close(outgoing.unsettled.next_tag)
        self.incoming_links = {
            n: incoming
            for n, incoming in self.incoming_links.items()
            if incoming.session is not session
        }
        session.roll_back(RETURNED)
        self.client.sync_settlements()
        return None

    def commit(self, fields: dict[str, Any], done: Committed) -> None:
        """This is not among the `REQUESTS`, since a large commit is answered in a later turn."""
        session = self._session(fields)
        self.resumable.committing = session.transaction
        session.commit(functools.partial(self._committed, fields, done))

    def _committed(
        self, fields: dict[str, Any], done: Committed, error: ParleyError | None
    ) -> None:
        self.resumable.committing = None
        if error is None:
            self.resumable.progress.commits[fields["session"]] = fields["id"]
            self.resumable.save()
            self.client.sync_settlements()
        done(error)

    def rollback(self, fields: dict[str, Any]) -> str | None:
        self._session(fields).roll_back(FAILED)
        return None

    def open_producer(self, fields: dict[str, Any]) -> str | None:
        _check_new(self.incoming_links, fields["producer"], "producer", self._limits.max_links)
        destination = Destination.parse(fields["destination"])
        max_bytes = self._limits.max_message_bytes
        incoming = IncomingLink(self.client, self._session(fields), destination, max_bytes)
        # A producer outlasts a reconnect whatever became of its queue: each send finds that out.
        if not self._reopening:
            incoming.open()
        self.incoming_links[fields["producer"]] = incoming
        return None

    def close_producer(self, fields: dict[str, Any]) -> str | None:
        self.incoming_links.pop(fields["producer"], None)
        return None

    def open_consumer(self, fields: dict[str, Any]) -> str | None:
        number: int = fields["consumer"]
        _check_new(self.outgoing_links, number, "consumer", self._limits.max_links)
        session = self._session(fields)
        outgoing = self.resumable.waiting.pop(number, None)
        if outgoing is not None and outgoing.owns_queue:
            outgoing.bind(self._end, self._flush_later, session)
        else:
            outgoing = OutgoingLink(self._end, self._flush_later, session, number)
            outgoing.open(self.client, fields)
        self.outgoing_links[number] = outgoing
        return None

    def close_consumer(self, fields: dict[str, Any]) -> str | None:
        outgoing = self.outgoing_links.pop(fields["consumer"], None)
        if outgoing is not None:
            outgoing.close(fields["seen"])
        self.client.sync_settlements()
        return None

    def recover(self, fields: dict[str, Any]) -> str | None:
        outgoing = self.outgoing_links.get(fields["consumer"])
        if outgoing is not None:
            outgoing.take_back(fields["seen"], FAILED)
        return None

    def create_temporary(self, fields: dict[str, Any]) -> str | None:
        return str(Destination(self.resumable.temporary_name(fields["id"]), fields["topic"]))

    def delete_temporary(self, fields: dict[str, Any]) -> str | None:
        self.client.delete_queue(Destination.parse(fields["name"]).name)
        return None

    def unsubscribe(self, fields: dict[str, Any]) -> str | None:
        self.client.unsubscribe(fields["name"])
        return None

    def _abandon(self, number: int, outgoing: OutgoingLink, may_resume: bool) -> None:
        outgoing.abandon()
        if may_resume and outgoing.owns_queue:
            self.resumable.waiting[number] = outgoing
        else:
            outgoing.cancel()

    def _session(self, fields: dict[str, Any]) -> ServerSession:
        return known(self.sessions, fields["session"], "session")

    def _flush_later(self, outgoing: OutgoingLink) -> None:
        self._to_flush.append(outgoing)
        self._end.wire.wrote()


REQUESTS: Final[dict[str, Callable[[ConnectionState, dict[str, Any]], str | None]]] = {
    "open_session": ConnectionState.open_session,
    "close_session": ConnectionState.close_session,
    "rollback": ConnectionState.rollback,
    "open_producer": ConnectionState.open_producer,
    "close_producer": ConnectionState.close_producer,
    "open_consumer": ConnectionState.open_consumer,
    "close_consumer": ConnectionState.close_consumer,
    "recover": ConnectionState.recover,
    "create_temporary": ConnectionState.create_temporary,
    "delete_temporary": ConnectionState.delete_temporary,
    "unsubscribe": ConnectionState.unsubscribe,
}


def known(table: dict[int, T], number: int, what: str) -> T:
    if number not in table:
        raise ProtocolError(f"there is no {what} {number}")
    return table[number]


def _check_new(table: dict[int, Any], number: int, what: str, limit: int) -> None:
    if number in table:
        raise ProtocolError(f"{what} {number} is already open")
    if len(table) >= limit:
        raise LimitExceeded(f"a connection is limited to {limit} {what}s")
