"""Registers AMQP 0-9-1."""

from parleymq.negotiation import hookimpl
from parleymq.stacks.model.ports.foreign import ForeignStack

from .client import ClientEnd
from .describe import Amqp091Describer
from .frames import PROTOCOL_HEADER
from .server import ServerEnd

# Some clients speak 0-9-1, but send the header of 0-9 or an older numbering of the header.
HEADERS = (PROTOCOL_HEADER, b"AMQP\x01\x01\x00\x09", b"AMQP\x01\x01\x09\x01")


@hookimpl
def parleymq_stacks() -> list[ForeignStack]:
    return [
        ForeignStack(
            family="amqp091",
            version=91,
            headers=HEADERS,
            subprotocols=("amqp",),
            accept=ServerEnd,
            connect=ClientEnd,
            describe=Amqp091Describer,
        )
    ]
