"""What a version of MQTT declares, and how a connection's first bytes select it."""

import re
from collections.abc import Mapping
from typing import Final

import attrs

from parleymq.negotiation import Match
from parleymq.stacks.model.errors import Unsupported
from parleymq.stacks.model.ports.broker import Broker
from parleymq.stacks.model.ports.foreign import ForeignStack
from parleymq.stacks.model.ports.wire import Endpoint, Wire

FAMILY: Final = "mqtt"

_FIXED_HEADER: Final = re.compile(rb"\x10[\x80-\xff]{0,3}([\x00-\x7f])?")
_NAME_AND_LEVEL: Final = re.compile(rb"\x00(?:\x04MQTT|\x06MQIsdp).", re.DOTALL)
_UNACCEPTABLE_VERSION: Final = b"\x20\x02\x00\x01"


@attrs.frozen(kw_only=True)
class Table:
    """One version's packets, and the ways in which it differs from others."""

    protocol_name: str
    protocol_level: int
    flags: Mapping[int, tuple[int, ...]]
    """The packets that a client may send, except PUBLISH, each with the flags that it may have."""
    properties: Mapping[int, frozenset[int]] = attrs.field(factory=dict)
    """The properties that a client's packets may have.

    A version with properties also has reason codes, subscription options, a session expiry that is
    apart from the clean start, and a DISCONNECT that the server may send.
    """
    reasons: Mapping[int, frozenset[int]] = attrs.field(factory=dict)
    """The reason codes that a client's packets may have."""
    refusals: Mapping[int, int]
    """The code of CONNACK for each reason. One that is not here only closes the connection."""
    tells_session_present: bool
    assigns_client_ids: bool
    refuses_subscriptions: bool
    """Whether SUBACK can tell of a failure. If not, a refusal closes the connection."""
    takes_password_alone: bool

    def recognize(self, opening: bytes) -> Match:
        header = _FIXED_HEADER.match(opening)
        if header is None or header[1] is None:
            return Match.MORE if header and header.end() == len(opening) else Match.NO
        name = self.protocol_name.encode()
        wanted = bytes([0, len(name), *name, self.protocol_level])
        got = opening[header.end() :][: len(wanted)]
        if got == wanted:
            return Match.YES
        return Match.MORE if wanted.startswith(got) else Match.NO


def _refuse(opening: bytes) -> bytes | None:
    """[MQTT-3.1.2-2] asks for an answer, on which many clients try an older version."""
    header = _FIXED_HEADER.match(opening)
    if header is None:
        return None
    return _UNACCEPTABLE_VERSION if _NAME_AND_LEVEL.match(opening, header.end()) else b""


def _without_sessions(wire: Wire, broker: Broker) -> Endpoint:
    raise Unsupported("MQTT is served only by a router that runs the mqtt Swiftlet")


@attrs.frozen(kw_only=True, eq=False)
class MqttStack(ForeignStack):
    """The `mqtt` Swiftlet makes the router's end from the table, since that needs sessions."""

    table: Table


def mqtt_stack(version: int, table: Table) -> MqttStack:
    return MqttStack(
        family=FAMILY,
        version=version,
        recognize=table.recognize,
        accept=_without_sessions,
        table=table,
    )
