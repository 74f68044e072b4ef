"""MQTT 3.1.1, the OASIS standard of 2014."""

from parleymq.negotiation import Stack, hookimpl

from .engine import packets, reasons
from .engine.features import Table, mqtt_stack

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
    },
    refusals={
        reasons.CLIENT_IDENTIFIER_NOT_VALID: 2,
        reasons.SERVER_UNAVAILABLE: 3,
        reasons.QUOTA_EXCEEDED: 3,
        reasons.BAD_USER_NAME_OR_PASSWORD: 4,
        reasons.NOT_AUTHORIZED: 5,
    },
    tells_session_present=True,
    assigns_client_ids=True,
    refuses_subscriptions=True,
    takes_password_alone=False,
)


@hookimpl
def parleymq_stacks() -> list[Stack]:
    return [mqtt_stack(311, TABLE)]
