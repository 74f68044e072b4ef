"""Reads the JSON of requests, within bounds on size, time and memory."""

import asyncio
import functools
import itertools
import json
import re
import time
from collections.abc import Iterator
from typing import Any, Final

from aiohttp import hdrs, web
from aiohttp.helpers import parse_mimetype

from parleymq.stacks.model.ports.memory import MemoryAccount
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.slices import gathered
from parleymq.swiftlets.mgmt.packing import packed
from parleymq.swiftlets.mgmt.values import MAX_CONTAINERS, check_request

from .replies import Refusal

MAX_BODY_BYTES: Final = 32 * 2**20

_SMALL_BYTES: Final = 128 * 1024
_COUNTED_BYTES: Final = 2**20
_LARGE_AT_ONCE: Final = 2
_MIN_BYTES_PER_SECOND: Final = 64 * 1024
_MAX_FORM_FIELDS: Final = 16
_MAX_FIELD_HEADER_BYTES: Final = 4096
_FILE_FIELD: Final = re.compile(rb'; *name=("file"|file\b)', re.IGNORECASE)
_OBJECTS_PER_GIL_RELEASE: Final = 200


class BodyReader:
    def __init__(self, scheduler: Scheduler, account: MemoryAccount, timeout_ms: int) -> None:
        self._account = account
        self._scheduler = scheduler
        self._timeout_seconds = timeout_ms / 1000
        self._large = asyncio.Semaphore(_LARGE_AT_ONCE)
        self._handling = asyncio.Lock()
        """A request takes several times its body's memory, so large ones are handled in turn."""

    async def read(self, request: web.Request, max_bytes: int = MAX_BODY_BYTES) -> dict[str, Any]:
        """Read a JSON object: the whole body, or the field `file` of a form."""
        data = bytearray()
        try:
            await self._fill(data, request, max_bytes, _SMALL_BYTES)
            if len(data) <= _SMALL_BYTES:
                return await _parsed(self._scheduler, _document(request, data))
            async with self._large:
                await self._fill(data, request, max_bytes, max_bytes)
                await self._handling.acquire()
                handler = asyncio.current_task()
                assert handler is not None
                handler.add_done_callback(lambda _: self._handling.release())
                return await _parsed(self._scheduler, _document(request, data))
        finally:
            self._account.remove(len(data))

    async def _fill(self, data: bytearray, request: web.Request, limit: int, enough: int) -> None:
        deadline = asyncio.get_running_loop().time() + self._timeout_seconds
        while max(len(data), request.content_length or 0) <= limit:
            if len(data) > enough or request.content.at_eof():
                return
            try:
                async with asyncio.timeout_at(deadline + len(data) / _MIN_BYTES_PER_SECOND):
                    piece = await request.content.readany()
            except TimeoutError:
                raise Refusal(408, "the request came too slowly") from None
            except (ConnectionError, web.RequestPayloadError):
                raise Refusal(400, "the request was cut short") from None
            data += piece
            self._account.add(len(piece))
        raise Refusal(413, f"the request is over the limit of {limit} bytes")


def _document(request: web.Request, data: bytearray) -> bytearray:
    """aiohttp's reader of forms is not used, since the body must first pass the bounds above."""
    kind = request.headers.get(hdrs.CONTENT_TYPE, "")
    if not kind.lower().startswith("multipart/form-data"):
        return data
    boundary = parse_mimetype(kind).parameters.get("boundary", "").encode(errors="replace")
    delimiter, at = b"--" + boundary, 0
    for _ in range(_MAX_FORM_FIELDS):
        at = data.find(delimiter, at)
        start = data.find(b"\r\n\r\n", at, at + _MAX_FIELD_HEADER_BYTES)
        end = data.find(b"\r\n" + delimiter, start)
        if not boundary or -1 in (at, start, end):
            break
        if _FILE_FIELD.search(data, at, start):
            return data[start + 4 : end]
        at = end
    raise Refusal(400, "the form has no field 'file'")


async def _parsed(scheduler: Scheduler, data: bytearray) -> dict[str, Any]:
    if len(data) > MAX_CONTAINERS and await _brackets(scheduler, data) > MAX_CONTAINERS:
        raise Refusal(413, f"the request is over the limit of {MAX_CONTAINERS} opening brackets")
    try:
        if len(data) <= _SMALL_BYTES:
            value = json.loads(data.strip() or b"{}", parse_int=_integer)
        else:
            hook = functools.partial(_release_gil, itertools.count())
            value = await asyncio.to_thread(json.loads, data, parse_int=_integer, object_hook=hook)
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"the request is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise Refusal(400, "the request must be a JSON object")
    await check_request(scheduler, value)
    # Packing refuses half a surrogate pair, which is valid JSON but could not be stored.
    # It makes several copies, so plain ASCII, such as a large message in base64, is spared.
    if not data.isascii() or b"\\u" in data or 0 in data:
        await packed(scheduler, value)
    return value


async def _brackets(scheduler: Scheduler, data: bytearray) -> int:
    counts = (
        data.count(bracket, start, start + _COUNTED_BYTES)
        for start in range(0, len(data), _COUNTED_BYTES)
        for bracket in b"[{"
    )
    return sum(await gathered(scheduler, counts, 2))


def _integer(digits: str) -> int:
    if not -(2**63) <= (number := int(digits)) < 2**64:
        raise ValueError("a number has more than 64 bits")
    return number


def _release_gil(count: Iterator[int], found: dict[str, Any]) -> dict[str, Any]:
    """Release the GIL now and then, since the parser's thread would otherwise starve the loop."""
    if not next(count) % _OBJECTS_PER_GIL_RELEASE:
        time.sleep(0)
    return found
