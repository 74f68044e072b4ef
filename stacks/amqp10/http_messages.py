"""The messages of RabbitMQ's HTTP over AMQP, in both directions."""

from typing import Any, Final

import attrs

from parleymq.stacks.model.errors import AccessRefused, NotFound, ParleyError, PreconditionFailed
from parleymq.stacks.model.formats.amqp10 import sections, values
from parleymq.stacks.model.formats.amqp10.payload import parse_message
from parleymq.stacks.model.formats.amqp10.writer import encode
from parleymq.stacks.model.message import NOWHERE, Message

REPLY_TO_SELF: Final = "$me"
TOKENS_PATH: Final = "/auth/tokens"
ERRORS: Final[dict[str, type[ParleyError]]] = {
    "403": AccessRefused,
    "404": NotFound,
    "409": PreconditionFailed,
}


@attrs.frozen(kw_only=True)
class HttpMessage:
    """A request, whose subject is a method, or a response, whose subject is a status."""

    id: Any
    subject: str
    path: str = ""
    body: Any = None


def read_request(payload: bytes) -> HttpMessage:
    return _read(payload, sections.MESSAGE_ID)


def read_response(payload: bytes) -> HttpMessage:
    return _read(payload, sections.CORRELATION_ID)


def request_message(request: HttpMessage) -> Message:
    properties = [request.id, None, request.path, request.subject, REPLY_TO_SELF]
    return _message({sections.PROPERTIES: properties, sections.VALUE: request.body})


def response_message(response: HttpMessage) -> Message:
    return _message(
        {
            sections.PROPERTIES: [None, None, None, response.subject, None, response.id],
            sections.APPLICATION_PROPERTIES: {"http:response": "1.1"},
            sections.VALUE: response.body,
        }
    )


def _read(payload: bytes, id_field: int) -> HttpMessage:
    found = sections.read_sections(payload)
    properties = found.get(sections.PROPERTIES)
    if properties is None or properties[sections.SUBJECT] is None:
        raise PreconditionFailed("a management message needs a subject")
    return HttpMessage(
        id=properties[id_field],
        subject=str(properties[sections.SUBJECT]),
        path=str(properties[sections.TO] or ""),
        body=found.get(sections.VALUE),
    )


def _message(parts: dict[int, Any]) -> Message:
    described = [values.Described(values.ULong(code), value) for code, value in parts.items()]
    return parse_message(b"".join(map(encode, described)), NOWHERE, 0)
