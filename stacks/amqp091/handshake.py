"""Opens a connection at the router's end (section 2.2.4): start, secure, tune and open."""

import platform
from collections.abc import Callable
from typing import Any, Final

from parleymq.stacks.kit.sasl import step_login
from parleymq.stacks.model.errors import AccessRefused, ParleyError
from parleymq.stacks.model.formats.amqp091.field_tables import FieldReader
from parleymq.stacks.model.ports.broker import Broker, Login
from parleymq.stacks.model.ports.client import Client

from .errors import COMMAND_INVALID, NOT_ALLOWED, AmqpError
from .frames import DEFAULT_FRAME_BYTES, MIN_FRAME_BYTES, Amqp091Endpoint

_CAPABILITIES: Final = (
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
)


class Handshake:
    def __init__(
        self,
        endpoint: Amqp091Endpoint,
        broker: Broker,
        opened: Callable[[Client, dict[str, Any], int], None],
    ) -> None:
        """`opened` is given the client, its capabilities and the negotiated channel_max."""
        self.capabilities: dict[str, Any] = {}
        self.channel_max = broker.limits.max_channels
        self._endpoint = endpoint
        self._broker = broker
        self._opened = opened
        self._expected = "connection.start-ok"
        self._login = Login()
        self._heartbeat_ms = 0

    def start(self) -> None:
        broker = self._broker
        properties = {
            "capabilities": dict.fromkeys(_CAPABILITIES, True),
            "cluster_name": broker.cluster_name(),
            "copyright": "Copyright (c) the ParleyMQ authors",
            "information": "Licensed under the MIT License",
            "platform": f"Python {platform.python_version()}",
            "product": broker.limits.product,
            "version": broker.limits.product_version,
        }
        # Some clients take the first mechanism they know, and not all of them can do SCRAM.
        mechanisms = dict.fromkeys(["PLAIN", "AMQPLAIN", *broker.mechanisms(self._endpoint.wire)])
        offer = {"mechanisms": " ".join(mechanisms).encode(), "locales": b"en_US"}
        self._endpoint.send(0, "connection.start", {"minor": 9, "properties": properties, **offer})

    def handle(self, name: str, fields: dict[str, Any]) -> None:
        if name != self._expected:
            raise AmqpError(COMMAND_INVALID, f"expected {self._expected}, got {name}")
        if name == "connection.start-ok":
            self._log_in(fields)
        elif name == "connection.secure-ok":
            self._step(fields["response"])
        elif name == "connection.tune-ok":
            self._tune(fields)
        else:
            self._open(fields["vhost"])

    def _log_in(self, fields: dict[str, Any]) -> None:
        wire, properties = self._endpoint.wire, fields["properties"]
        if isinstance(properties.get("capabilities"), dict):
            self.capabilities = properties["capabilities"]
        about = (properties.get(key) for key in ("product", "version", "connection_name"))
        wire.agent = " ".join(str(part)[:100] for part in about if part)
        wire.client_properties = properties
        mechanism, response = fields["mechanism"], fields["response"]
        wire.negotiated["mechanism"] = mechanism
        if mechanism == "AMQPLAIN":
            mechanism, response = "PLAIN", _as_plain(response)
        self._login = self._broker.login(wire, mechanism)
        self._step(response)

    def _step(self, response: bytes) -> None:
        step_login(self._login, response, self._challenge, self._logged_in, self._refuse)

    def _challenge(self, data: bytes) -> None:
        self._expected = "connection.secure-ok"
        self._endpoint.send(0, "connection.secure", {"challenge": data})

    def _logged_in(self, login: Login) -> None:
        self._expected = "connection.tune-ok"
        limits = self._broker.limits
        seconds = min(-(-limits.heartbeat_ms // 1000), 0xFFFF)
        sizes = {"channel_max": limits.max_channels, "frame_max": DEFAULT_FRAME_BYTES}
        self._endpoint.send(0, "connection.tune", {"heartbeat": seconds, **sizes})

    def _refuse(self, error: ParleyError) -> None:
        if self.capabilities.get("authentication_failure_close"):
            self._endpoint.fail(error)
        else:
            self._endpoint.wire.close(str(error))

    def _tune(self, fields: dict[str, Any]) -> None:
        frame_max = fields["frame_max"] or DEFAULT_FRAME_BYTES
        if not MIN_FRAME_BYTES <= frame_max <= DEFAULT_FRAME_BYTES:
            allowed = f"from {MIN_FRAME_BYTES} to {DEFAULT_FRAME_BYTES}"
            raise AmqpError(NOT_ALLOWED, f"negotiated frame_max = {frame_max} is not {allowed}")
        self._endpoint.frame_max = frame_max
        self.channel_max = min(fields["channel_max"] or self.channel_max, self.channel_max)
        self._heartbeat_ms = 1000 * fields["heartbeat"]
        self._endpoint.wire.negotiated |= {
            "heartbeat_ms": self._heartbeat_ms,
            "frame_max": frame_max,
            "channel_max": self.channel_max,
        }
        self._expected = "connection.open"

    def _open(self, vhost: str) -> None:
        try:
            client = self._broker.open(self._endpoint.wire, self._login, vhost)
        except ParleyError as error:
            raise AmqpError(NOT_ALLOWED, str(error)) from error
        self._endpoint.wire.established(self._heartbeat_ms // 2, self._heartbeat_ms * 2)
        self._endpoint.send(0, "connection.open-ok", {})
        self._opened(client, self.capabilities, self.channel_max)


def _as_plain(response: bytes) -> bytes:
    """Convert an AMQPLAIN response, which is a field table without its length, to PLAIN."""
    table = len(response).to_bytes(4, "big") + response
    try:
        fields = FieldReader(table, 0, len(table)).table()
    except ParleyError:
        fields = {}
    user, password = fields.get("LOGIN"), fields.get("PASSWORD")
    if not isinstance(user, str) or not isinstance(password, str):
        raise AccessRefused("the AMQPLAIN response must have a LOGIN and a PASSWORD")
    return f"\0{user}\0{password}".encode()
