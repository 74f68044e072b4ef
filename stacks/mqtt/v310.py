"""MQTT 3.1, as IBM and Eurotech published it."""

from parleymq.negotiation import Stack, hookimpl

from .engine import packets, reasons
from .engine.features import Table, mqtt_stack

TABLE = Table(
    # A packet that is sent again has the flag 8.
    flags={
        packets.CONNECT: (0,),
        packets.PUBACK: (0,),
        packets.PUBREC: (0,),
        packets.PUBREL: (2, 10),
        packets.PUBCOMP: (0,),
        packets.SUBSCRIBE: (2, 10),
        packets.UNSUBSCRIBE: (2, 10),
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
    tells_session_present=False,
    assigns_client_ids=False,
    refuses_subscriptions=False,
    takes_password_alone=False,
)


@hookimpl
def parleymq_stacks() -> list[Stack]:
    return [mqtt_stack(310, TABLE)]
