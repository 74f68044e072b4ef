"""Delivery states (3.4), and what each outcome does to a message in its queue."""

from typing import Final

from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.formats.amqp10.writer import encode as encode_value
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.consuming import FAILED, HANDED_BACK, RETURNED, Subscription

from .performatives import Composite, encode, error_field, error_in

ACCEPTED: Final = encode("accepted")
RELEASED: Final = encode("released")
OUTCOMES: Final = ("accepted", "rejected", "released", "modified")
_MAX_ANNOTATED_BYTES: Final = 64 * 1024
_MAX_REASON_CHARACTERS: Final = 1024


def rejection(error: ParleyError) -> bytes:
    return encode("rejected", error=error_field(error))


def allows_rejection(source: Composite | None) -> bool:
    """Most senders list no outcomes, and understand all of them."""
    return source is None or not source["outcomes"] or "amqp:rejected:list" in source["outcomes"]


def is_outcome(state: Composite | None) -> bool:
    return state is not None and state.name in OUTCOMES


def requeues(outcome: Composite) -> bool:
    if outcome.name == "modified":
        return not outcome["undeliverable_here"]
    return outcome.name == "released"


def without_details(outcome: Composite) -> Composite:
    """Return the outcome without its error and annotations, which could be long."""
    return outcome.replace(error=None, message_annotations=None)


def apply_outcome(outcome: Composite | None, message: Message, subscription: Subscription) -> None:
    """Apply an outcome. Without one the message is requeued, as it may be unprocessed."""
    if outcome is None or outcome.name not in OUTCOMES:
        subscription.release(message, RETURNED)
    elif outcome.name == "accepted":
        subscription.ack(message)
    elif outcome.name == "rejected":
        subscription.reject(message, str(error_in(outcome) or "")[:_MAX_REASON_CHARACTERS])
    elif outcome.name == "released":
        subscription.release(message, HANDED_BACK)
    else:
        _modify(outcome, message, subscription)


def _modify(outcome: Composite, message: Message, subscription: Subscription) -> None:
    # 3.2.10: other names are reserved.
    given = outcome["message_annotations"] or {}
    annotations = {name: value for name, value in given.items() if name.startswith("x-")}
    if (
        annotations
        and len(message.properties) + len(encode_value(annotations)) <= _MAX_ANNOTATED_BYTES
    ):
        subscription.annotate(message, annotations)
    why = FAILED if outcome["delivery_failed"] else HANDED_BACK
    at_ms = annotations.get("x-opt-delivery-time")
    if outcome["undeliverable_here"]:
        subscription.set_aside(message, "the receiver marked it undeliverable")
    elif isinstance(at_ms, int):
        subscription.release_until(message, why, int(at_ms))
    else:
        subscription.release(message, why)
