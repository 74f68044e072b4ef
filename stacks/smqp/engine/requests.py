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


class Request:
    def __init__(self, name: str, fields: dict[str, Any], needs: list[Feature]) -> None:
        self.name = name
        self.fields = fields
        self.needs = needs
        self.sendings = 0
        self.answered = False
        self.result = ""
        self.is_call = False
        """It is an operation of a plugin's stack, so it is never sent twice."""
        self.value = b""
        """What that operation returned, packed."""
        self.error: ParleyError | None = None
        self.then: Callable[[], None] | None = None
        """Called if the router says yes, before any later frame is handled."""

    def done(self) -> bool:
        return self.answered

    def finish(self, error: ParleyError | None) -> None:
        # The first sending may have removed it, and its answer was lost.
        was_repeated = self.name == "unsubscribe" and self.sendings > 1
        self.error = None if was_repeated and isinstance(error, NotFound) else error
        self.answered = True


class Standing:
    """The requests that made what is open now, oldest first."""

    def __init__(self) -> None:
        self.requests: dict[object, Request] = {}

    def note(self, request: Request) -> None:
        """The router has said yes to it."""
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
