# parleymq: compiled
"""Writes AMQP 1.0's type system, each value in its shortest encoding."""

from __future__ import annotations

from typing import Any, Final

from librt.strings import (
    BytesWriter,
    write_f32_be,
    write_f64_be,
    write_i8,
    write_i16_be,
    write_i32_be,
    write_i64_be,
    write_u16_be,
    write_u32_be,
    write_u64_be,
)

from . import codes, values

_WIDEST: Final[dict[Any, int]] = {
    **{kind: own[-1] for kind, own in values.KINDS.items()},
    values.Pairs: codes.MAP32,
    tuple: codes.LIST32,
    values.Described: codes.DESCRIBED,
}


def encode(value: object) -> bytes:
    """Encode a value whose nesting is limited. Raise TypeError for a type that AMQP lacks."""
    out = BytesWriter()
    write_value(out, value)
    return out.getvalue()


def write_value(out: BytesWriter, value: Any) -> None:
    if value is None:
        out.append(codes.NULL)
        return
    if type(value) is str:
        text: str = value
        write_sized(out, codes.STRING32, text.encode())
        return
    code = _widest(type(value))
    if code == codes.DESCRIBED:
        out.append(code)
        write_value(out, value.descriptor)
        write_value(out, value.value)
    elif code < codes.BINARY8:
        code = _shortest(code, value)
        out.append(code)
        _write_fixed(out, code, value)
    elif code < codes.LIST8:
        write_sized(out, code, _raw(code, value))
    else:
        count, items = _contents(code, value)
        write_compound_head(out, code, count, len(items))
        out.write(items)


def write_uint(out: BytesWriter, number: int) -> None:
    if number > 255:
        out.append(codes.UINT)
        write_u32_be(out, number)
    elif number:
        out.append(codes.SMALL_UINT)
        out.append(number)
    else:
        out.append(codes.UINT0)


def write_ulong(out: BytesWriter, number: int) -> None:
    if number > 255:
        out.append(codes.ULONG)
        write_u64_be(out, number)
    elif number:
        out.append(codes.SMALL_ULONG)
        out.append(number)
    else:
        out.append(codes.ULONG0)


def write_descriptor(out: BytesWriter, code: int) -> None:
    out.append(codes.DESCRIBED)
    write_ulong(out, code)


def write_composite(out: BytesWriter, code: int, fields: list[Any]) -> None:
    """Write a described list, without its trailing nulls."""
    count = len(fields)
    while count and fields[count - 1] is None:
        count -= 1
    write_descriptor(out, code)
    write_value(out, fields[:count])


def _widest(kind: object) -> int:
    code = _WIDEST.get(kind, codes.UNKNOWN)
    if code == codes.UNKNOWN:
        raise TypeError(f"AMQP 1.0 has no type for {kind}")
    return code


def _shortest(code: int, value: Any) -> int:
    if code == codes.BOOLEAN:
        return codes.TRUE if value else codes.FALSE
    if code == codes.UINT:
        return code if value > 255 else codes.SMALL_UINT if value else codes.UINT0
    if code == codes.ULONG:
        return code if value > 255 else codes.SMALL_ULONG if value else codes.ULONG0
    if code == codes.INT and -128 <= value < 128:
        return codes.SMALL_INT
    if code == codes.LONG and -128 <= value < 128:
        return codes.SMALL_LONG
    return code


def _write_fixed(out: BytesWriter, code: int, value: Any) -> None:
    if code < codes.UBYTE:
        return
    if code == codes.BYTE or code == codes.SMALL_INT or code == codes.SMALL_LONG:
        write_i8(out, value)
    elif code < codes.USHORT:
        out.append(int(value))
    elif code == codes.LONG or code == codes.TIMESTAMP:
        write_i64_be(out, value)
    elif code == codes.UINT:
        write_u32_be(out, value)
    elif code == codes.INT:
        write_i32_be(out, value)
    elif code == codes.ULONG:
        write_u64_be(out, value)
    elif code == codes.USHORT:
        write_u16_be(out, value)
    elif code == codes.SHORT:
        write_i16_be(out, value)
    elif code == codes.DOUBLE:
        write_f64_be(out, value)
    elif code == codes.FLOAT:
        write_f32_be(out, value)
    elif code == codes.CHAR:
        write_u32_be(out, ord(value))
    else:
        out.write(value.bytes if code == codes.UUID else bytes(value))


def _raw(code: int, value: Any) -> bytes:
    data: bytes = value if code == codes.BINARY32 else value.encode()
    return data


def _write_size(out: BytesWriter, wide: bool, size: int) -> None:
    if wide:
        write_u32_be(out, size)
    else:
        out.append(size)


def write_sized(out: BytesWriter, code: int, data: bytes) -> None:
    wide = len(data) > 255
    out.append(code if wide else code - codes.WIDE)
    _write_size(out, wide, len(data))
    out.write(data)


def write_compound_head(out: BytesWriter, code: int, count: int, size: int) -> None:
    """Write the code, size and count of a list, map or array whose items take `size` bytes."""
    if code == codes.LIST32 and not count:
        out.append(codes.LIST0)
        return
    wide = size > 254 or count > 255
    out.append(code if wide else code - codes.WIDE)
    _write_counts(out, wide, count, size)


def _write_counts(out: BytesWriter, wide: bool, count: int, size: int) -> None:
    _write_size(out, wide, size + (4 if wide else 1))
    _write_size(out, wide, count)


def _contents(code: int, value: Any) -> tuple[int, bytes]:
    out = BytesWriter()
    count = 0
    if code == codes.ARRAY32:
        _write_array_items(out, value)
        count = len(value.items)
    elif code == codes.LIST32:
        for item in value:
            write_value(out, item)
            count += 1
    elif type(value) is dict:
        entries: dict[Any, Any] = value
        for key, item in entries.items():
            write_value(out, key)
            write_value(out, item)
        count = 2 * len(entries)
    else:
        for key, item in value.items:
            write_value(out, key)
            write_value(out, item)
            count += 2
    return count, out.getvalue()


def _write_array_items(out: BytesWriter, array: Any) -> None:
    for descriptor in array.descriptors:
        out.append(codes.DESCRIBED)
        write_value(out, descriptor)
    code = _widest(array.kind)
    if code < codes.BINARY8:
        code = _shared_code(code, array.items)
        out.append(code)
        for item in array.items:
            _write_fixed(out, code, item)
    elif code < codes.LIST8:
        raws = [_raw(code, item) for item in array.items]
        wide = any(len(raw) > 255 for raw in raws)
        out.append(code if wide else code - codes.WIDE)
        for raw in raws:
            _write_size(out, wide, len(raw))
            out.write(raw)
    else:
        parts = [_contents(code, item) for item in array.items]
        wide = any(len(items) > 254 or count > 255 for count, items in parts)
        out.append(code if wide else code - codes.WIDE)
        for count, items in parts:
            _write_counts(out, wide, count, len(items))
            out.write(items)


def _shared_code(code: int, items: list[Any]) -> int:
    """Choose one code for an array's items. Many decoders refuse a zero-width code there."""
    if code == codes.BOOLEAN or any(_shortest(code, item) == code for item in items):
        return code
    return _shortest(code, 1)
