"""The plugin API for a stack that speaks someone else's protocol on the shared queues."""

from parleymq.negotiation import Agreement, Match
from parleymq.negotiation.stack import match_headers
from parleymq.stacks.kit.deferred_settlements import DeferredSettlements
from parleymq.stacks.kit.parking import Parking
from parleymq.stacks.kit.plain import PLAIN
from parleymq.stacks.kit.sasl import step_login
from parleymq.stacks.kit.transaction import Transaction
from parleymq.stacks.kit.unsettled import Unsettled
from parleymq.stacks.model.buffers import Outbox, Reader
from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.formats import conversion
from parleymq.stacks.model.formats.conversion import FormatConverter
from parleymq.stacks.model.formats.native.format import NATIVE_FORMAT, check_properties
from parleymq.stacks.model.formats.view import DATA, TEXT, VALUE, View
from parleymq.stacks.model.message import (
    AMQP091,
    NATIVE,
    Address,
    Message,
    address_of,
    moment_after,
)
from parleymq.stacks.model.parts import Parts
from parleymq.stacks.model.ports.broker import Broker, Login
from parleymq.stacks.model.ports.commands import ConnectionLimits, Consume, QueueStatus
from parleymq.stacks.model.ports.consuming import (
    FAILED,
    NACKED,
    RETURNED,
    UNSEEN,
    Consumer,
    Subscription,
)
from parleymq.stacks.model.ports.description import (
    EVERY_LATER,
    DeliveryRange,
    Describer,
    Description,
    Span,
    mask,
    shown,
)
from parleymq.stacks.model.ports.foreign import ForeignStack
from parleymq.stacks.model.ports.load import LoadClient, LoadSession
from parleymq.stacks.model.ports.publishing import REFUSED, ROUTED, UNROUTABLE, Target
from parleymq.stacks.model.ports.remote import Credentials, RemoteBroker, RemoteEvents, Terminus
from parleymq.stacks.model.ports.settling import SettlementQueue
from parleymq.stacks.model.ports.streams import (
    Chunk,
    ReadStream,
    StreamListener,
    StreamReader,
    StreamStatus,
    StreamWriter,
)
from parleymq.stacks.model.ports.wire import Endpoint
from parleymq.stacks.model.stream_options import StreamOptions

__all__ = [
    "DATA",
    "EVERY_LATER",
    "FAILED",
    "NACKED",
    "PLAIN",
    "REFUSED",
    "RETURNED",
    "ROUTED",
    "TEXT",
    "UNROUTABLE",
    "UNSEEN",
    "VALUE",
    "Address",
    "Agreement",
    "Broker",
    "Chunk",
    "ConnectionLimits",
    "Consume",
    "Consumer",
    "Credentials",
    "DeferredSettlements",
    "DeliveryRange",
    "Describer",
    "Description",
    "Destination",
    "Endpoint",
    "ForeignStack",
    "FormatConverter",
    "LoadClient",
    "LoadSession",
    "Login",
    "Match",
    "Outbox",
    "Parking",
    "Parts",
    "QueueStatus",
    "ReadStream",
    "Reader",
    "RemoteBroker",
    "RemoteEvents",
    "SettlementQueue",
    "Span",
    "StreamListener",
    "StreamOptions",
    "StreamReader",
    "StreamStatus",
    "StreamWriter",
    "Subscription",
    "Target",
    "Terminus",
    "Transaction",
    "Unsettled",
    "View",
    "address_of",
    "compose",
    "flatten",
    "mask",
    "match_headers",
    "moment_after",
    "shown",
    "step_login",
]


def compose(view: View, target: Target) -> Message:
    """Build a message from a view's body and properties, for a target from `Client.producer`.

    For one from `Client.target`, set the message's `address` afterwards.
    """
    message = Message(NATIVE, b"", b"", target.address)
    NATIVE_FORMAT.write(view, message)
    check_properties(message.properties)
    return message


def flatten(message: Message) -> View:
    """Read any protocol's message as plain properties, a content type, and a body of bytes."""
    flat = conversion.convert(message, AMQP091)
    view = conversion.describe(flat)
    view.kind, view.body = DATA, flat.body
    return view
