"""Packs and unpacks requests and replies of many megabytes, such as definitions, in slices."""

from collections.abc import Iterator
from typing import Any, Final

import msgpack

from parleymq.stacks.mgmt.engine.sealed import pack, unpack
from parleymq.stacks.model.errors import LimitExceeded, PreconditionFailed
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.slices import ROWS, sliced, stretches

from .values import MAX_CONTAINERS, containers_in

_SMALL_BYTES: Final = 64 * 1024
_PART_OVERHEAD_BYTES: Final = 64
"""Each part counts as this many more bytes, since even a short one takes time."""
_LEVELS: Final = 4
"""Long lists lie at most this deep: arguments, values, document, section."""
_MAPS: Final = (*range(0x80, 0x90), 0xDE, 0xDF)
_ARRAYS: Final = (*range(0x90, 0xA0), 0xDC, 0xDD)


async def packed(scheduler: Scheduler, value: Any) -> bytes:
    """Return what `pack` would, but in slices and with no limit on the total size."""
    whole = bytearray()
    async for pieces in sliced(scheduler, _pieces(value, _LEVELS)):
        whole += b"".join(pieces)
    data = bytes(whole)
    if len(data) > _SMALL_BYTES:
        await scheduler.next_slice()
    return data


def _pieces(value: Any, levels: int) -> Iterator[bytes]:
    if levels and type(value) is dict and len(value) <= ROWS:
        yield msgpack.Packer().pack_map_header(len(value))
        for key, inner in list(value.items()):
            yield pack(key)
            yield from _pieces(inner, levels - 1)
    elif isinstance(value, list) and len(value) > ROWS:
        yield msgpack.Packer().pack_array_header(len(value))
        for stretch in stretches(value):
            yield from map(pack, stretch)
    else:
        yield pack(value)


async def unpacked(scheduler: Scheduler, data: bytes) -> Any:
    """Return what `unpack` would. Large data is unpacked in slices."""
    return (
        unpack(data) if len(data) <= _SMALL_BYTES else await _Unpacking(scheduler).of(data, _LEVELS)
    )


class _Unpacking:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._containers = 0

    async def of(self, data: bytes, levels: int) -> Any:
        if len(data) > _SMALL_BYTES and levels and data[0] in (*_MAPS, *_ARRAYS):
            try:
                return await self._in_parts(data, levels)
            except (ValueError, msgpack.OutOfData) as error:
                raise PreconditionFailed(f"not a valid value: {error!r}") from error
        value = unpack(data, MAX_CONTAINERS)
        self._containers += containers_in(value)
        if self._containers > MAX_CONTAINERS:
            raise LimitExceeded(f"a request is limited to {MAX_CONTAINERS} maps and lists")
        return value

    async def _in_parts(self, data: bytes, levels: int) -> Any:
        await self._scheduler.next_slice()
        values, bytes_in_slice = [], _SMALL_BYTES
        for part in _parts(data):
            bytes_in_slice += len(part) + _PART_OVERHEAD_BYTES
            if bytes_in_slice > _SMALL_BYTES:
                bytes_in_slice = 0
                await self._scheduler.next_slice()
            values.append(await self.of(part, levels - 1))
        if data[0] in _ARRAYS:
            return values
        # Numbers can be chosen to collide in a dict.
        if not all(type(key) is str for key in values[::2]):
            raise ValueError("the keys of a map must be text")
        return dict(zip(values[::2], values[1::2], strict=True))


def _parts(data: bytes) -> Iterator[bytes]:
    """Yield the elements of an array, or the keys and values of a map, still packed."""
    reader = msgpack.Unpacker(max_buffer_size=len(data))
    reader.feed(data)
    count = reader.read_array_header() if data[0] in _ARRAYS else 2 * reader.read_map_header()
    for _ in range(count):
        start = reader.tell()
        reader.skip()
        yield data[start : reader.tell()]
    if reader.tell() < len(data):
        raise ValueError("bytes follow its end")
