# parleymq: compiled
"""Reads and writes the composite types that `composites` lists."""

from __future__ import annotations

from typing import Any, Final

from librt.strings import BytesWriter

from parleymq.stacks.model.errors import ParleyError, QueueFull
from parleymq.stacks.model.formats.amqp10 import values, writer
from parleymq.stacks.model.formats.amqp10.types import Decoder, descriptor_code
from parleymq.stacks.model.formats.amqp10.values import Symbol
from parleymq.stacks.model.formats.value_forms import wrap

from .composites import COMPOSITE_TYPES, PLAIN, UNSIGNED, CompositeField, CompositeType
from .conditions import DECODE_ERROR, INVALID_FIELD, ConditionError, condition_of, error_of

_MAX_DESCRIPTION_BYTES: Final = 400
"""Descriptions are cut to this size, so that an error fits the smallest frame."""


class Composite:
    """A performative, a terminus, a delivery state or an error. Every field has an entry."""

    def __init__(self, name: str, fields: dict[str, Any]) -> None:
        self.name = name
        self.fields = fields

    def __getitem__(self, field: str) -> Any:
        return self.fields[field]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Composite) and (self.name, self.fields) == (
            other.name,
            other.fields,
        )

    def __repr__(self) -> str:
        return f"Composite({self.name!r}, {self.fields!r})"

    def replace(self, /, **changes: Any) -> Composite:
        fields = self.fields.copy()
        fields.update(changes)
        return Composite(self.name, fields)


class _Slot:
    """A compiled copy of a `CompositeField`, which is faster to read."""

    def __init__(self, field: CompositeField) -> None:
        self.name: str = field.name
        self.type: str = field.type
        self.default: Any = field.default
        self.bits: int = UNSIGNED[field.type][1] if field.type in UNSIGNED else 0
        self.exact: Any = UNSIGNED[field.type][0] if self.bits else PLAIN.get(field.type)
        """A decoded value of just this type needs no further check."""


class _Layout:
    def __init__(self, kind: CompositeType) -> None:
        self.name: str = kind.name
        self.code: int = kind.code
        self.slots = [_Slot(field) for field in kind.fields]
        self.defaults = {slot.name: slot.default for slot in self.slots}
        self.mandatory: list[str] = [field.name for field in kind.fields if field.mandatory]


_BY_CODE: Final = {kind.code: _Layout(kind) for kind in COMPOSITE_TYPES}
_BY_NAME: Final = {layout.name: layout for layout in _BY_CODE.values()}


def make(kind: str, /, **given: Any) -> Composite:
    fields = _BY_NAME[kind].defaults.copy()
    fields.update(given)
    return Composite(kind, fields)


def encode(kind: str, /, **given: Any) -> bytes:
    return encode_composite(make(kind, **given))


def encode_composite(composite: Composite) -> bytes:
    layout = _BY_NAME[composite.name]
    out = BytesWriter()
    writer.write_composite(out, layout.code, _items(layout, composite))
    return out.getvalue()


def decode(data: bytes, start: int = 0, end: int | None = None) -> tuple[Composite, int]:
    """Return the composite that begins at `start`, and the position where it ends."""
    decoder = Decoder(data, start, len(data) if end is None else end)
    return from_value(decoder.value()), decoder.position


def to_value(composite: Composite) -> values.Described:
    layout = _BY_NAME[composite.name]
    return values.Described(wrap(values.ULong, layout.code), _items(layout, composite))


def from_value(value: object) -> Composite:
    if not isinstance(value, values.Described) or not isinstance(value.value, list):
        raise ConditionError(DECODE_ERROR, "a described list was expected")
    layout = _BY_CODE.get(descriptor_code(value.descriptor))
    if layout is None:
        raise ConditionError(
            DECODE_ERROR, f"the descriptor {repr(value.descriptor)[:100]} is not known"
        )
    fields = layout.defaults.copy()
    items: list[Any] = value.value
    for index in range(min(len(items), len(layout.slots))):
        if items[index] is not None:
            slot = layout.slots[index]
            fields[slot.name] = _read(layout, slot, items[index])
    for name in layout.mandatory:
        if fields[name] is None:
            raise ConditionError(INVALID_FIELD, f"{layout.name} lacks its {name.replace('_', '-')}")
    return Composite(layout.name, fields)


def error_field(error: ParleyError | None) -> Composite | None:
    if error is None:
        return None
    text = str(error).encode(errors="replace")[:_MAX_DESCRIPTION_BYTES].decode(errors="ignore")
    info = None
    if isinstance(error, QueueFull) and error.queue:
        # RabbitMQ's clients read these, from 4.3 on.
        info = {Symbol("queue"): error.queue, Symbol("reason"): Symbol("maxlen")}
    return make("error", condition=condition_of(error), description=text, info=info)


def error_in(composite: Composite) -> ParleyError | None:
    """Return the error that a detach, an end, a close or a rejection reports."""
    error = composite["error"]
    if error is None or error.name != "error":
        return None
    return error_of(error["condition"], error["description"] or "")


def _items(layout: _Layout, composite: Composite) -> list[Any]:
    items = [_write(slot, composite.fields[slot.name]) for slot in layout.slots]
    while items and items[-1] is None:
        items.pop()
    return items


def _write(slot: _Slot, value: Any) -> Any:
    if value is None or value == slot.default:
        return None
    if slot.bits:
        return slot.exact(value)
    if slot.type == "string":
        return wrap(str, value)
    if slot.type == "composite":
        return to_value(value)
    if slot.type == "symbol":
        return wrap(values.Symbol, value)
    if slot.type == "symbols":
        return values.Array(values.Symbol, list(value))
    if slot.type == "fields":
        return {wrap(values.Symbol, key): item for key, item in value.items()}
    if slot.type == "states":
        return {tag: None if state is None else to_value(state) for tag, state in value.items()}
    return value


def _read(layout: _Layout, slot: _Slot, value: Any) -> Any:
    if slot.type == "composite":
        return from_value(value)
    if slot.type == "symbols":
        value = tuple(value) if isinstance(value, (values.Array, list)) else (value,)
    if type(value) is not slot.exact and not _fits(slot, value):
        name = slot.name.replace("_", "-")
        raise ConditionError(
            DECODE_ERROR, f"the {name} of {layout.name} is not of type {slot.type}"
        )
    if slot.type == "states":
        return {tag: None if state is None else from_value(state) for tag, state in value.items()}
    return wrap(int, value) if slot.bits else value


def _fits(slot: _Slot, value: Any) -> bool:
    if slot.bits:
        return isinstance(value, int) and 0 <= value < 1 << slot.bits
    if slot.type == "symbols":
        return all(isinstance(item, str) for item in value)
    if slot.type == "fields" or slot.type == "states":
        key_type: Any = str if slot.type == "fields" else bytes
        return isinstance(value, dict) and all(isinstance(key, key_type) for key in value)
    return slot.exact is None or isinstance(value, slot.exact)
