"""The requests that a stack makes of the router, which are the same for every protocol."""

from collections.abc import Mapping
from typing import Any, Final

import attrs

from parleymq.stacks.model.stream_options import StreamOptions

AS_PUBLISHED: Final = -1


@attrs.frozen(kw_only=True)
class DeclareQueue:
    """What `Client.declare_queue` makes. The arguments are RabbitMQ's, such as `x-max-length`."""

    name: str = ""
    """An empty name lets the router choose one."""
    durable: bool = True
    exclusive: bool = False
    auto_delete: bool = False
    arguments: Mapping[str, Any] = attrs.field(factory=dict)


@attrs.frozen(kw_only=True)
class DeclareExchange:
    """What `Client.declare_exchange` makes."""

    name: str
    type: str = "direct"
    durable: bool = True
    auto_delete: bool = False
    internal: bool = False
    arguments: Mapping[str, Any] = attrs.field(factory=dict)


@attrs.frozen(kw_only=True)
class Bind:
    """A binding from the exchange `source` to a queue, or with `to_exchange` to an exchange."""

    source: str
    destination: str
    to_exchange: bool = False
    key: str = ""
    arguments: Mapping[str, Any] = attrs.field(factory=dict)


@attrs.frozen(kw_only=True)
class Consume:
    """The options of a subscription."""

    name: str = ""
    """The name that operators see: a consumer tag or a link name."""
    channel: int = 0
    """The number of its channel or session, for operators."""
    acknowledged: bool = True
    prefetch: int = 0
    """The most messages that may be unsettled. 0 leaves it to `Consumer.wants`."""
    exclusive: bool = False
    priority: int = 0
    selector: str = ""
    browse: bool = False
    timeout_ms: int | None = None
    """How long a delivery may stay unsettled. None takes the queue's rule, and 0 is for ever."""
    stream: StreamOptions | None = None
    """Only a stream takes these. Without them its consumer gets the messages that come next."""
    format: int = AS_PUBLISHED
    """The consumer's format. A stream converts to it before it adds the offset, which is faster."""

    # The rest applies only to topics.
    durable_name: str = ""
    shared_name: str = ""
    no_local: bool = False


@attrs.frozen
class QueueStatus:
    """A queue's name, and how many ready messages and consumers it has."""

    name: str
    messages: int
    consumers: int
    declaration: DeclareQueue | None = None


@attrs.frozen(kw_only=True)
class ConnectionLimits:
    """The limits that the router's settings put on a connection, and the product it announces."""

    max_message_bytes: int = 64 * 2**20
    max_channels: int = 2047
    max_links: int = 65535
    heartbeat_ms: int = 30_000
    product: str = "ParleyMQ"
    product_version: str = ""
