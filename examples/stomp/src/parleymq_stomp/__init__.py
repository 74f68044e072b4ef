"""STOMP on the shared queues. It agrees on 1.0, 1.1 or 1.2 itself, so one stack serves all."""

from parleymq.plugin import hookimpl
from parleymq.plugin.foreign import ForeignStack

from .server import StompEnd

PARLEYMQ_API = 1


@hookimpl
def parleymq_stacks() -> list[ForeignStack]:
    headers = (b"CONNECT\n", b"CONNECT\r", b"STOMP\n", b"STOMP\r\n")
    return [ForeignStack(family="stomp", version=12, headers=headers, accept=StompEnd)]
