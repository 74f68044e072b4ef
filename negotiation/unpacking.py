"""Unpacks untrusted msgpack, in time and memory that are in proportion to its size."""

import contextlib
from typing import Any, Final

import msgpack

TRUSTED_ITEMS: Final = 256
"""Arrays up to this length are harmless even if their length lies. Use it as `max_array_len`."""
MAX_ITEMS: Final = 1 << 20
"""The most items in anything but a message's body. An item of one byte can cost 70 in memory."""
_MAX_COLLISIONS: Final = 64


def unpack_untrusted(data: bytes | memoryview, max_items: int | None = None, **options: Any) -> Any:
    """Like `msgpack.unpackb`, with keys of any type. Raises ValueError, which names the fault.

    A router always gives `max_items`, and then an array is refused as a map's key.
    """
    try:
        if max_items is not None and len(data) > max_items:
            # Most large values have no long array, and need not be copied for the check.
            with contextlib.suppress(ValueError):
                return _unpack_counting(data, max_items, TRUSTED_ITEMS, options)
        _check_whole(data)
        if max_items is None or len(data) <= max_items:
            # Most maps have only text for keys, and need no hook.
            with contextlib.suppress(ValueError):
                return msgpack.unpackb(data, **options)
        if max_items is not None:
            return _unpack_counting(data, max_items, max_items, options)
        return msgpack.unpackb(
            data,
            object_pairs_hook=lambda pairs: _map_of([(_hashable(k), item) for k, item in pairs]),
            **{"strict_map_key": False} | options,
        )
    except msgpack.OutOfData:
        raise ValueError("it is cut short") from None
    except (msgpack.StackError, RecursionError):
        raise ValueError("it nests too deeply") from None
    except msgpack.FormatError:
        raise ValueError("it is not msgpack") from None
    except (TypeError, ArithmeticError) as error:
        raise ValueError(str(error)) from error


def _check_whole(data: bytes | memoryview) -> None:
    """Check that the data is exactly one value, by skipping over it.

    Unpacking would allocate all the room that each array claims, and skipping allocates none.
    """
    skipper = msgpack.Unpacker(max_buffer_size=len(data) + 1, read_size=len(data) + 1)
    skipper.feed(data)
    skipper.skip()
    if skipper.tell() < len(data):
        raise ValueError("bytes are left over after it")


def _unpack_counting(
    data: bytes | memoryview, max_items: int, longest: int, options: dict[str, Any]
) -> Any:
    items_left = max_items

    def counted(items: list[Any]) -> list[Any]:
        nonlocal items_left
        items_left -= len(items)
        if items_left < 0:
            raise ValueError(f"it has more than {max_items} items")
        return items

    return msgpack.unpackb(
        data,
        list_hook=counted,
        object_pairs_hook=lambda pairs: _map_of(counted(list(pairs))),
        max_array_len=longest,
        max_map_len=longest,
        **{"strict_map_key": False} | options,
    )


def _hashable(key: Any) -> Any:
    """Turn a key back into a tuple, which msgpack packed as an array."""
    return tuple(map(_hashable, key)) if type(key) is list else key


def _map_of(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    # Numbers and UUIDs can be chosen to share a hash, and a dict of them takes quadratic time.
    hashes = [hash(key) for key, _ in pairs if type(key) is not str]
    if len(hashes) - len(set(hashes)) > _MAX_COLLISIONS:
        raise ValueError("too many keys of a map are alike")
    return dict(pairs)
