"""The plugin API for a stack that speaks someone else's protocol on the shared queues."""

from parleymq.negotiation import Agreement, Match
from parleymq.stacks.kit.transaction import Transaction
from parleymq.stacks.kit.unsettled import Unsettled
from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.formats import conversion
from parleymq.stacks.model.formats.native.format import NATIVE_FORMAT, check_properties
from parleymq.stacks.model.formats.view import DATA, TEXT, VALUE, View
from parleymq.stacks.model.message import AMQP091, NATIVE, Message, moment_after
from parleymq.stacks.model.parts import Parts
from parleymq.stacks.model.ports.broker import Broker, Login
from parleymq.stacks.model.ports.commands import Consume
from parleymq.stacks.model.ports.consuming import FAILED, RETURNED, Consumer, Subscription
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
from parleymq.stacks.model.ports.publishing import REFUSED, Target
from parleymq.stacks.model.ports.wire import Endpoint

__all__ = [
    "DATA",
    "EVERY_LATER",
    "FAILED",
    "REFUSED",
    "RETURNED",
    "TEXT",
    "VALUE",
    "Agreement",
    "Broker",
    "Consume",
    "Consumer",
    "DeliveryRange",
    "Describer",
    "Description",
    "Destination",
    "Endpoint",
    "ForeignStack",
    "Login",
    "Match",
    "Parts",
    "Span",
    "Subscription",
    "Target",
    "Transaction",
    "Unsettled",
    "View",
    "compose",
    "flatten",
    "mask",
    "moment_after",
    "shown",
]


def compose(view: View, target: Target) -> Message:
    """Build a message from a view's body and properties, for a target from `Client.producer`."""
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
