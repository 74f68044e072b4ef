# parleymq: compiled
"""A client's requests: those that wait for an answer, and those that a reconnect must repeat."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from parleymq.stacks.kit.table import Feature
from parleymq.stacks.model.errors import NotFound, ParleyError

_OPENS: Final = {
    "open_session": "session",
    "open_producer": "producer",
    "open_consumer": "consumer",
}
_CLOSES: Final = {"close_producer": "producer", "close_consumer": "consumer"}


class ClientRequest:
    def __init__(self, name: str, fields: dict[str, Any], needs: list[Feature]) -> None:
        self.name = name
        self.fields = fields
        self.needs = needs
        self.times_sent = 0
        self.answered = False
        self.result = ""
        self.is_call = False
        """Whether it is an operation of a plugin's stack, which is never sent twice."""
        self.value = b""
        """What that operation returned, packed."""
        self.error: ParleyError | None = None
        self.then: Callable[[], None] | None = None
        """This is called if the request succeeds, before any later frame is handled."""

    def done(self) -> bool:
        return self.answered

    def finish(self, error: ParleyError | None) -> None:
        # An earlier attempt, whose answer was lost, may have removed the subscription.
        was_repeated = self.name == "unsubscribe" and self.times_sent > 1
        self.error = None if was_repeated and isinstance(error, NotFound) else error
        self.answered = True


class RequestsToReopen:
    """The requests that opened what is open now, oldest first. A reconnect repeats them."""

    def __init__(self) -> None:
        self.requests: dict[object, ClientRequest] = {}

    def note(self, request: ClientRequest) -> None:
        """Record a request that has succeeded."""
        name, fields, requests = request.name, request.fields, self.requests
        if name in _OPENS:
            requests[fields[_OPENS[name]]] = request
        elif name in _CLOSES:
            requests.pop(fields[_CLOSES[name]], None)
        elif name == "close_session":
            session = fields["session"]
            self.requests = {
                key: kept for key, kept in requests.items() if kept.fields.get("session") != session
            }
        elif name == "create_temporary":
            requests[request.result] = request
        elif name == "delete_temporary":
            requests.pop(fields["name"], None)
