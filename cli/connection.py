"""Connects as the shared options say."""

from parleymq.client.blocking import Connection, connect
from parleymq.stacks.kit.messaging.features import FAMILY

from . import options


def open_connection() -> Connection:
    return connect(options.url(), pins=options.pins(), registry=options.registry(FAMILY))
