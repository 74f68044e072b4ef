# parleymq: compiled
"""What one connection has open at the router, and the requests that change it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, TypeVar

from parleymq.stacks.kit.framed import FramedEndpoint
from parleymq.stacks.kit.transaction import transaction_budget
from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.errors import LimitExceeded, ProtocolError
from parleymq.stacks.model.ports.broker import FAILED, RETURNED
from parleymq.stacks.model.ports.commands import Limits

from .resumable_session import Stay
from .server_links import Inlet, Outlet, ServerSession

T = TypeVar("T")


class Desk:
    def __init__(self, end: FramedEndpoint, stay: Stay, limits: Limits, reopening: bool) -> None:
        self.stay = stay
        self.client = stay.client
        self.sessions: dict[int, ServerSession] = {}
        self.inlets: dict[int, Inlet] = {}
        self.outlets: dict[int, Outlet] = {}
        self._end = end
        self._limits = limits
        self._budget = transaction_budget()
        self._reopening = reopening
        self._gathering: list[Outlet] = []

    def flush(self) -> None:
        gathering, self._gathering = self._gathering, []
        for outlet in gathering:
            outlet.flush()

    def reopened(self) -> None:
        self._reopening = False
        self.stay.drop_waiting()

    def clear(self) -> None:
        """The connection is gone. Subscriptions that would end with it wait in the stay."""
        for number, outlet in self.outlets.items():
            outlet.abandon()
            if outlet.fleeting:
                self.stay.waiting[number] = outlet
            else:
                outlet.cancel()
        for session in self.sessions.values():
            session.roll_back(RETURNED)
        self.outlets, self.inlets, self.sessions = {}, {}, {}

    def open_session(self, fields: dict[str, Any]) -> str | None:
        _check_new(self.sessions, fields["session"], "session", self._limits.max_channels)
        self.sessions[fields["session"]] = ServerSession(
            fields.get("transacted", False), self._budget
        )
        return None

    def close_session(self, fields: dict[str, Any]) -> str | None:
        session = self._session(fields)
        del self.sessions[fields["session"]]
        self.stay.progress.commits.pop(fields["session"], None)
        for number in [n for n, outlet in self.outlets.items() if outlet.session is session]:
            outlet = self.outlets.pop(number)
            outlet.close(outlet.unsettled.next_tag)
        self.inlets = {n: inlet for n, inlet in self.inlets.items() if inlet.session is not session}
        session.roll_back(RETURNED)
        self.client.sync_settlements()
        return None

    def commit(self, fields: dict[str, Any]) -> str | None:
        self._session(fields).commit()
        self.stay.progress.commits[fields["session"]] = fields["id"]
        self.stay.save()
        self.client.sync_settlements()
        return None

    def rollback(self, fields: dict[str, Any]) -> str | None:
        self._session(fields).roll_back(FAILED)
        return None

    def open_producer(self, fields: dict[str, Any]) -> str | None:
        _check_new(self.inlets, fields["producer"], "producer", self._limits.max_links)
        destination = Destination.parse(fields["destination"])
        max_bytes = self._limits.max_message_bytes
        inlet = Inlet(self.client, self._session(fields), destination, max_bytes)
        # A producer outlasts a reconnect whatever became of its queue: each send finds that out.
        if not self._reopening:
            inlet.open()
        self.inlets[fields["producer"]] = inlet
        return None

    def close_producer(self, fields: dict[str, Any]) -> str | None:
        self.inlets.pop(fields["producer"], None)
        return None

    def open_consumer(self, fields: dict[str, Any]) -> str | None:
        number: int = fields["consumer"]
        _check_new(self.outlets, number, "consumer", self._limits.max_links)
        session = self._session(fields)
        outlet = self.stay.waiting.pop(number, None)
        if outlet is not None and outlet.fleeting:
            outlet.bind(self._end, self._gather, session)
        else:
            outlet = Outlet(self._end, self._gather, session, number)
            outlet.open(self.client, fields)
        self.outlets[number] = outlet
        return None

    def close_consumer(self, fields: dict[str, Any]) -> str | None:
        outlet = self.outlets.pop(fields["consumer"], None)
        if outlet is not None:
            outlet.close(fields["seen"])
        self.client.sync_settlements()
        return None

    def recover(self, fields: dict[str, Any]) -> str | None:
        outlet = self.outlets.get(fields["consumer"])
        if outlet is not None:
            outlet.take_back(fields["seen"], FAILED)
        return None

    def create_temporary(self, fields: dict[str, Any]) -> str | None:
        return str(Destination(self.stay.temporary_name(fields["id"]), fields["topic"]))

    def delete_temporary(self, fields: dict[str, Any]) -> str | None:
        self.client.delete_queue(Destination.parse(fields["name"]).name)
        return None

    def unsubscribe(self, fields: dict[str, Any]) -> str | None:
        self.client.unsubscribe(fields["name"])
        return None

    def _session(self, fields: dict[str, Any]) -> ServerSession:
        return known(self.sessions, fields["session"], "session")

    def _gather(self, outlet: Outlet) -> None:
        self._gathering.append(outlet)
        self._end.wire.wrote()


REQUESTS: Final[dict[str, Callable[[Desk, dict[str, Any]], str | None]]] = {
    "open_session": Desk.open_session,
    "close_session": Desk.close_session,
    "commit": Desk.commit,
    "rollback": Desk.rollback,
    "open_producer": Desk.open_producer,
    "close_producer": Desk.close_producer,
    "open_consumer": Desk.open_consumer,
    "close_consumer": Desk.close_consumer,
    "recover": Desk.recover,
    "create_temporary": Desk.create_temporary,
    "delete_temporary": Desk.delete_temporary,
    "unsubscribe": Desk.unsubscribe,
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
