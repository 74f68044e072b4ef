"""MQTT 5.0, the OASIS standard of 2019."""

from parleymq.negotiation import Stack, hookimpl

from .engine import packets, properties, reasons
from .engine.features import Table, mqtt_stack

_EXPLANATION = frozenset((properties.REASON_STRING, properties.USER_PROPERTY))
_AUTHENTICATION = frozenset((properties.AUTHENTICATION_METHOD, properties.AUTHENTICATION_DATA))
_MESSAGE = frozenset(
    (
        properties.PAYLOAD_FORMAT,
        properties.MESSAGE_EXPIRY,
        properties.CONTENT_TYPE,
        properties.RESPONSE_TOPIC,
        properties.CORRELATION_DATA,
        properties.USER_PROPERTY,
    )
)
_RECEIVED = frozenset((0x00, 0x10, 0x80, 0x83, 0x87, 0x90, 0x91, 0x97, 0x99))
_RELEASED = frozenset((0x00, 0x92))

TABLE = Table(
    flags={
        packets.CONNECT: (0,),
        packets.PUBACK: (0,),
        packets.PUBREC: (0,),
        packets.PUBREL: (2,),
        packets.PUBCOMP: (0,),
        packets.SUBSCRIBE: (2,),
        packets.UNSUBSCRIBE: (2,),
        packets.PINGREQ: (0,),
        packets.DISCONNECT: (0,),
        packets.AUTH: (0,),
    },
    properties={
        packets.CONNECT: _AUTHENTICATION
        | {
            properties.SESSION_EXPIRY,
            properties.RECEIVE_MAXIMUM,
            properties.MAXIMUM_PACKET_SIZE,
            properties.TOPIC_ALIAS_MAXIMUM,
            properties.REQUEST_RESPONSE_INFORMATION,
            properties.REQUEST_PROBLEM_INFORMATION,
            properties.USER_PROPERTY,
        },
        packets.WILL: _MESSAGE | {properties.WILL_DELAY},
        packets.PUBLISH: _MESSAGE | {properties.TOPIC_ALIAS, properties.SUBSCRIPTION_IDENTIFIER},
        packets.PUBACK: _EXPLANATION,
        packets.PUBREC: _EXPLANATION,
        packets.PUBREL: _EXPLANATION,
        packets.PUBCOMP: _EXPLANATION,
        packets.SUBSCRIBE: frozenset(
            (properties.SUBSCRIPTION_IDENTIFIER, properties.USER_PROPERTY)
        ),
        packets.UNSUBSCRIBE: frozenset((properties.USER_PROPERTY,)),
        packets.DISCONNECT: _EXPLANATION | {properties.SESSION_EXPIRY, properties.SERVER_REFERENCE},
        packets.AUTH: _EXPLANATION | _AUTHENTICATION,
    },
    reasons={
        packets.PUBACK: _RECEIVED,
        packets.PUBREC: _RECEIVED,
        packets.PUBREL: _RELEASED,
        packets.PUBCOMP: _RELEASED,
        packets.DISCONNECT: frozenset((0x00, 0x04, *range(0x80, 0x84), 0x90, *range(0x93, 0x9A))),
        packets.AUTH: frozenset((reasons.CONTINUE_AUTHENTICATION, reasons.REAUTHENTICATE)),
    },
    refusals={
        reason: reason for reason in (*range(0x80, 0x8B), 0x8C, 0x90, 0x95, reasons.QUOTA_EXCEEDED)
    },
    tells_session_present=True,
    assigns_client_ids=True,
    refuses_subscriptions=True,
    takes_password_alone=True,
)


@hookimpl
def parleymq_stacks() -> list[Stack]:
    return [mqtt_stack(500, TABLE)]
