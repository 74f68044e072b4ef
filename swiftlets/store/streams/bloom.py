# parleymq: compiled
"""The Bloom filter of a chunk's filter values, which lets a reader skip the chunk.

Bit 0 is for messages without a value. A chunk that has only those has no filter.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Final

from zlib_ng.zlib_ng import crc32

from parleymq.stacks.model.ports.streams import UNFILTERED

_SATURATING_VALUES_PER_BYTE: Final = 32
"""More values than this would set about every bit, so they are not worth hashing."""


def bloom_filter(values: Collection[bytes], size: int) -> bytes:
    if len(values) > _SATURATING_VALUES_PER_BYTE * size:
        return b"\xff" * size
    bits = 0
    for value in values:
        bits |= _bits_of(value, size)
    return bits.to_bytes(size, "big") if bits > 1 else b""


class WantedValues:
    def __init__(self, values: list[bytes]) -> None:
        self._values = values
        self._wants_unfiltered = not values or UNFILTERED in values
        self._size = 0
        self._pairs: list[tuple[int, int]] = []

    def may_be_in(self, bloom: bytes) -> bool:
        if not bloom:
            return self._wants_unfiltered
        if not self._values:
            return True
        if len(bloom) != self._size:
            self._pairs, self._size = _bit_pairs(self._values, len(bloom)), len(bloom)
        bits = int.from_bytes(bloom, "big")
        return any(bits & low != 0 and bits & others != 0 for low, others in self._pairs)


def _bit_pairs(values: list[bytes], size: int) -> list[tuple[int, int]]:
    """Group the values' two bits by the lower, so that many values make a test no longer."""
    partners: dict[int, int] = {}
    for value in values:
        bits = _bits_of(value, size)
        low = bits & -bits
        partners[low] = partners.get(low, 0) | (bits - low or low)
    return list(partners.items())


def _bits_of(value: bytes, size: int) -> int:
    if value == UNFILTERED:
        return 1
    checksum: int = crc32(value)
    places = 8 * size - 1
    return 2 << checksum % places | 2 << checksum // places % places
