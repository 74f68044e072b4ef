"""Encodes and decodes any frame of the table. Those that carry messages have faster ways too."""

import struct
from collections.abc import Mapping
from typing import Any, Final

from parleymq.stacks.model.errors import LimitExceeded, ProtocolError
from parleymq.stacks.model.ports.streams import OFFSET, TIME

from .commands import BY_KEY, BY_NAME, Command

HEADER: Final = struct.Struct(">IHH")
MAX_ITEMS: Final = 10_000
"""The most items in one array."""

_NUMBERS: Final = {
    name: struct.Struct(f">{letter}")
    for name, letter in zip(
        ("u8", "u16", "u32", "u64", "i16", "i32", "i64"), "BHIQhiq", strict=True
    )
}
_ARRAYS: Final = {"texts": "text", "u16s": "u16"}
_START_NUMBERS: Final = {OFFSET: "u64", TIME: "i64"}
_EMPTY: Final = {"text": "", "bytes": b"", "rest": b"", "map": {}, "start": (OFFSET, 0)}


def encode(name: str, fields: Mapping[str, Any], version: int = 1) -> bytes:
    """Return a whole frame. A field that is not given is zero or empty."""
    command = BY_NAME[name, version]
    body = b"".join(_encode(kind, fields.get(field)) for field, kind in command.fields)
    return HEADER.pack(len(body) + 4, command.key, version) + body


def decode(frame: bytes) -> tuple[Command, dict[str, Any]]:
    if len(frame) < HEADER.size:
        raise ProtocolError("a frame is too short for a key and a version")
    _, key, version = HEADER.unpack_from(frame)
    command = BY_KEY.get((key, version))
    if command is None:
        raise ProtocolError(f"unknown frame: key {key:#06x}, version {version}")
    reader = _Reader(frame, command.name)
    return command, {field: reader.read(kind) for field, kind in command.fields}


def _encode(kind: str, value: Any) -> bytes:
    if kind in _NUMBERS:
        return _NUMBERS[kind].pack(value or 0)
    if value is None:
        value = _EMPTY.get(kind, ())
    match kind:
        case "text":
            data: bytes = value.encode()
            return _encode("i16", len(data)) + data
        case "bytes":
            return _encode("i32", len(value)) + bytes(value)
        case "optional":
            return _encode("bytes", value) if value else b""
        case "rest":
            return bytes(value)
        case "map":
            return _encode("[text,text]", value.items())
        case "start":
            number = _START_NUMBERS.get(value[0])
            return _encode("u16", value[0]) + (_encode(number, value[1]) if number else b"")
    if kind in _ARRAYS:
        items = [_encode(_ARRAYS[kind], item) for item in value]
    else:
        kinds = kind[1:-1].split(",")
        items = [b"".join(map(_encode, kinds, record)) for record in value]
    return _encode("u32", len(items)) + b"".join(items)


class _Reader:
    def __init__(self, frame: bytes, name: str) -> None:
        self._frame = frame
        self._name = name
        self._position = HEADER.size

    def read(self, kind: str) -> Any:
        if kind in _NUMBERS:
            return _NUMBERS[kind].unpack(self._take(_NUMBERS[kind].size))[0]
        left = len(self._frame) - self._position
        match kind:
            case "text":
                return self._text()
            case "bytes" | "optional":
                return self._take(self.read("i32")) if left or kind == "bytes" else b""
            case "rest":
                return self._take(left)
            case "map":
                # A map ends its frame, and some clients leave out an empty one.
                return dict(self.read("[text,text]")) if left else {}
            case "start":
                start = self.read("u16")
                if start > TIME:
                    raise ProtocolError(f"{self._name} has the unknown offset type {start}")
                return start, self.read(_START_NUMBERS[start]) if start in _START_NUMBERS else 0
        count = self.read("i32")
        if count > MAX_ITEMS:
            raise LimitExceeded(f"{self._name} has {count} items, over the limit of {MAX_ITEMS}")
        if kind in _ARRAYS:
            return [self.read(_ARRAYS[kind]) for _ in range(count)]
        kinds = kind[1:-1].split(",")
        return [tuple(map(self.read, kinds)) for _ in range(count)]

    def _text(self) -> str:
        try:
            return self._take(self.read("i16")).decode()
        except UnicodeDecodeError:
            raise ProtocolError(f"{self._name} has text that is not UTF-8") from None

    def _take(self, size: int) -> bytes:
        """A negative size stands for null, which is read as empty."""
        start, self._position = self._position, self._position + max(0, size)
        if self._position > len(self._frame):
            raise ProtocolError(f"{self._name} is cut short")
        return self._frame[start : self._position]
