# parleymq: compiled
"""The Bloom filter of a chunk's filter values, which lets a reader skip the chunk.

Bit 0 is for messages without a value. A chunk that has only those has no filter.
"""

from __future__ import annotations

from collections.abc import Iterable

from zlib_ng.zlib_ng import crc32

from parleymq.stacks.model.ports.streams import UNFILTERED


def bloom_filter(values: Iterable[bytes], size: int) -> bytes:
    bits = 0
    for value in values:
        bits |= _bits_of(value, size)
    return bits.to_bytes(size, "big") if bits > 1 else b""


class WantedValues:
    def __init__(self, values: list[bytes]) -> None:
        self._values = values
        self._wants_unfiltered = not values or UNFILTERED in values
        self._size = 0
        self._masks: set[int] = set()

    def may_be_in(self, bloom: bytes) -> bool:
        if not bloom:
            return self._wants_unfiltered
        if not self._values:
            return True
        masks = self._masks
        if len(bloom) != self._size:
            masks = {_bits_of(value, len(bloom)) for value in self._values}
            self._masks, self._size = masks, len(bloom)
        bits = int.from_bytes(bloom, "big")
        return any(bits & mask == mask for mask in masks)


def _bits_of(value: bytes, size: int) -> int:
    if value == UNFILTERED:
        return 1
    checksum: int = crc32(value)
    places = 8 * size - 1
    return 2 << checksum % places | 2 << checksum // places % places
