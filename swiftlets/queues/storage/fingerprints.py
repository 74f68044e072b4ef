# parleymq: compiled
"""A set of 96-bit hashes that takes about 15 bytes for each, where a `set` would take 100.

It is a linear hash table, whose buckets are strings of fingerprints. It grows and shrinks one
bucket at a time, so it never pauses to rehash.
"""

from __future__ import annotations

from typing import Final

from librt.strings import BytesWriter, read_i32_be, read_i64_be
from mypy_extensions import i64
from xxhash import xxh3_128_digest

FINGERPRINT_BYTES: Final = 12
_MOST_LOAD: Final = 16
_LEAST_LOAD: Final = 4


def fingerprint_of(key: bytes) -> bytes:
    """The store keeps these, so the hash must never change."""
    digest: bytes = xxh3_128_digest(key)
    return digest[:FINGERPRINT_BYTES]


class FingerprintSet:
    def __init__(self) -> None:
        self.count: i64 = 0
        self._buckets: list[bytes] = [b""]
        self._mask: i64 = 1
        """One less than the least power of two that is above the number of buckets."""

    def has(self, fingerprint: bytes) -> bool:
        bucket = self._buckets[self._index_of(fingerprint)]
        return find_fingerprint(bucket, fingerprint, FINGERPRINT_BYTES) >= 0

    def add(self, fingerprint: bytes) -> None:
        index = self._index_of(fingerprint)
        self._buckets[index] = self._buckets[index] + fingerprint
        self.count += 1
        if self.count > _MOST_LOAD * len(self._buckets):
            self._split()

    def remove(self, fingerprint: bytes) -> None:
        """Remove one that was added."""
        index = self._index_of(fingerprint)
        bucket = self._buckets[index]
        at = find_fingerprint(bucket, fingerprint, FINGERPRINT_BYTES)
        rest = bucket[at + FINGERPRINT_BYTES :]
        self._buckets[index] = bucket[:at] + rest if at else rest
        self.count -= 1
        if self.count < _LEAST_LOAD * (len(self._buckets) - 1):
            self._merge()

    def _index_of(self, fingerprint: bytes) -> i64:
        index: i64 = read_i64_be(fingerprint, 0) & self._mask
        return index if index < len(self._buckets) else index & (self._mask >> 1)

    def _split(self) -> None:
        new: i64 = len(self._buckets)
        old = new & (self._mask >> 1)
        bucket, staying, moving = self._buckets[old], BytesWriter(), BytesWriter()
        for at in range(0, len(bucket), FINGERPRINT_BYTES):
            moves = read_i64_be(bucket, at) & self._mask == new
            (moving if moves else staying).write(bucket[at : at + FINGERPRINT_BYTES])
        self._buckets[old] = staying.getvalue()
        self._buckets.append(moving.getvalue())
        if new == self._mask:
            self._mask = 2 * self._mask + 1

    def _merge(self) -> None:
        last = self._buckets.pop()
        gone: i64 = len(self._buckets)
        if gone == self._mask >> 1:
            self._mask >>= 1
        self._buckets[gone & (self._mask >> 1)] += last


def find_fingerprint(bucket: bytes, fingerprint: bytes, entry_bytes: i64) -> i64:
    """Return the offset of the entry that begins with the fingerprint, or -1."""
    front, back = read_i64_be(fingerprint, 0), read_i32_be(fingerprint, 8)
    at: i64 = 0
    end: i64 = len(bucket)
    while at < end:
        if read_i64_be(bucket, at) == front and read_i32_be(bucket, at + 8) == back:
            return at
        at += entry_bytes
    return -1
