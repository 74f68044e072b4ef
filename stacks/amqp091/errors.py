"""Reply codes, and which of them end a channel and which the connection."""

from typing import Final

from parleymq.stacks.model import errors

NO_ROUTE: Final = 312
CONNECTION_FORCED: Final = 320
ACCESS_REFUSED: Final = 403
NOT_FOUND: Final = 404
RESOURCE_LOCKED: Final = 405
PRECONDITION_FAILED: Final = 406
FRAME_ERROR: Final = 501
SYNTAX_ERROR: Final = 502
COMMAND_INVALID: Final = 503
CHANNEL_ERROR: Final = 504
UNEXPECTED_FRAME: Final = 505
NOT_ALLOWED: Final = 530
NOT_IMPLEMENTED: Final = 540
INTERNAL_ERROR: Final = 541

_NAMES: Final = {code: name for name, code in vars().items() if isinstance(code, int)}
_CODES: Final = {
    errors.AccessRefused: ACCESS_REFUSED,
    errors.NotFound: NOT_FOUND,
    errors.ResourceLocked: RESOURCE_LOCKED,
    errors.ProtocolError: FRAME_ERROR,
    errors.ConnectionForced: CONNECTION_FORCED,
    errors.InternalError: INTERNAL_ERROR,
}


class AmqpError(errors.ParleyError):
    """An error with a reply code of its own, which no protocol-neutral error maps to."""

    def __init__(self, reply_code: int, text: str) -> None:
        super().__init__(text)
        self.reply_code = reply_code


def reply_code(error: errors.ParleyError) -> int:
    if isinstance(error, AmqpError):
        return error.reply_code
    return _CODES.get(type(error), PRECONDITION_FAILED)


def error_of(code: int, text: str) -> errors.ParleyError:
    """Return the protocol-neutral error for the reply code and text of a broker's close."""
    kinds = {number: kind for kind, number in _CODES.items()}
    kinds |= {PRECONDITION_FAILED: errors.PreconditionFailed, NOT_ALLOWED: errors.AccessRefused}
    return kinds.get(code, errors.ParleyError)(text)


def ends_only_channel(error: errors.ParleyError) -> bool:
    return ACCESS_REFUSED <= reply_code(error) <= PRECONDITION_FAILED


def close_fields(error: errors.ParleyError, method_id: int) -> dict[str, object]:
    code = reply_code(error)
    text = f"{_NAMES[code]} - {error}"
    return {
        "code": code,
        "text": text,
        "class_id": method_id >> 16,
        "method_id": method_id & 0xFFFF,
    }
