"""STOMP 1.1. Headers have escapes, and keep their spaces."""

from parleymq.negotiation import hookimpl
from parleymq.stacks.model.ports.foreign import ForeignStack

from .engine.dialect import Dialect
from .engine.registration import stack_for

DIALECT = Dialect(
    version=11,
    escapes={"\\": r"\\", "\n": r"\n", ":": r"\c"},
    trims_headers=False,
    has_ack_header=False,
)


@hookimpl
def parleymq_stacks() -> list[ForeignStack]:
    return [stack_for(DIALECT)]
