# parleymq: compiled
"""The identifiers that stand for a message's header fields and not for a property."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from parleymq.stacks.model.formats.amqp10.sections import GROUP_ID, GROUP_SEQUENCE
from parleymq.stacks.model.message import NO_PRIORITY

from .context import EvaluationContext
from .expressions import Expression, comparable

_DEFAULT_PRIORITY: Final = 4


class HeaderValue(Expression):
    def __init__(self, kind: type, read: Callable[[EvaluationContext], object]) -> None:
        self.kind = kind
        self._read = read

    def value(self, context: EvaluationContext) -> object:
        return comparable(self._read(context))


def _priority(context: EvaluationContext) -> int:
    priority = context.message.priority
    return _DEFAULT_PRIORITY if priority == NO_PRIORITY else priority


def _delivery_mode(context: EvaluationContext) -> str:
    return "PERSISTENT" if context.message.durable else "NON_PERSISTENT"


def _timestamp(context: EvaluationContext) -> int:
    timestamp_ms = context.view.timestamp_ms
    return context.message.arrived_at_ms if timestamp_ms is None else timestamp_ms


def _group(context: EvaluationContext, position: int, name: str) -> object:
    """Read JMSXGroupID or JMSXGroupSeq, which JMS clients send as fields in AMQP 1.0."""
    field = context.amqp10_field(position)
    return (context.view.properties or {}).get(name) if field is None else field


HEADERS: Final = {
    "JMSCorrelationID": HeaderValue(object, lambda context: context.view.correlation_id),
    "JMSDeliveryMode": HeaderValue(str, _delivery_mode),
    "JMSExpiration": HeaderValue(float, lambda context: context.message.expires_at_ms),
    "JMSMessageID": HeaderValue(object, lambda context: context.view.message_id),
    "JMSPriority": HeaderValue(float, _priority),
    "JMSRedelivered": HeaderValue(bool, lambda context: context.message.deliveries > 0),
    "JMSReplyTo": HeaderValue(str, lambda context: context.view.reply_to),
    "JMSTimestamp": HeaderValue(float, _timestamp),
    "JMSType": HeaderValue(str, lambda context: context.view.type),
    "JMSXAppID": HeaderValue(str, lambda context: context.view.app_id),
    "JMSXDeliveryCount": HeaderValue(float, lambda context: context.message.deliveries + 1),
    "JMSXGroupID": HeaderValue(str, lambda context: _group(context, GROUP_ID, "JMSXGroupID")),
    "JMSXGroupSeq": HeaderValue(
        float, lambda context: _group(context, GROUP_SEQUENCE, "JMSXGroupSeq")
    ),
    "JMSXUserID": HeaderValue(str, lambda context: context.view.user_id),
}
FROM_PROPERTIES: Final[set[Expression]] = {
    header
    for name, header in HEADERS.items()
    if header.kind is not float and name not in ("JMSDeliveryMode", "JMSRedelivered")
}
"""The headers that stay the same between the routing of a message and its arrival in a queue."""
