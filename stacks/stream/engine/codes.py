"""The protocol's response codes, and the one that each of our errors has."""

import enum

from parleymq.stacks.model import errors
from parleymq.stacks.model.errors import ParleyError


class Code(enum.IntEnum):
    OK = 1
    STREAM_DOES_NOT_EXIST = 2
    SUBSCRIPTION_ID_ALREADY_EXISTS = 3
    SUBSCRIPTION_ID_DOES_NOT_EXIST = 4
    STREAM_ALREADY_EXISTS = 5
    STREAM_NOT_AVAILABLE = 6
    SASL_MECHANISM_NOT_SUPPORTED = 7
    AUTHENTICATION_FAILURE = 8
    SASL_ERROR = 9
    SASL_CHALLENGE = 10
    AUTHENTICATION_FAILURE_LOOPBACK = 11
    VIRTUAL_HOST_ACCESS_FAILURE = 12
    UNKNOWN_FRAME = 13
    FRAME_TOO_LARGE = 14
    INTERNAL_ERROR = 15
    ACCESS_REFUSED = 16
    PRECONDITION_FAILED = 17
    PUBLISHER_DOES_NOT_EXIST = 18
    NO_OFFSET = 19
    SASL_CANNOT_CHANGE_MECHANISM = 20
    SASL_CANNOT_CHANGE_USERNAME = 21


class Refusal(ParleyError):
    """An error that has a response code of its own."""

    def __init__(self, response_code: Code, reason: str) -> None:
        super().__init__(reason)
        self.response_code = response_code


_CODES: dict[type[ParleyError], Code] = {
    errors.NotFound: Code.STREAM_DOES_NOT_EXIST,
    errors.AccessRefused: Code.ACCESS_REFUSED,
    errors.ProtocolError: Code.UNKNOWN_FRAME,
    errors.InternalError: Code.INTERNAL_ERROR,
    # Clients reconnect after a close whatever its code, and there is none for a planned one.
    errors.ConnectionForced: Code.OK,
}


def code_of(error: ParleyError) -> Code:
    if isinstance(error, Refusal):
        return error.response_code
    found = (code for kind, code in _CODES.items() if isinstance(error, kind))
    return next(found, Code.PRECONDITION_FAILED)
