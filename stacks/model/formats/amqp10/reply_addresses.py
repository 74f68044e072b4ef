"""Converts between AMQP 1.0's reply addresses and the queue names that other formats use."""

import re
from typing import Final
from urllib.parse import quote, unquote

_ADDRESS: Final = re.compile(r"(?:queue:(?://)?)?(/queues/|/queue/|/amq/queue/)?(.*)", re.DOTALL)
_PLAIN_PATH: Final = re.compile(r"/queues/([\w.~-]+)", re.ASCII)
_NOT_QUEUES: Final = ("/exchanges/", "/exchange/", "/topic/", "topic:")


def queue_of(address: str) -> str:
    """Return the queue that an address names. Any other address is returned unchanged."""
    if plain := _PLAIN_PATH.fullmatch(address):
        return plain[1]
    parts = _ADDRESS.fullmatch(address)
    assert parts is not None
    return unquote(parts[2]) if parts[1] else parts[2]


def address_of_queue(name: str) -> str:
    if _PLAIN_PATH.fullmatch(path := "/queues/" + name):
        return path
    return name if name.startswith(_NOT_QUEUES) or not name else "/queues/" + quote(name, safe="")
