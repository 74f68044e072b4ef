"""JSON in and out, and refusals in the layout of RabbitMQ's."""

import json
from typing import Any, Final

import msgpack
from aiohttp import web

from parleymq.stacks.model.errors import AccessRefused, ConnectionLost, NotFound, ParleyError
from parleymq.stacks.model.value_forms import jsonable
from parleymq.swiftlets.mgmt.values import check_depth

MAX_BODY_BYTES: Final = 32 * 2**20

_ERRORS: Final = {
    400: "bad_request",
    401: "not_authorized",
    403: "forbidden",
    404: "Object Not Found",
    413: "too_large",
    429: "too_many_requests",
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
    return encoded_reply(encode(value), status)


def encoded_reply(text: str, status: int = 200) -> web.Response:
    return web.Response(body=text.encode(), status=status, content_type="application/json")


async def read_object(request: web.Request, most_bytes: int = MAX_BODY_BYTES) -> dict[str, Any]:
    data = bytearray()
    async for chunk in request.content.iter_any():
        data += chunk
        if max(len(data), request.content_length or 0) > most_bytes:
            raise Refusal(413, f"the request is over the limit of {most_bytes} bytes")
    try:
        value = json.loads(data.strip() or b"{}")
        # Half a surrogate pair, or a number over 64 bits, is JSON that could not be stored.
        msgpack.packb(value)
    except (ValueError, OverflowError, RecursionError) as error:
        raise Refusal(400, f"the request is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise Refusal(400, "the request must be a JSON object")
    check_depth(value, "the request")
    return value
