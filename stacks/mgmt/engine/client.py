"""The tool's end of a conversation with one router."""

import base64
from collections import deque
from collections.abc import Mapping
from typing import Any, Protocol

import attrs

from parleymq.stacks.kit.plain import PlainCaller
from parleymq.stacks.kit.scram import ScramCaller
from parleymq.stacks.kit.table import TableStack
from parleymq.stacks.kit.verifier import Verifier
from parleymq.stacks.model.errors import AccessRefused, ParleyError, ProtocolError, error_from
from parleymq.stacks.model.ports.wire import Wire

from .sealed import SealedEnd, pack, unpack


class RelayReceiver(Protocol):
    """This receives the bytes of a conversation that is relayed to another router."""

    def received(self, data: bytes) -> None: ...
    def broke(self, error: Exception) -> None: ...


@attrs.define
class Pending:
    """This collects the router's answer to a request or a watch, as it arrives."""

    id: int
    rows: list[Any] = attrs.field(factory=list)
    updates: deque[Any] = attrs.field(factory=deque)
    done: bool = False
    value: Any = None
    unsaved: bool = False
    error: ParleyError | None = None


class ClientEnd(SealedEnd):
    def __init__(
        self,
        wire: Wire,
        stack: TableStack,
        user: str,
        password: str,
        expected_router: str,
        plain: PlainCaller | None = None,
    ) -> None:
        """`expected_router` is the router that must answer. If it is empty, any router may.

        `plain` replaces the SCRAM login of the user and the password.
        """
        super().__init__(wire, stack, True)
        self.router = ""
        self.release = 0
        self.error: ParleyError | None = None
        self._expected_router = expected_router
        self._password = password
        self._caller = plain or ScramCaller(user, password)
        self._verifier: Verifier | None = None
        self._welcomed_at_ms = 0
        self._last_id = 0
        self._pending: dict[int, Pending] = {}
        self._lines: dict[int, RelayReceiver] = {}
        self._send_login(self._caller.opening)

    def request(
        self, operation: str, vhost: str, path: str, arguments: Mapping[str, Any], timeout_ms: int
    ) -> Pending:
        deadline_ms = self.wire.monotonic_ms() - self._welcomed_at_ms + timeout_ms
        fields = {"operation": operation, "deadline_ms": deadline_ms}
        return self._ask("request", vhost, path, arguments, fields)

    def watch(
        self, vhost: str, path: str, arguments: Mapping[str, Any], interval_ms: int
    ) -> Pending:
        return self._ask("watch", vhost, path, arguments, {"interval_ms": interval_ms})

    def unwatch(self, pending: Pending) -> None:
        if self._pending.pop(pending.id, None) is not None:
            self.send_sealed("unwatch", id=pending.id)

    def call(self, router: str, line: RelayReceiver) -> int:
        self._last_id += 1
        self._lines[self._last_id] = line
        self.send_sealed("call", line=self._last_id, router=router)
        return self._last_id

    def relay(self, line: int, data: bytes, ttl_ms: int) -> None:
        self.send_sealed("relay", line=line, data=data, ttl_ms=ttl_ms)

    def hang_up(self, line: int) -> None:
        if self._lines.pop(line, None) is not None:
            self.send_sealed("hang_up", line=line)

    def beat(self) -> None:
        self.send_sealed("heartbeat")

    def fail(self, error: ParleyError) -> None:
        self.error = self.error or error

    def handle_clear(self, name: str, fields: dict[str, Any]) -> None:
        if name == "closed":
            raise error_from(fields["code"], fields["reason"])
        if name == "challenge" and self._verifier is None:
            self.transcript.append(fields["data"])
            self._send_login(self._caller.respond(fields["data"]))
            parts = dict(part.split(b"=", 1) for part in fields["data"].split(b","))
            self._verifier = Verifier.of(
                self._password, base64.b64decode(parts[b"s"]), int(parts[b"i"])
            )
        elif name == "accepted" and (self._verifier or isinstance(self._caller, PlainCaller)):
            self._caller.verify(fields["proof"])
            self.transcript.append(fields["proof"])
            self.start_sealing(self._verifier)
        else:
            raise ProtocolError(f"{name} is out of place in a login")

    def handle_sealed(self, name: str, fields: dict[str, Any]) -> None:
        if name == "welcome":
            # A router on the way could lead the login to another one that knows the same password.
            if self._expected_router not in ("", fields["router"]):
                raise AccessRefused(
                    f"{fields['router']!r} answered in place of {self._expected_router!r}"
                )
            self.router, self.release = fields["router"], fields["release"]
            self._welcomed_at_ms = self.wire.monotonic_ms()
        elif name == "relay" and fields["line"] in self._lines:
            self._lines[fields["line"]].received(fields["data"])
        elif name == "hang_up" and fields["line"] in self._lines:
            self._lines.pop(fields["line"]).broke(error_from(fields["code"], fields["reason"]))
        elif fields.get("id") in self._pending:
            self._answered(self._pending[fields["id"]], name, fields)

    def _send_login(self, data: bytes) -> None:
        self.transcript.append(data)
        self.send("login", {"data": data})

    def _ask(
        self, name: str, vhost: str, path: str, arguments: Mapping[str, Any], fields: dict[str, Any]
    ) -> Pending:
        self._last_id += 1
        self.send_sealed(
            name, id=self._last_id, vhost=vhost, path=path, arguments=pack(arguments), **fields
        )
        pending = self._pending[self._last_id] = Pending(self._last_id)
        return pending

    def _answered(self, pending: Pending, name: str, fields: dict[str, Any]) -> None:
        if name == "part":
            if not isinstance(rows := unpack(fields["value"]), list):
                raise ProtocolError("a part of a reply must be a list")
            pending.rows += rows
        elif name == "update":
            pending.updates.append(unpack(fields["value"]))
        else:
            if name == "reply":
                pending.value, pending.unsaved = unpack(fields["value"]), fields["unsaved"]
            else:
                pending.error = error_from(fields["code"], fields["reason"])
            pending.done = True
            del self._pending[pending.id]
