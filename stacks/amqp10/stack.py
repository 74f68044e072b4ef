"""Registers AMQP 1.0."""

from parleymq.negotiation import hookimpl
from parleymq.stacks.model.ports.foreign import ForeignStack

from .client import ClientEnd
from .describe import Amqp10Describer
from .frames import AMQP_HEADER, SASL_HEADER
from .server import Acceptor


@hookimpl
def parleymq_stacks() -> list[ForeignStack]:
    headers = (SASL_HEADER, AMQP_HEADER)
    return [
        ForeignStack(
            family="amqp10",
            version=100,
            headers=headers,
            subprotocols=("amqp", "AMQPWSB10"),
            accept=Acceptor(),
            connect=ClientEnd,
            describe=Amqp10Describer,
        )
    ]
