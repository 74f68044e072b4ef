# parleymq: compiled
"""The identifiers that stand for a message's header fields and not for a property."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from parleymq.stacks.model.formats.amqp10.sections import GROUP_ID, GROUP_SEQUENCE
from parleymq.stacks.model.message import NO_PRIORITY

from .nodes import Node, comparable
from .subject import Subject

_DEFAULT_PRIORITY: Final = 4


class Header(Node):
    def __init__(self, kind: type, read: Callable[[Subject], object]) -> None:
        self.kind = kind
        self._read = read

    def value(self, subject: Subject) -> object:
        return comparable(self._read(subject))


def _priority(subject: Subject) -> int:
    priority = subject.message.priority
    return _DEFAULT_PRIORITY if priority == NO_PRIORITY else priority


def _delivery_mode(subject: Subject) -> str:
    return "PERSISTENT" if subject.message.durable else "NON_PERSISTENT"


def _timestamp(subject: Subject) -> int:
    timestamp_ms = subject.view.timestamp_ms
    return subject.message.arrived_at_ms if timestamp_ms is None else timestamp_ms


def _group(subject: Subject, position: int, name: str) -> object:
    """JMS clients send these two properties as fields in AMQP 1.0."""
    field = subject.amqp10_field(position)
    return (subject.view.properties or {}).get(name) if field is None else field


HEADERS: Final = {
    "JMSCorrelationID": Header(object, lambda subject: subject.view.correlation_id),
    "JMSDeliveryMode": Header(str, _delivery_mode),
    "JMSExpiration": Header(float, lambda subject: subject.message.expires_at_ms),
    "JMSMessageID": Header(object, lambda subject: subject.view.message_id),
    "JMSPriority": Header(float, _priority),
    "JMSRedelivered": Header(bool, lambda subject: subject.message.deliveries > 0),
    "JMSReplyTo": Header(str, lambda subject: subject.view.reply_to),
    "JMSTimestamp": Header(float, _timestamp),
    "JMSType": Header(str, lambda subject: subject.view.type),
    "JMSXAppID": Header(str, lambda subject: subject.view.app_id),
    "JMSXDeliveryCount": Header(float, lambda subject: subject.message.deliveries + 1),
    "JMSXGroupID": Header(str, lambda subject: _group(subject, GROUP_ID, "JMSXGroupID")),
    "JMSXGroupSeq": Header(float, lambda subject: _group(subject, GROUP_SEQUENCE, "JMSXGroupSeq")),
    "JMSXUserID": Header(str, lambda subject: subject.view.user_id),
}
