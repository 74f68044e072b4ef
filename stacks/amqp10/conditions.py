"""AMQP's error conditions (2.8.15 to 2.8.18), and the router's errors as conditions."""

from typing import Final

from parleymq.stacks.model import errors
from parleymq.stacks.model.errors import ParleyError, ProtocolError

DECODE_ERROR: Final = "amqp:decode-error"
FRAMING_ERROR: Final = "amqp:connection:framing-error"
FRAME_SIZE_TOO_SMALL: Final = "amqp:frame-size-too-small"
HANDLE_IN_USE: Final = "amqp:session:handle-in-use"
ILLEGAL_STATE: Final = "amqp:illegal-state"
INVALID_FIELD: Final = "amqp:invalid-field"
MESSAGE_SIZE_EXCEEDED: Final = "amqp:link:message-size-exceeded"
RESOURCE_DELETED: Final = "amqp:resource-deleted"
STOLEN: Final = "amqp:link:stolen"
TRANSACTION_ROLLBACK: Final = "amqp:transaction:rollback"
TRANSFER_LIMIT_EXCEEDED: Final = "amqp:link:transfer-limit-exceeded"
UNATTACHED_HANDLE: Final = "amqp:session:unattached-handle"
UNKNOWN_TRANSACTION: Final = "amqp:transaction:unknown-id"

_EQUIVALENTS: Final[tuple[tuple[type[ParleyError], str], ...]] = (
    (errors.AccessRefused, "amqp:unauthorized-access"),
    (errors.NotFound, "amqp:not-found"),
    (errors.NotFound, RESOURCE_DELETED),
    (errors.ResourceLocked, "amqp:resource-locked"),
    (errors.PreconditionFailed, "amqp:precondition-failed"),
    (errors.LimitExceeded, "amqp:resource-limit-exceeded"),
    (errors.LimitExceeded, MESSAGE_SIZE_EXCEEDED),
    (errors.QueueFull, "amqp:resource-limit-exceeded"),
    (errors.Unsupported, "amqp:not-implemented"),
    (errors.ConnectionForced, "amqp:connection:forced"),
    (errors.ProtocolError, DECODE_ERROR),
    (errors.InternalError, "amqp:internal-error"),
)


class ConditionError(ProtocolError):
    """An error that only AMQP 1.0 has a name for."""

    def __init__(self, condition: str, description: str) -> None:
        super().__init__(description)
        self.condition = condition


def condition_of(error: ParleyError) -> str:
    if isinstance(error, ConditionError):
        return error.condition
    found = (condition for kind, condition in _EQUIVALENTS if isinstance(error, kind))
    return next(found, "amqp:internal-error")


def error_of(condition: str, description: str) -> ParleyError:
    kind = next((kind for kind, name in _EQUIVALENTS if name == condition), ParleyError)
    return kind(f"{description} ({condition})" if description else condition)
