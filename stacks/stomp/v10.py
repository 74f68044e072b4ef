"""STOMP 1.0. Headers have no escapes, and may be padded with spaces."""

from parleymq.negotiation import hookimpl
from parleymq.stacks.model.ports.foreign import ForeignStack

from .engine.dialect import Dialect
from .engine.registration import stack_for

DIALECT = Dialect(
    version=10,
    escapes={},
    trims_headers=True,
    has_ack_header=False,
)


@hookimpl
def parleymq_stacks() -> list[ForeignStack]:
    return [stack_for(DIALECT)]
