"""Answers in JSON, and refusals in the layout of RabbitMQ's."""

import json
from collections.abc import AsyncIterator, Iterator
from typing import Any, Final

from aiohttp import web

from parleymq.stacks.model.errors import AccessRefused, ConnectionLost, NotFound, ParleyError
from parleymq.stacks.model.formats.value_forms import jsonable
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.slices import ROWS, ReadOnce, sliced, stretches

_WHOLE_BYTES: Final = 256 * 1024
_LISTS: Final = frozenset((list, ReadOnce))
_ERRORS: Final = {
    400: "bad_request",
    401: "not_authorized",
    403: "forbidden",
    404: "Object Not Found",
    408: "timeout",
    412: "precondition_failed",
    413: "too_large",
    500: "internal_error",
    502: "unreachable",
    503: "unavailable",
    507: "not_saved",
}
_ENCODER: Final = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=jsonable)


class Refusal(Exception):
    def __init__(self, status: int, reason: str, challenge: bool = False) -> None:
        super().__init__(reason)
        self.status = status
        self._challenge = challenge

    def response(self) -> web.Response:
        response = reply({"error": _ERRORS[self.status], "reason": str(self)}, self.status)
        if self._challenge:
            response.headers["WWW-Authenticate"] = 'Basic realm="ParleyMQ", charset="UTF-8"'
        return response


def refusal_for(error: ParleyError) -> Refusal:
    statuses = {AccessRefused: 401, NotFound: 404, ConnectionLost: 502}
    status = next((status for kind, status in statuses.items() if isinstance(error, kind)), 400)
    return Refusal(status, str(error))


def encode(value: Any) -> str:
    try:
        return _ENCODER.encode(value)
    except (ValueError, TypeError):
        # A client may have put NaN in a table, or keys that are not text in a map.
        return _ENCODER.encode(jsonable(value))


def reply(value: Any, status: int = 200) -> web.Response:
    return web.Response(body=encode(value).encode(), status=status, content_type="application/json")


async def long_reply(scheduler: Scheduler, value: Any) -> web.Response:
    """Reply with a value that may hold long lists, which are encoded in slices."""
    if not _is_long(value):
        return reply(value)
    return await streamed("".join(some) async for some in sliced(scheduler, _pieces(value), 1))


def _pieces(value: Any) -> Iterator[str]:
    if type(value) is dict and _is_long(value):
        for index, (key, inner) in enumerate(value.items()):
            yield f"{',' if index else '{'}{encode(str(key))}:"
            yield from _pieces(inner)
        yield "}"
    elif isinstance(value, list) and _is_long(value):
        for index, stretch in enumerate(stretches(value)):
            yield ("," if index else "[") + encode(stretch)[1:-1]
        yield "]"
    else:
        yield encode(value)


def _is_long(value: Any) -> bool:
    """Return whether the value is a long list, or a map that leads to one."""
    values = [value]
    for each in values:
        if (kind := type(each)) is dict:
            values += each.values()
        elif kind in _LISTS and len(each) > ROWS:
            return True
    return False


async def streamed(pieces: AsyncIterator[str]) -> web.Response:
    """Send a short response whole, and stream a long one as fast as the client reads it."""
    beginning = bytearray()

    async def everything() -> AsyncIterator[bytes]:
        yield bytes(beginning)
        async for piece in pieces:
            yield piece.encode()

    async for piece in pieces:
        beginning += piece.encode()
        if len(beginning) > _WHOLE_BYTES:
            return web.Response(body=everything(), content_type="application/json")
    return web.Response(body=beginning, content_type="application/json")
