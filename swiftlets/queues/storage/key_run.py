# parleymq: compiled
"""The format of a run: keys of duplicate detection that went to disk together.

A hash spreads a run's keys over its parts, so a search reads one part. An entry is a fingerprint
and the time at which it was seen. A Bloom filter spares nearly every search for a new key its read.
"""

from __future__ import annotations

from typing import Final

from librt.strings import BytesWriter, read_i32_be, read_i64_be, write_i64_be
from mypy_extensions import i64, u8

from .fingerprints import FINGERPRINT_BYTES, find_fingerprint

_ENTRY_BYTES: Final = FINGERPRINT_BYTES + 8
_PART_KEYS: Final = 256
_LINE_BYTES: Final = 64
"""All bits of a key lie within one cache line of the filter."""
_LINE_KEYS: Final = 32
_BITS_PER_KEY: Final = 6


class RunBuilder:
    def __init__(self, count: int) -> None:
        self._parts: Final = [BytesWriter() for _ in range(1 + count // _PART_KEYS)]
        self._filter: Final = BytesWriter()
        self._filter.write(bytes((1 + count // _LINE_KEYS) * _LINE_BYTES))

    def add(self, fingerprints: bytes, seen_ms: i64) -> None:
        bloom = self._filter
        for at in range(0, len(fingerprints), FINGERPRINT_BYTES):
            fingerprint = fingerprints[at : at + FINGERPRINT_BYTES]
            part = self._parts[place_of(fingerprint, len(self._parts))]
            part.write(fingerprint)
            write_i64_be(part, seen_ms)
            line, bits = _line_of(fingerprint, len(bloom)), read_i64_be(fingerprint, 0)
            for _ in range(_BITS_PER_KEY):
                byte = line + (bits >> 3 & 63)
                bloom[byte] |= u8(1 << (bits & 7))
                bits >>= 9

    def parts(self) -> list[bytes]:
        return [part.getvalue() for part in self._parts]

    def filter(self) -> bytes:
        return self._filter.getvalue()


def place_of(fingerprint: bytes, places: i64) -> i64:
    return (i64(read_i32_be(fingerprint, 8)) & 0x7FFFFFFF) * places >> 31


def may_have(bloom: bytes, fingerprint: bytes) -> bool:
    line, bits = _line_of(fingerprint, len(bloom)), read_i64_be(fingerprint, 0)
    for _ in range(_BITS_PER_KEY):
        if not i64(bloom[line + (bits >> 3 & 63)]) >> (bits & 7) & 1:
            return False
        bits >>= 9
    return True


def was_seen_after(part: bytes, fingerprint: bytes, time_ms: i64) -> bool:
    at = find_fingerprint(part, fingerprint, _ENTRY_BYTES)
    return at >= 0 and read_i64_be(part, at + FINGERPRINT_BYTES) > time_ms


def _line_of(fingerprint: bytes, filter_bytes: i64) -> i64:
    return place_of(fingerprint, filter_bytes // _LINE_BYTES) * _LINE_BYTES
