"""What a shovel adds to each message, or sets in it. The names are those of RabbitMQ's shovel."""

from collections.abc import Callable, Mapping
from typing import Any, Final

from librt.strings import BytesWriter

from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.formats.amqp091.property_map import NO_PROPERTIES, set_properties
from parleymq.stacks.model.formats.amqp10 import sections
from parleymq.stacks.model.formats.amqp10.values import Symbol, Timestamp, UInt
from parleymq.stacks.model.formats.conversion import convert, describe, format_of
from parleymq.stacks.model.message import AMQP091, AMQP10, NOWHERE, Message

from .definition import Definition, Location

_AMQP10_PROPERTIES: Final[dict[str, tuple[type, Callable[[Any], Any]]]] = {
    "message_id": (str, str),
    "user_id": (str, str.encode),
    "to": (str, str),
    "subject": (str, str),
    "reply_to": (str, str),
    "correlation_id": (str, str),
    "content_type": (str, Symbol),
    "content_encoding": (str, Symbol),
    "absolute_expiry_time": (int, Timestamp),
    "creation_time": (int, Timestamp),
    "group_id": (str, str),
    "group_sequence": (int, UInt),
    "reply_to_group_id": (str, str),
}
"""These are in the order of their section, each with the type given and the type sent."""
_RANGES: Final[dict[object, range]] = {UInt: range(2**32), Timestamp: range(-(2**63), 2**63)}


def rewrites(d: Definition) -> bool:
    return d.forward_headers or d.timestamp_header or bool(d.publish_properties) or _sets_amqp10(d)


def _sets_amqp10(d: Definition) -> bool:
    return bool(d.amqp10_properties or d.application_properties or d.message_annotations)


class Rewriter:
    def __init__(self, definition: Definition, ends: tuple[Location, Location], by: str) -> None:
        """Raises a ParleyError for a value that no message could hold. `by` names the router."""
        self._definition = definition
        self._is_amqp10 = bool(definition.destination_address) or _sets_amqp10(definition)
        self._fields = _amqp10_fields(definition.amqp10_properties)
        about = {"shovelled-by": by, "shovel-type": "dynamic", "shovel-name": definition.name}
        self._annotations = dict(definition.message_annotations)
        if definition.forward_headers:
            self._annotations |= {f"x-opt-{key}": value for key, value in about.items()}
        self._hop = about | {"shovel-vhost": definition.vhost}
        for prefix, end in zip(("src", "dest"), ends, strict=True):
            node = end.terminus
            names = {"queue": node.queue, "exchange": node.exchange, "exchange-key": node.key}
            self._hop |= {f"{prefix}-{key}": name for key, name in names.items() if name}
            self._hop[f"{prefix}-uri"] = end.uri(definition.vhost)
        try:
            self.rewrite(Message(AMQP091, NO_PROPERTIES, b"", NOWHERE), 0)
        except (OverflowError, ValueError) as error:
            raise PreconditionFailed(f"a property cannot be set: {error}") from error

    def rewrite(self, message: Message, now_ms: int) -> Message:
        """Return the message as it is to be sent. The one given may be changed."""
        definition = self._definition
        if definition.publish_properties:
            message = convert(message, AMQP091)
            set_properties(message, definition.publish_properties, now_ms)
        if self._is_amqp10:
            return self._as_amqp10(convert(message, AMQP10), now_ms)
        added: dict[str, Any] = {}
        if definition.forward_headers:
            earlier = (describe(message).properties or {}).get("x-shovelled")
            added["x-shovelled"] = [self._hop, *(earlier if isinstance(earlier, list) else ())]
        if definition.timestamp_header:
            added["x-shovelled-timestamp"] = now_ms // 1000
        if added:
            format_of(message).annotate(message, added)
        return message

    def _as_amqp10(self, message: Message, now_ms: int) -> Message:
        fields = self._fields
        if self._definition.timestamp_header:
            fields = fields | {sections.CREATION_TIME: Timestamp(now_ms)}
        if fields:
            code = sections.PROPERTIES
            had = sections.read_section(message.properties, code) or [None] * len(
                _AMQP10_PROPERTIES
            )
            merged = [fields.get(index, value) for index, value in enumerate(had)]
            message.properties = sections.with_fields(message.properties, code, merged)
        if added := self._definition.application_properties:
            code, out = sections.APPLICATION_PROPERTIES, BytesWriter()
            had = sections.read_section(message.properties, code) or {}
            sections.write_map_section(out, code, {**had, **added})
            message.properties = sections.replace_section(message.properties, code, out.getvalue())
        if self._annotations:
            format_of(message).annotate(message, self._annotations)
        return message


def _amqp10_fields(given: Mapping[str, Any]) -> dict[int, Any]:
    """Return the properties by position. Other names are passed over, as RabbitMQ takes them."""
    fields = {}
    for index, (name, (kind, typed)) in enumerate(_AMQP10_PROPERTIES.items()):
        if name in given:
            if type(given[name]) is not kind:
                raise PreconditionFailed(f"the property {name!r} has the wrong type")
            if kind is int and given[name] not in _RANGES[typed]:
                raise PreconditionFailed(f"the property {name!r} is out of range")
            fields[index] = typed(given[name])
    return fields
