"""The errors that cross a wire. Each stack maps the code to its own protocol's."""

from typing import ClassVar


class ParleyError(Exception):
    """The base of every error that a router reports."""

    code: ClassVar[str] = "error"


class ProtocolError(ParleyError):
    """The peer sent something that its protocol does not allow."""

    code = "protocol-error"


class AccessRefused(ParleyError):
    """The login failed, or the user lacks a right."""

    code = "access-refused"


class NotFound(ParleyError):
    """The queue, exchange or other thing that was named does not exist."""

    code = "not-found"


class ResourceLocked(ParleyError):
    """The queue or other resource belongs to another connection."""

    code = "resource-locked"


class PreconditionFailed(ParleyError):
    """The request is well formed, but conflicts with what exists or has a bad argument."""

    code = "precondition-failed"


class LimitExceeded(ParleyError):
    """A size or a count is past one of the router's limits."""

    code = "limit-exceeded"


class QueueFull(ParleyError):
    """A message was refused, since its queue or the disk is full."""

    code = "queue-full"
    queue = ""
    """The queue's name, where the router knows it."""


class Unsupported(ParleyError):
    """This stack, or this router, lacks the feature."""

    code = "unsupported"


class ConnectionLost(ParleyError, ConnectionError):
    """The connection has broken, or could not be made."""

    code = "connection-lost"


class ConnectionForced(ConnectionLost):
    """The router is stopping, or an administrator closed the connection."""

    code = "connection-forced"


class InternalError(ParleyError):
    """The router or a plugin has failed, and the request is not at fault."""

    code = "internal-error"


def error_from(code: str, reason: str) -> ParleyError:
    """Return the exception for an error code that arrived on the wire."""
    kinds = [ParleyError]
    for kind in kinds:
        if kind.code == code:
            return kind(reason)
        kinds += kind.__subclasses__()
    return ParleyError(reason)
