"""STOMP 1.2. A carriage return has an escape too, and ACK names a message by its `ack` header."""

from parleymq.negotiation import hookimpl
from parleymq.stacks.model.ports.foreign import ForeignStack

from .engine.dialect import Dialect
from .engine.registration import stack_for

DIALECT = Dialect(
    version=12,
    escapes={"\\": r"\\", "\n": r"\n", ":": r"\c", "\r": r"\r"},
    trims_headers=False,
    has_ack_header=True,
)


@hookimpl
def parleymq_stacks() -> list[ForeignStack]:
    return [stack_for(DIALECT)]
