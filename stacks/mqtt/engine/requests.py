"""Decodes the packets of a client that are not on the way of a message."""

from collections.abc import Iterator
from typing import Final

import attrs

from parleymq.stacks.model.errors import LimitExceeded, ProtocolError

from . import packets, properties, reasons
from .conversion import Template
from .features import Table
from .packets import Cursor
from .properties import Properties, read_properties
from .reasons import malformed
from .topics import Filter, checked_name

SEND_RETAINED: Final = 0
SEND_RETAINED_IF_NEW: Final = 1
MAX_FILTERS: Final = 16384

# The flags of CONNECT. The will's QoS is in the two bits after `_WILL`.
_RESERVED: Final = 0x01
_CLEAN_START: Final = 0x02
_WILL: Final = 0x04
_WILL_RETAIN: Final = 0x20
_PASSWORD: Final = 0x40
_USER_NAME: Final = 0x80


@attrs.frozen(kw_only=True)
class Will:
    topic: str
    payload: bytes
    qos: int
    retain: bool
    properties: Properties

    @property
    def delay_seconds(self) -> int:
        return int(self.properties.get(properties.WILL_DELAY, 0))


@attrs.frozen(kw_only=True)
class Connect:
    client_id: str
    clean_start: bool
    keep_alive_seconds: int
    expiry_seconds: int
    properties: Properties
    will: Will | None
    user_name: str
    password: bytes | None = attrs.field(repr=False)


@attrs.frozen(kw_only=True)
class Options:
    """The options of one subscription (section 3.8.3.1)."""

    qos: int
    no_local: bool = False
    retain_as_published: bool = False
    retain_handling: int = SEND_RETAINED
    identifier: int = 0


def read_connect(packet: Cursor, table: Table) -> Connect:
    """The protocol's name and level have selected the stack, so they are known to be right."""
    packet.binary()
    packet.byte()
    flags, keep_alive_seconds = packet.byte(), packet.two_bytes()
    if flags & _RESERVED:
        raise malformed("the reserved flag of CONNECT is set")
    if flags & _PASSWORD and not flags & _USER_NAME and not table.takes_password_alone:
        raise malformed("CONNECT has a password, but no user name")
    found = read_properties_of(packets.CONNECT, packet, table)
    if properties.AUTHENTICATION_DATA in found and properties.AUTHENTICATION_METHOD not in found:
        raise ProtocolError("CONNECT has authentication data, but no method")
    clean_start = bool(flags & _CLEAN_START)
    usual_expiry = 0 if clean_start or table.properties else packets.NEVER_EXPIRES
    connect = Connect(
        client_id=packet.text(),
        clean_start=clean_start,
        keep_alive_seconds=keep_alive_seconds,
        expiry_seconds=found.get(properties.SESSION_EXPIRY, usual_expiry),
        properties=found,
        will=_read_will(packet, flags, table),
        user_name=packet.text() if flags & _USER_NAME else "",
        password=packet.binary() if flags & _PASSWORD else None,
    )
    packet.finish()
    return connect


def read_subscriptions(packet: Cursor, table: Table) -> Iterator[tuple[Filter, Options]]:
    """Read what follows the packet identifier of SUBSCRIBE, one subscription at a time."""
    found = read_properties_of(packets.SUBSCRIBE, packet, table)
    for filter in _read_filters(packet):
        bits = packet.byte()
        if bits & (0xC0 if table.properties else 0xFC):
            raise malformed("a subscription has reserved options set")
        options = Options(
            qos=bits & 3,
            no_local=bool(bits & 4),
            retain_as_published=bool(bits & 8),
            retain_handling=bits >> 4,
            identifier=found.get(properties.SUBSCRIPTION_IDENTIFIER, 0),
        )
        if 3 in (options.qos, options.retain_handling):
            raise ProtocolError("a subscription's QoS or retain handling is 3")
        if options.no_local and filter.is_shared:
            raise ProtocolError("a shared subscription cannot be no-local")
        yield filter, options


def read_unsubscriptions(packet: Cursor, table: Table) -> Iterator[Filter]:
    """Read what follows the packet identifier of UNSUBSCRIBE, one filter at a time."""
    read_properties_of(packets.UNSUBSCRIBE, packet, table)
    return _read_filters(packet)


def read_reason(kind: int, packet: Cursor, table: Table) -> tuple[int, Properties]:
    """Read the end of a packet whose reason code and properties may both be left out."""
    reason = reasons.SUCCESS
    found: Properties = {}
    if table.reasons:
        reason = packet.byte() if packet.has_more() else reason
        if reason not in table.reasons[kind]:
            raise ProtocolError(f"{packets.NAMES[kind]} may not have the reason {reason:#04x}")
        found = read_properties_of(kind, packet, table) if packet.has_more() else found
    packet.finish()
    return reason, found


def read_properties_of(kind: int, packet: Cursor, table: Table) -> Properties:
    return read_properties(packet, table.properties[kind]) if table.properties else {}


def _read_filters(packet: Cursor) -> Iterator[Filter]:
    if not packet.has_more():
        raise ProtocolError("a request has no topic filter")
    for _ in range(MAX_FILTERS):
        yield Filter(packet.text())
        if not packet.has_more():
            return
    raise LimitExceeded(f"a request is limited to {MAX_FILTERS} topic filters")


def _read_will(packet: Cursor, flags: int, table: Table) -> Will | None:
    qos, retain = flags >> 3 & 3, bool(flags & _WILL_RETAIN)
    if qos == 3 or (not flags & _WILL and (qos or retain)):
        raise malformed("the flags of the will are invalid")
    if not flags & _WILL:
        return None
    found = read_properties_of(packets.WILL, packet, table)
    # This refuses now what could not be published later.
    Template(qos, retain, found, "")
    topic = checked_name(packet.text())
    return Will(topic=topic, payload=packet.binary(), qos=qos, retain=retain, properties=found)
