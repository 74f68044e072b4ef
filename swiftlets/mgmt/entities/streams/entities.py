"""Registers the collections of streams."""

from parleymq.negotiation import hookimpl

from .consumers import STREAM_CONSUMERS
from .streams import STREAMS


@hookimpl
def parleymq_entities() -> list[object]:
    return [STREAMS, STREAM_CONSUMERS]
