"""The plugin API, for native stacks and converters. Clients load it too, so it is light.

`parleymq.plugin.router` has what only a router runs, and `parleymq.plugin.foreign` what a stack for
someone else's protocol needs. All three keep their names for as long as API_VERSION stays the same.
"""

from parleymq.negotiation import API_VERSION, ConversionError, Converter, Stack, hookimpl
from parleymq.stacks.jndi.engine import features as jndi
from parleymq.stacks.kit.codec import Decoded
from parleymq.stacks.kit.framed import FramedEndpoint
from parleymq.stacks.kit.table import (
    ANY,
    BOOL,
    BYTES,
    INT,
    LIST,
    MAP,
    MESSAGE,
    MESSAGES,
    TEXT,
    UINT,
    Feature,
    Layout,
    PayloadEncoding,
    Table,
    TableStack,
    both,
    down,
    up,
)
from parleymq.stacks.mgmt.engine import features as mgmt
from parleymq.stacks.model.errors import (
    AccessRefused,
    ConnectionForced,
    ConnectionLost,
    LimitExceeded,
    NotFound,
    ParleyError,
    PreconditionFailed,
    ProtocolError,
    QueueFull,
    ResourceLocked,
    Unsupported,
    error_from,
)
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.notice import Notice, checked_notice
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.ports.commands import Bind, DeclareExchange, DeclareQueue
from parleymq.stacks.model.ports.wire import Wire
from parleymq.stacks.model.route import Route, checked_route
from parleymq.stacks.smqp.engine import features as smqp
from parleymq.stacks.smqpha.engine import features as smqpha
from parleymq.stacks.smqpr.engine import features as smqpr

Carriage = PayloadEncoding
"""The name that 0.1.0 gave `PayloadEncoding`. `Table` takes `carriage=` for the same reason."""

__all__ = [
    "ANY",
    "API_VERSION",
    "BOOL",
    "BYTES",
    "INT",
    "LIST",
    "MAP",
    "MESSAGE",
    "MESSAGES",
    "TEXT",
    "UINT",
    "AccessRefused",
    "Bind",
    "Carriage",
    "Client",
    "ConnectionForced",
    "ConnectionLost",
    "ConversionError",
    "Converter",
    "DeclareExchange",
    "DeclareQueue",
    "Decoded",
    "Feature",
    "FramedEndpoint",
    "Layout",
    "LimitExceeded",
    "Message",
    "NotFound",
    "Notice",
    "ParleyError",
    "PayloadEncoding",
    "PreconditionFailed",
    "ProtocolError",
    "QueueFull",
    "ResourceLocked",
    "Route",
    "Stack",
    "Table",
    "TableStack",
    "Unsupported",
    "Wire",
    "both",
    "checked_notice",
    "checked_route",
    "down",
    "error_from",
    "hookimpl",
    "jndi",
    "mgmt",
    "smqp",
    "smqpha",
    "smqpr",
    "up",
]
