"""Converts arguments of queues, exchanges and bindings between AMQP 1.0's types and Python's."""

import datetime
import decimal
from collections.abc import Mapping
from typing import Any, Final

from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.formats.amqp10 import values

_SCALARS: Final[tuple[Any, ...]] = (bool, int, float, str, bytes)


def from_amqp(table: Any) -> dict[str, Any]:
    if not isinstance(table, dict) or not all(isinstance(key, str) for key in table):
        raise PreconditionFailed("a map with strings for keys was expected")
    return {str(key): _plain(value) for key, value in table.items()}


def to_amqp(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _typed(value) for key, value in table.items()}


def _plain(value: Any) -> Any:
    if value is None:
        return None
    for kind in _SCALARS:
        if isinstance(value, kind):
            return kind(value)
    if isinstance(value, list | values.Array):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return from_amqp(value)
    raise PreconditionFailed(f"an argument cannot be of type {type(value).__name__}")


def _typed(value: Any) -> Any:
    if isinstance(value, Mapping):
        return to_amqp(value)
    if isinstance(value, list | tuple):
        return [_typed(item) for item in value]
    if isinstance(value, datetime.datetime):
        return values.Timestamp(1000 * value.timestamp())
    if isinstance(value, int) and value >= 1 << 63:
        return values.ULong(value)
    return str(value) if isinstance(value, decimal.Decimal) else value
