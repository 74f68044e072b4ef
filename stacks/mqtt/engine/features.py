"""What a version of MQTT declares, and how a connection's first bytes select it."""

import functools
import re
from collections.abc import Mapping
from typing import Final

import attrs

from parleymq.negotiation import Agreement, Match
from parleymq.stacks.model.errors import Unsupported
from parleymq.stacks.model.ports.broker import Broker
from parleymq.stacks.model.ports.foreign import ForeignStack
from parleymq.stacks.model.ports.wire import Endpoint, Wire

from .client import ClientEnd
from .describe import MqttDescriber, made_up_connect

FAMILY: Final = "mqtt"

_FIXED_HEADER: Final = re.compile(rb"\x10[\x80-\xff]{0,3}([\x00-\x7f])?")
_NAMES: Final = (b"\0\6MQIsdp", b"\0\4MQTT")
_DECIMAL_VERSIONS: Final = {b"\0\6MQIsdp\3": 310, b"\0\4MQTT\4": 311}
"""Every later protocol level is the version's major number."""
_UNACCEPTABLE_VERSION: Final = b"\x20\x02\x00\x01"


@attrs.frozen(kw_only=True)
class Table:
    """One version's packets, and the ways in which it differs from others."""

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


def _name_and_level(opening: bytes) -> bytes | Match:
    header = _FIXED_HEADER.match(opening)
    if header is None or header[1] is None:
        return Match.MORE if header and header.end() == len(opening) else Match.NO
    rest = opening[header.end() :]
    for name in _NAMES:
        if name.startswith(rest):
            return Match.MORE
        if rest.startswith(name):
            return rest[: len(name) + 1]
    return Match.NO


def _recognize(opening: bytes) -> Match:
    found = _name_and_level(opening)
    return found if isinstance(found, Match) else Match.YES


def _offered(opening: bytes) -> tuple[int, ...]:
    """A client offers one version, by the protocol's name and level."""
    found = _name_and_level(opening)
    return () if isinstance(found, Match) else _version_of(found)


@functools.cache
def _version_of(name_and_level: bytes) -> tuple[int]:
    return (_DECIMAL_VERSIONS.get(name_and_level, 100 * name_and_level[-1]),)


# [MQTT-3.1.2-2] asks for this answer, on which many clients try an older version.
_AGREEMENT: Final = Agreement(offered=_offered, refusal=lambda served: _UNACCEPTABLE_VERSION)


def _without_sessions(wire: Wire, broker: Broker) -> Endpoint:
    raise Unsupported("MQTT is served only by a router that runs the mqtt Swiftlet")


@attrs.frozen(kw_only=True, eq=False)
class MqttStack(ForeignStack):
    """The `mqtt` Swiftlet makes the router's end from the table, since that needs sessions."""

    table: Table


def mqtt_stack(version: int, table: Table) -> MqttStack:
    openings = (opening for opening, each in _DECIMAL_VERSIONS.items() if each == version)
    name_and_level = next(openings, _NAMES[-1] + bytes([version // 100]))
    return MqttStack(
        family=FAMILY,
        version=version,
        recognize=_recognize,
        agreement=_AGREEMENT,
        accept=_without_sessions,
        subprotocols=("mqttv3.1",),
        connect_for_load=functools.partial(ClientEnd, name_and_level, bool(table.properties)),
        describe=functools.partial(MqttDescriber, bool(table.properties)),
        make_up_opening=functools.partial(made_up_connect, name_and_level, bool(table.properties)),
        table=table,
    )
