"""What a client stack can declare, and the frames and fields that each feature needs."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Final, TypeAlias

import attrs

from parleymq.stacks.kit.message_codec import KNOWN_FIELDS
from parleymq.stacks.kit.table import Direction, Feature, FieldType, TableStack, feature

if TYPE_CHECKING:
    from parleymq.stacks.model.ports.description import Describer

FAMILY: Final = "smqp"

Operation: TypeAlias = Callable[..., Any]
"""An operation runs on the router's loop, with the `Client` and its frame's fields by name."""

MESSAGING = feature(
    "messaging",
    "login, sessions, queues, topics, confirms and credit by count",
    """connect.vhost connect.mechanism connect.response connect.heartbeat_ms challenge.data
    response.data connected.proof connected.heartbeat_ms connected.max_message_bytes heartbeat
    close closed.code closed.reason blocked.reason ok.id ok.name error.id error.code error.reason
    open_session.id open_session.session close_session.id close_session.session
    open_producer.id open_producer.session open_producer.producer open_producer.destination
    close_producer.id close_producer.producer send.producer send.sequence confirm.sequence
    refuse.sequence refuse.code refuse.reason
    open_consumer.id open_consumer.session open_consumer.consumer open_consumer.destination
    close_consumer.id close_consumer.consumer close_consumer.seen cancelled.consumer
    cancelled.code cancelled.reason credit.consumer credit.count deliver.consumer deliver.tag
    ack.consumer ack.first ack.last release.consumer release.first release.last
    recover.id recover.consumer recover.seen
    message.durable message.priority message.exchange message.routing_key""",
)
DURABLE_SUBSCRIPTIONS = feature(
    "durable subscriptions",
    "a named subscription to a topic that outlasts its consumer",
    "open_consumer.durable unsubscribe.id unsubscribe.name",
)
SELECTORS = feature(
    "selectors",
    "a consumer takes only the messages that match, or only other connections' messages",
    "open_consumer.selector open_consumer.no_local",
)
BROWSING = feature(
    "browsing", "reading a queue without taking from it", "open_consumer.browse browsed.consumer"
)
TEMPORARY_DESTINATIONS = feature(
    "temporary destinations",
    "queues and topics that end with their connection",
    "create_temporary.id create_temporary.topic delete_temporary.id delete_temporary.name",
)
TRANSACTIONS = feature(
    "transactions",
    "sends and acknowledgements that take effect together",
    "open_session.transacted commit.id commit.session rollback.id rollback.session",
)
ABSOLUTE_EXPIRY = feature(
    "absolute expiry", "a message ends at a time on the sender's clock", "message.expires_at_ms"
)
DELIVERY_COUNT = feature(
    "delivery count", "a message says how often it was delivered", "message.deliveries"
)
REJECT = feature(
    "reject",
    "a consumer dead-letters a message, with a reason",
    "reject.consumer reject.tag reject.reason",
)
ROUTER_IDENTITY = feature(
    "router identity",
    "the router gives its name and release on connect",
    "connected.router connected.release",
)
NO_ACKNOWLEDGEMENT = feature(
    "consumers without acknowledgement",
    "a message is settled as it is sent",
    "open_consumer.no_ack",
)
RECONNECT = feature(
    "reconnect",
    "a lost connection is resumed, and resent messages are stored once",
    """connect.client_id connect.epoch connect.previous_epoch connect.confirmed connect.sent
    connected.resumed connected.after_crash connected.sequence connected.committed
    connected.window_ms reopened send.confirmed message.deliveries""",
)
RELATIVE_EXPIRY = feature(
    "relative time to live", "expiry that is safe when clocks differ", "message.ttl_ms"
)
DELAY = feature("delayed delivery", "a message is held back for a while", "message.delay_ms")
SHARED_SUBSCRIPTIONS = feature(
    "shared subscriptions",
    "several consumers compete for one subscription's messages",
    "open_consumer.shared",
)
BATCHES = feature("batches", "many messages in one frame", "send.messages deliver.messages")
BYTE_CREDIT = feature(
    "credit by bytes", "a consumer also bounds the bytes in flight", "credit.bytes"
)


@attrs.frozen(kw_only=True, eq=False)
class ClientStack(TableStack):
    family: str = FAMILY
    operations: Mapping[str, Operation] = attrs.field(factory=dict)
    """The handler of each of the stack's own frames. Clients reach them with `Connection.call`."""

    def required(self) -> frozenset[Feature]:
        return frozenset({MESSAGING})

    def describer(self) -> "Describer":
        # Only tracing needs it, so clients do not load it.
        from .describe import SmqpDescriber

        return SmqpDescriber(self)

    def problems(self) -> list[str]:
        return (super().problems() or self._operation_problems()) + [
            f"make message.{name} of type {KNOWN_FIELDS[name].name}"
            for name, kind in self.table.message.items()
            if KNOWN_FIELDS.get(name, kind) is not kind
        ]

    def _operation_problems(self) -> list[str]:
        frames = {frame.name: frame for frame in self.table.frames}
        needs = (need for feature in known_features() for need in feature.needs)
        taken = {need.partition(".")[0] for need in needs}
        found = []
        if self.operations and frames["ok"].fields.get("value") is not FieldType.BYTES:
            found.append("give the frame 'ok' the field value=BYTES, for what operations return")
        for name in self.operations:
            frame = frames.get(name)
            if name in taken:
                found.append(f"rename the operation {name!r}, since the kit handles that frame")
            elif not frame or frame.direction is not Direction.UP or "id" not in frame.fields:
                found.append(f"give the operation {name!r} a frame: up(CODE, {name!r}, id=UINT)")
            elif {FieldType.MESSAGE, FieldType.MESSAGES}.intersection(frame.fields.values()):
                found.append(f"take the messages out of {name!r}: an operation carries values")
        return found


def known_features() -> list[Feature]:
    return [value for value in globals().values() if isinstance(value, Feature)]
