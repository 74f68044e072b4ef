"""Opens a connection: properties, login, tune and open. Later, it renews the login's secret."""

import functools
import platform
from collections.abc import Callable
from typing import Any, Final

from parleymq.stacks.kit.identity import VERSION
from parleymq.stacks.kit.plain import PLAIN
from parleymq.stacks.kit.sasl import step_login
from parleymq.stacks.model.errors import ParleyError, ProtocolError
from parleymq.stacks.model.ports.broker import Broker, Login
from parleymq.stacks.model.ports.wire import Wire

from .codec import encode
from .codes import Code
from .peer import Peer, write
from .ports import StreamService

MAX_FRAME_BYTES: Final = 1024 * 1024
REFUSAL_DELAY_MS: Final = 3000
"""As in RabbitMQ. Without it, a client that reconnects by itself would try again without pause."""
_MIN_FRAME_BYTES: Final = 64
_DELAYED: Final = (
    Code.AUTHENTICATION_FAILURE,
    Code.AUTHENTICATION_FAILURE_LOOPBACK,
    Code.VIRTUAL_HOST_ACCESS_FAILURE,
)
_NEXT: Final = {
    "": ("peer_properties",),
    "peer_properties": ("sasl_handshake",),
    "sasl_handshake": ("sasl_handshake", "sasl_authenticate"),
    "sasl_authenticate": ("sasl_authenticate",),
    "login": ("tune", "tune_response"),
    "tune": ("open",),
}
"""The commands that may follow each step."""


class Handshake:
    def __init__(self, wire: Wire, broker: Broker, service: StreamService) -> None:
        self._wire = wire
        self._broker = broker
        self._service = service
        self._step = ""
        self._login: Login | None = None
        self._mechanism = ""
        self._claimed_user = b""
        self._frame_max = MAX_FRAME_BYTES
        self._heartbeat_ms = 0

    def handle(self, name: str, fields: dict[str, Any]) -> Peer | None:
        """Return the peer once the connection is open."""
        if name not in _NEXT[self._step]:
            raise ProtocolError(f"expected {_NEXT[self._step][-1]}, got {name}")
        self._step = name.removesuffix("_response")
        answer = functools.partial(self._answer, name, fields.get("correlation", 0))
        if name == "peer_properties":
            self._note_properties(fields["properties"])
            answer(Code.OK, properties=self._properties())
        elif name == "sasl_handshake":
            answer(Code.OK, mechanisms=self._mechanisms())
        elif name == "sasl_authenticate":
            self._log_in(fields["mechanism"], fields["response"], answer)
        elif name == "open":
            return self._open(fields["vhost"], answer)
        else:
            self._tune(fields["frame_max"], fields["heartbeat"])
        return None

    def renew(self, peer: Peer, fields: dict[str, Any], then: Callable[[], None]) -> None:
        """A second SaslAuthenticate brings a new token or password. A refusal is final."""
        answer = functools.partial(self._answer, "sasl_authenticate", fields["correlation"])
        user, secret = _split_plain(fields["response"])

        def renewed(error: ParleyError | None) -> None:
            if error is None:
                answer(Code.OK)
                then()
            else:
                self._refuse(answer, Code.AUTHENTICATION_FAILURE, str(error))

        if fields["mechanism"] != self._mechanism:
            problem = f"the login used {self._mechanism}, so a new secret must too"
            self._refuse(answer, Code.SASL_CANNOT_CHANGE_MECHANISM, problem)
        elif self._mechanism != PLAIN:
            self._refuse(answer, Code.SASL_ERROR, f"{self._mechanism} has no secret to renew")
        elif user not in (self._claimed_user, peer.client.user.encode()):
            problem = "the new secret is another user's"
            self._refuse(answer, Code.SASL_CANNOT_CHANGE_USERNAME, problem)
        else:
            self._broker.renew(self._wire, peer.client, secret, renewed)

    def _answer(self, name: str, correlation: int, code: Code, **fields: Any) -> None:
        fields |= {"correlation": correlation, "code": code}
        write(self._wire, encode(f"{name}_response", fields))

    def _refuse(self, answer: Callable[..., None], code: Code, problem: str) -> None:
        def end() -> None:
            answer(code)
            self._wire.close(problem)

        if code in _DELAYED:
            self._wire.pause()
            self._wire.call_later(REFUSAL_DELAY_MS, end)
        else:
            end()

    def _note_properties(self, properties: dict[str, str]) -> None:
        about = (properties.get(key) for key in ("product", "version", "connection_name"))
        self._wire.agent = " ".join(part[:100] for part in about if part)
        self._wire.client_properties = properties

    def _properties(self) -> dict[str, str]:
        return {
            "cluster_name": self._broker.cluster_name(),
            "platform": f"Python {platform.python_version()}",
            "product": self._broker.limits.product,
            "version": self._broker.limits.product_version,
            "parleymq_version": VERSION,
        }

    def _mechanisms(self) -> list[str]:
        return list(dict.fromkeys([PLAIN, *self._broker.mechanisms(self._wire)]))

    def _log_in(self, mechanism: str, response: bytes, answer: Callable[..., None]) -> None:
        if self._login is None:
            if mechanism not in self._mechanisms():
                problem = f"the mechanism {mechanism[:40]!r} is not offered"
                self._refuse(answer, Code.SASL_MECHANISM_NOT_SUPPORTED, problem)
                return
            if mechanism == PLAIN and response.count(b"\0") < 2:
                self._refuse(answer, Code.SASL_ERROR, "a PLAIN response needs a user and a secret")
                return
            self._mechanism, self._claimed_user = mechanism, _split_plain(response)[0]
            self._login = self._broker.login(self._wire, mechanism)

        def accept(login: Login) -> None:
            self._step = "login"
            answer(Code.OK, challenge=login.reply)
            seconds = min(-(-self._broker.limits.heartbeat_ms // 1000), 0x7FFFFFFF)
            write(self._wire, encode("tune", {"frame_max": MAX_FRAME_BYTES, "heartbeat": seconds}))

        def refuse(error: ParleyError) -> None:
            is_remote = not self._wire.loopback and self._service.needs_loopback(error)
            code = (
                Code.AUTHENTICATION_FAILURE_LOOPBACK if is_remote else Code.AUTHENTICATION_FAILURE
            )
            self._refuse(answer, code, str(error))

        def challenge(data: bytes) -> None:
            answer(Code.SASL_CHALLENGE, challenge=data)

        step_login(self._login, response, challenge, accept, refuse)

    def _tune(self, frame_max: int, heartbeat_seconds: int) -> None:
        if 0 < frame_max < _MIN_FRAME_BYTES:
            raise ProtocolError(f"a frame size of {frame_max} is under {_MIN_FRAME_BYTES}")
        self._frame_max = min(frame_max or MAX_FRAME_BYTES, MAX_FRAME_BYTES)
        self._heartbeat_ms = 1000 * heartbeat_seconds
        self._wire.negotiated |= {"heartbeat_ms": self._heartbeat_ms, "frame_max": self._frame_max}

    def _open(self, vhost: str, answer: Callable[..., None]) -> Peer | None:
        login, self._login = self._login, None
        assert login is not None
        try:
            client = self._broker.open(self._wire, login, vhost)
        except ParleyError as error:
            self._refuse(answer, Code.VIRTUAL_HOST_ACCESS_FAILURE, str(error))
            return None
        self._wire.established(self._heartbeat_ms // 2, self._heartbeat_ms * 2)
        host, port = self._service.advertised_address(self._wire)
        answer(Code.OK, properties={"advertised_host": host, "advertised_port": str(port)})
        return Peer(self._wire, client, self._frame_max)


def _split_plain(response: bytes) -> tuple[bytes, bytes]:
    """Return the user and the secret of a PLAIN response."""
    user, _, secret = response.partition(b"\0")[2].partition(b"\0")
    return user, secret
