# parleymq: compiled
"""Turns a PUBLISH into the router's message, and any message into a PUBLISH.

Messages are kept in the AMQP 0-9-1 format, which every release and protocol can read. What that
format cannot hold exactly is also kept in a field of the envelope, for MQTT's own subscribers.
"""

from __future__ import annotations

from typing import Any, Final

from mypy_extensions import i64

from parleymq.stacks.model import replies
from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.errors import ParleyError, ProtocolError
from parleymq.stacks.model.formats.amqp091 import basic_properties as basic
from parleymq.stacks.model.formats.amqp091.field_tables import pack_entries
from parleymq.stacks.model.formats.amqp091.format import AMQP091_FORMAT
from parleymq.stacks.model.formats.conversion import FormatConverter
from parleymq.stacks.model.formats.headers import RESERVED_HEADER
from parleymq.stacks.model.formats.value_forms import as_text, text_or_bytes
from parleymq.stacks.model.formats.view import TEXT_TYPE, View
from parleymq.stacks.model.message import AMQP091, MAX_NAME_BYTES, Address, Message, moment_after
from parleymq.stacks.model.values import pack_value, unpack_value

from .packets import MAX_STRING_BYTES, Cursor, is_valid_text
from .properties import (
    CONTENT_TYPE,
    CORRELATION_DATA,
    MAX_PROPERTY_BYTES,
    MAX_USER_PROPERTIES,
    MESSAGE_EXPIRY,
    PAYLOAD_FORMAT,
    RESPONSE_TOPIC,
    SUBSCRIPTION_IDENTIFIER,
    USER_PROPERTY,
    Properties,
    pack_properties,
    parse_properties,
)
from .topics import Topic, Topics, is_valid_name, key_of, name_of

_ASSIGNED_EXCHANGE: Final = "amq.mqtt"
"""No such exchange can exist, so no client can publish a message that seems to be assigned."""
_FIELD: Final = "mqtt.details"
_PACKED_FIELD: Final = b"mqtt.details"
_REPLY_HEADER: Final = "x-reply-to-topic"
_REPLY_ANNOTATION: Final = "x-opt-reply-to-topic"
_CORRELATION_HEADER: Final = "x-correlation-id"
_NO_USER_PROPERTIES: Final = (
    *(_REPLY_HEADER, _REPLY_ANNOTATION, _CORRELATION_HEADER),
    *(RESERVED_HEADER, "CC", "BCC"),
)
_FORWARDED: Final = frozenset(
    (PAYLOAD_FORMAT, CONTENT_TYPE, RESPONSE_TOPIC, CORRELATION_DATA, USER_PROPERTY)
)
_TEXT_FORMAT: Final = b"\x01\x01"
_NO_EXPIRY: Final = -1
_MAX_CACHED: Final = 64
_MAX_CACHED_BYTES: Final = 2048


class Template:
    """What the messages of PUBLISH packets with the same flags and properties have in common."""

    def __init__(self, qos: int, retain: bool, properties: Properties, long_topic: str) -> None:
        if not is_valid_name(properties.get(RESPONSE_TOPIC, "/")):
            raise ProtocolError("a response topic is empty or has a wildcard")
        seconds: int = properties.get(MESSAGE_EXPIRY, _NO_EXPIRY)
        forwarded = pack_properties({k: v for k, v in properties.items() if k in _FORWARDED})
        is_plain = qos < 2 and not retain and not forwarded and not long_topic
        self._ttl_ms: Final = _NO_EXPIRY if seconds == _NO_EXPIRY else seconds * 1000
        self._durable: Final = qos > 0
        self._properties: Final = _basic_properties(properties, self._durable, self._ttl_ms)
        self._extra: Final = b"" if is_plain else _envelope(qos, retain, forwarded, long_topic)

    def expires(self) -> bool:
        return self._ttl_ms != _NO_EXPIRY

    def message(self, topic: Topic, payload: bytes, now_ms: int) -> Message:
        """The time is needed only if the message `expires`."""
        message = Message(AMQP091, self._properties, payload, topic.address)
        message.durable = self._durable
        message.extra = self._extra
        if self._ttl_ms != _NO_EXPIRY:
            message.expires_at_ms = moment_after(now_ms, self._ttl_ms)
        return message


class Grant:
    """How a session's subscriptions to a topic want its messages."""

    def __init__(self, qos: i64, keeps_retain: bool, identifiers: bytes) -> None:
        self.qos: Final = qos
        self.keeps_retain: Final = keeps_retain
        self.identifiers: Final = identifiers
        """The subscription identifiers, as packed properties."""


class Details:
    """What a message's properties and envelope mean in MQTT."""

    def __init__(self, qos: i64, retain: bool, properties: bytes) -> None:
        self.qos: Final = qos
        self.retain: Final = retain
        self.properties: Final = properties
        """The packed properties that every subscriber gets."""
        self.long_topic: Topic | None = None
        self.identifiers = b""
        self.if_text: Details | None = None
        """What holds instead if the body is UTF-8, as its content type says."""


class Publication:
    """Reads messages for MQTT's subscribers, and holds the one that was read last.

    A router has one, so that a message needs no further object. Read it again after a call that
    may have delivered another message.
    """

    def __init__(self, topics: Topics) -> None:
        self.topic = Topic("/")
        self.details = Details(0, False, b"")
        self.payload = b""
        self.expires_at_ms = 0
        self.is_assigned = False
        """The message comes from `assigned`, so no subscription has to match it."""
        self._topics: Final = topics
        self._converter: Final = FormatConverter(AMQP091)
        self._address: Address | None = None
        self._addressed_topic = self.topic
        self._properties = b""
        self._extra = b""
        self._details = self.details
        self._cache: dict[tuple[bytes, bytes], Details] = {}

    def read(self, message: Message) -> bool:
        """Return False for a message that has no topic."""
        address = message.address
        if address is not self._address:
            if not address.exchange or not address.key:
                return False
            self._address, self._addressed_topic = address, self._topics.of_key(address.key)
            self.is_assigned = address.exchange == _ASSIGNED_EXCHANGE
        if message.format != AMQP091:
            message = self._converter.convert(message)
        properties, extra = message.properties, message.extra
        if properties is not self._properties or extra is not self._extra:
            self._find_details(message)
        details, topic = self._details, self._addressed_topic
        if details.if_text is not None and isinstance(text_or_bytes(message.body), str):
            details = details.if_text
        long_topic = details.long_topic
        if long_topic is not None and long_topic.address.key == address.key:
            topic = long_topic
        self.topic, self.details, self.payload = topic, details, message.body
        self.expires_at_ms = message.expires_at_ms
        return True

    def assigned(self, grant: Grant) -> Message:
        """Return a copy for the queue of one session, which is to get it as granted now."""
        topic, details = self.topic, self.details
        key = topic.address.key
        packed = len(_ASSIGNED_EXCHANGE).to_bytes(1, "big") + _ASSIGNED_EXCHANGE.encode()
        packed += topic.address.packed[topic.address.packed[0] + 1 :]
        address = Address(_ASSIGNED_EXCHANGE, key, packed)
        message = Message(AMQP091, self._properties, self.payload, address)
        message.durable, message.expires_at_ms = True, self.expires_at_ms
        message.extra = _envelope(
            min(details.qos, grant.qos),
            details.retain and grant.keeps_retain,
            details.properties,
            topic.name if topic.is_long else "",
            grant.identifiers,
        )
        return message

    def assigned_grant(self) -> Grant:
        return Grant(self.details.qos, True, self.details.identifiers)

    def _find_details(self, message: Message) -> None:
        key = (message.properties, message.extra)
        details = self._cache.get(key)
        if details is None:
            details = _own_details(message.extra) or _foreign_details(message)
            if len(self._cache) >= _MAX_CACHED:
                self._cache = {}
            if len(message.properties) + len(message.extra) <= _MAX_CACHED_BYTES:
                self._cache[key] = details
        self._properties, self._extra, self._details = message.properties, message.extra, details


def pack_identifier(identifier: int) -> bytes:
    return pack_properties({SUBSCRIPTION_IDENTIFIER: identifier}) if identifier else b""


def _envelope(
    qos: int, retain: bool, properties: bytes, long_topic: str, identifiers: bytes = b""
) -> bytes:
    return pack_value({_FIELD: [qos, retain, properties, long_topic, identifiers]})


def _own_details(extra: bytes) -> Details | None:
    """A native client can write any envelope, so nothing in it is taken on trust."""
    fields = unpack_value(extra).get(_FIELD) if _PACKED_FIELD in extra else None
    if not isinstance(fields, list) or [type(f) for f in fields] != [int, bool, bytes, str, bytes]:
        return None
    qos, retain, properties, long_topic, identifiers = fields
    if not 0 <= qos <= 2 or len(properties) > MAX_PROPERTY_BYTES:
        return None
    try:
        parse_properties(Cursor(properties, 0, len(properties)), _FORWARDED)
    except ParleyError:
        return None
    details = Details(qos, retain, properties)
    details.identifiers = identifiers
    if is_valid_name(long_topic) and is_valid_text(long_topic):
        details.long_topic = Topic(long_topic)
    return details


def _foreign_details(message: Message) -> Details:
    view = AMQP091_FORMAT.describe(message)
    headers = view.properties or {}
    found: Properties = {}
    if view.content_type is not None and is_valid_text(view.content_type):
        found[CONTENT_TYPE] = view.content_type
    if response_topic := _response_topic(view):
        found[RESPONSE_TOPIC] = response_topic
    correlation = headers.get(_CORRELATION_HEADER, view.correlation_id)
    correlation = correlation.encode() if isinstance(correlation, str) else correlation
    if isinstance(correlation, bytes) and len(correlation) <= MAX_STRING_BYTES:
        found[CORRELATION_DATA] = correlation
    found[USER_PROPERTY] = _user_properties(headers)
    mode = basic.split_fields(message.properties)[basic.DELIVERY_MODE]
    qos = 1 if mode and mode[0] == basic.PERSISTENT else 0
    details = Details(qos, False, pack_properties(found))
    if view.content_type == TEXT_TYPE:
        details.if_text = Details(qos, False, _TEXT_FORMAT + details.properties)
    return details


def _response_topic(view: View) -> str:
    headers = view.properties or {}
    key = headers.get(_REPLY_HEADER, headers.get(_REPLY_ANNOTATION))
    if not isinstance(key, str):
        destination = replies.read(view.reply_to or "")
        key = destination.name if destination.topic else ""
    name = name_of(key)
    return name if is_valid_text(name) else ""


def _user_properties(headers: dict[Any, Any]) -> list[tuple[str, str]]:
    pairs: list[tuple[str, str]] = []
    room = MAX_PROPERTY_BYTES // 2
    for name, value in headers.items():
        if name in _NO_USER_PROPERTIES or value is None or isinstance(value, list | dict | bytes):
            continue
        text = str(value).lower() if isinstance(value, bool) else as_text(value)
        if len(pairs) < MAX_USER_PROPERTIES and is_valid_text(name) and is_valid_text(text):
            room -= len((name + text).encode(errors="replace"))
            if room > 0:
                pairs.append((name, text))
    return pairs


def _basic_properties(properties: Properties, durable: bool, ttl_ms: int) -> bytes:
    fields = [b""] * basic.FIELD_COUNT
    fields[basic.DELIVERY_MODE] = b"\2" if durable else b"\1"
    if ttl_ms != _NO_EXPIRY:
        fields[basic.EXPIRATION] = _short_string(str(ttl_ms).encode())
    headers: dict[str, Any] = {}
    for name, text in properties.get(USER_PROPERTY, ()):
        if name not in _NO_USER_PROPERTIES and len(name.encode()) <= MAX_NAME_BYTES:
            headers.setdefault(name, text)
    if CONTENT_TYPE in properties or properties.get(PAYLOAD_FORMAT):
        fields[basic.CONTENT_TYPE] = _short_string(properties.get(CONTENT_TYPE, TEXT_TYPE).encode())
    if CORRELATION_DATA in properties:
        fields[basic.CORRELATION_ID] = _short_string(properties[CORRELATION_DATA])
        if not fields[basic.CORRELATION_ID]:
            headers[_CORRELATION_HEADER] = properties[CORRELATION_DATA]
    if RESPONSE_TOPIC in properties:
        key = headers[_REPLY_HEADER] = key_of(properties[RESPONSE_TOPIC])
        fields[basic.REPLY_TO] = _short_string(replies.spell(Destination(key, True)).encode())
    if headers:
        table = pack_entries(headers)
        fields[basic.HEADERS] = len(table).to_bytes(4, "big") + table
    return basic.join_fields(fields)


def _short_string(data: bytes) -> bytes:
    """A value that is too long for its field is left out."""
    return len(data).to_bytes(1, "big") + data if len(data) <= MAX_NAME_BYTES else b""
