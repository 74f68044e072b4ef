"""Unpacks a sub-entry batch, in which a stream's publisher has put many messages as one entry.

It is a byte with the top bit set and the compression in the next three, the number of messages,
their size when uncompressed, the size of the data, and the data. Each message follows its size.
"""

import struct
from typing import Final

from parleymq.stacks.model.errors import LimitExceeded, ProtocolError

SUB_ENTRY_HEADER: Final = struct.Struct(">BHII")
COMPRESSIONS: Final = ("none", "gzip", "snappy", "lz4", "zstd")
_SIZE_BYTES: Final = 4


def check_sub_entry(data: bytes | memoryview, position: int, max_bytes: int) -> None:
    """Raise if the header of the batch at this position is impossible or over the limit."""
    if position + SUB_ENTRY_HEADER.size > len(data):
        raise ProtocolError("a sub-entry batch is cut short")
    kind, count, plain_bytes, size = SUB_ENTRY_HEADER.unpack_from(data, position)
    compression = kind >> 4 & 7
    if compression >= len(COMPRESSIONS):
        raise ProtocolError(f"a sub-entry batch has the unknown compression {compression}")
    if not compression:
        plain_bytes = size
    if plain_bytes > max_bytes:
        raise LimitExceeded(
            f"a sub-entry batch of {plain_bytes} bytes is over the limit of {max_bytes}"
        )
    if not count or not size or count * _SIZE_BYTES > plain_bytes:
        raise ProtocolError(f"a sub-entry batch of {plain_bytes} bytes claims {count} messages")


def unpack_sub_entry(data: bytes | memoryview, position: int, max_bytes: int) -> list[bytes]:
    """Return the batch's messages. No more is decompressed than its header has declared."""
    check_sub_entry(data, position, max_bytes)
    kind, count, plain_bytes, size = SUB_ENTRY_HEADER.unpack_from(data, position)
    start = position + SUB_ENTRY_HEADER.size
    plain = memoryview(data)[start : start + size]
    if compression := kind >> 4 & 7:
        plain = _decompress(COMPRESSIONS[compression], plain, plain_bytes)
    messages, end = [], 0
    for _ in range(count):
        start = end + _SIZE_BYTES
        end = start + int.from_bytes(plain[end:start])
        messages.append(bytes(plain[start:end]))
    if end != len(plain):
        raise ProtocolError(f"a sub-entry batch does not hold the {count} messages that it claims")
    return messages


def _decompress(compression: str, data: memoryview, plain_bytes: int) -> memoryview:
    import cramjam  # It is large, and few routers need it.

    plain = bytearray(plain_bytes)
    try:
        size = getattr(cramjam, compression).decompress_into(bytes(data), plain)
    except cramjam.DecompressionError as error:
        raise ProtocolError(f"a sub-entry batch is not valid {compression}: {error}") from None
    return memoryview(plain)[:size]
