"""ParleyMQ: a message router in which every protocol is a versioned plugin.

Every import of the package passes through here, so its names are loaded on first use.
"""

import importlib

# Importing this from `typing` would take longer than all else that runs before the CLI's `main`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from parleymq.stacks.smqp.engine.errors import OutcomeUnknown, RolledBack

    from .client.blocking import Connection, Consumer, Producer, Session, connect
    from .client.blocking import ReceivedMessage as Message
    from .client.outgoing import Outgoing
    from .embedded import Router
    from .negotiation.errors import NegotiationError, VersionRefused
    from .stacks.kit.identity import VERSION as __version__
    from .stacks.model.errors import (
        AccessRefused,
        ConnectionLost,
        LimitExceeded,
        NotFound,
        ParleyError,
        PreconditionFailed,
        QueueFull,
        ResourceLocked,
        Unsupported,
    )

__all__ = [
    "AccessRefused",
    "Connection",
    "ConnectionLost",
    "Consumer",
    "LimitExceeded",
    "Message",
    "NegotiationError",
    "NotFound",
    "OutcomeUnknown",
    "Outgoing",
    "ParleyError",
    "PreconditionFailed",
    "Producer",
    "QueueFull",
    "ResourceLocked",
    "RolledBack",
    "Router",
    "Session",
    "Unsupported",
    "VersionRefused",
    "__version__",
    "connect",
]

_DEFINED_IN = {
    "Connection": "client.blocking",
    "Consumer": "client.blocking",
    "Message": "client.blocking:ReceivedMessage",
    "NegotiationError": "negotiation.errors",
    "OutcomeUnknown": "stacks.smqp.engine.errors",
    "Outgoing": "client.outgoing",
    "Producer": "client.blocking",
    "RolledBack": "stacks.smqp.engine.errors",
    "Router": "embedded",
    "Session": "client.blocking",
    "VersionRefused": "negotiation.errors",
    "__version__": "stacks.kit.identity:VERSION",
    "connect": "client.blocking",
}
_MODULES = ("admin", "aio", "naming", "negotiation")


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]


def __getattr__(name: str) -> "Any":
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, _, attribute = _DEFINED_IN.get(name, "stacks.model.errors").partition(":")
    value = getattr(importlib.import_module(f"{__name__}.{module}"), attribute or name)
    globals()[name] = value
    return value
