"""The errors that cross a wire. Each stack maps the code to its own protocol's."""

from typing import ClassVar


class ParleyError(Exception):
    """The base of every error that a router reports."""

    code: ClassVar[str] = "error"


class ProtocolError(ParleyError):
    """The peer sent something that its protocol does not allow."""

    code = "protocol-error"


class AccessRefused(ParleyError):
    code = "access-refused"


class NotFound(ParleyError):
    code = "not-found"


class ResourceLocked(ParleyError):
    """The queue or other resource belongs to another connection."""

    code = "resource-locked"


class PreconditionFailed(ParleyError):
    """The request is well formed, but conflicts with what exists or has a bad argument."""

    code = "precondition-failed"


class LimitExceeded(ParleyError):
    code = "limit-exceeded"


class QueueFull(ParleyError):
    code = "queue-full"
    queue = ""
    """The queue's name, where the router knows it."""


class Unsupported(ParleyError):
    """This stack, or this router, lacks the feature."""

    code = "unsupported"


class ConnectionLost(ParleyError, ConnectionError):
    code = "connection-lost"


class ConnectionForced(ConnectionLost):
    """The router is stopping, or an administrator closed the connection."""

    code = "connection-forced"


class InternalError(ParleyError):
    code = "internal-error"


def error_from(code: str, reason: str) -> ParleyError:
    """Return the exception for an error code that arrived on the wire."""
    kinds = [ParleyError]
    for kind in kinds:
        if kind.code == code:
            return kind(reason)
        kinds += kind.__subclasses__()
    return ParleyError(reason)
