# parleymq: compiled
"""Checks decoded values against their declared types, and packs a frame's msgpack."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Final

import msgpack

from parleymq.negotiation.unpacking import MAX_ITEMS, TRUSTED_ITEMS, unpack_untrusted
from parleymq.stacks.model.errors import ProtocolError

from .table import FieldType

_LARGEST: Final = 1 << 61
_TYPES: Final[dict[FieldType, Any]] = {
    FieldType.BOOL: bool,
    FieldType.UINT: int,
    FieldType.INT: int,
    FieldType.TEXT: str,
    FieldType.BYTES: bytes,
    FieldType.LIST: list,
    FieldType.MAP: dict,
}


class FieldCodec:
    def __init__(self, owner: str, name: str, kind: FieldType) -> None:
        self.name = name
        self._label = f"{owner}.{name}"
        self._kind = kind
        self._type: Any = _TYPES.get(kind)
        self._least = 0 if kind is FieldType.UINT else -_LARGEST
        self.empty: Any = None if self._type is None else self._type()

    def check(self, value: Any) -> Any:
        if self._type is not None:
            if type(value) is not self._type:
                raise ProtocolError(f"{self._label} must be of type {self._kind.value}")
            if self._type is int:
                number: int = value
                if not self._least <= number <= _LARGEST:
                    raise ProtocolError(f"{self._label} is out of range")
        return value


class RecordCodec:
    """A list of fields, laid out as a map or as an array."""

    def __init__(self, name: str, fields: Mapping[str, FieldType], named: bool) -> None:
        self.name = name
        self.named = named
        self.fields = [FieldCodec(name, field, kind) for field, kind in fields.items()]

    def lay_out(self, values: list[Any]) -> Any:
        if not self.named:
            return values
        return {field.name: values[index] for index, field in enumerate(self.fields)}

    def values_in(self, laid_out: Any) -> list[Any]:
        """Return the checked values of a map or an array, in the table's order."""
        fields = self.fields
        if self.named:
            if isinstance(laid_out, dict) and len(laid_out) == len(fields):
                return [field.check(laid_out.get(field.name)) for field in fields]
        elif isinstance(laid_out, list) and len(laid_out) == len(fields):
            return [field.check(laid_out[index]) for index, field in enumerate(fields)]
        raise ProtocolError(f"{self.name} must have the fields {[f.name for f in fields]}")


def new_packer() -> Any:
    """Return a packing function for one connection, since threads cannot share a packer."""
    return msgpack.Packer(buf_size=1024).pack


def pack_in_place(value: Any, expected_bytes: int) -> memoryview:
    """Pack a large value, and return the packer's own buffer rather than a copy of it."""
    packer = msgpack.Packer(autoreset=False, buf_size=expected_bytes + 4096)
    packer.pack(value)
    packed: memoryview = packer.getbuffer()
    return packed


def unpack(data: bytes | memoryview) -> Any:
    if len(data) <= MAX_ITEMS:
        try:
            return msgpack.unpackb(data, max_array_len=TRUSTED_ITEMS)
        except ValueError:
            # The slow path accepts a long array, and gives a real fault a clear error.
            return _unpack_untrusted(data)
    return _unpack_untrusted(data)


def _unpack_untrusted(data: bytes | memoryview) -> Any:
    try:
        return unpack_untrusted(data, MAX_ITEMS, strict_map_key=True)
    except ValueError as error:
        raise ProtocolError(f"a frame cannot be read: {error}") from error
