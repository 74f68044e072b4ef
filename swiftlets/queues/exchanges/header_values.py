# parleymq: compiled
"""When a header equals a binding's argument, by RabbitMQ's rules.

Python's own equality would take 1, 1.0 and true for the same, and text and its bytes for different.
"""

from __future__ import annotations

import datetime
import decimal
import uuid
from typing import Any, Final

from parleymq.stacks.model.formats.value_forms import EPOCH, text_or_bytes

_MILLISECOND: Final = datetime.timedelta(milliseconds=1)
_TIME: Final = "time"
_TAGS: Final = (_TIME, "bool", "float", "decimal")


def comparable(header: Any) -> Any:
    """A form of a header's value that is among `accepted(argument)` if the two are equal."""
    kind: Any = type(header)
    if kind is str:
        return header
    if kind is bytes:
        return text_or_bytes(header)
    return text_or_bytes(header.bytes) if kind is uuid.UUID else _tagged(header)


def accepted(argument: Any) -> list[Any]:
    """RabbitMQ reads a timestamp as milliseconds in a header, and as seconds in a binding."""
    forms = [comparable(argument)]
    if type(argument) is datetime.datetime:
        seconds = _milliseconds(argument) // 1000
        return [*forms, seconds, (_TIME, seconds)]
    return [*forms, (_TIME, argument)] if type(argument) is int else forms


def index_key(form: Any) -> Any:
    """Return a hashable key for what `comparable` gave. A number and a timestamp share one."""
    if isinstance(form, str | int | bytes):
        return form
    if type(form) is tuple and len(form) == 2 and form[0] in _TAGS:
        return form[1]
    return None


def exportable(argument: Any) -> Any:
    """JSON has no bytes or timestamps, so they become values that match the same headers."""
    if type(argument) is bytes:
        return text_or_bytes(argument)
    return _milliseconds(argument) if type(argument) is datetime.datetime else argument


def _tagged(value: Any) -> Any:
    kind: Any = type(value)
    if kind is bool:
        return "bool", value
    if kind is float:
        return "float", value.hex()
    if kind is decimal.Decimal:
        return "decimal", value.as_tuple()
    if kind is datetime.datetime:
        return _TIME, _milliseconds(value)
    if kind is list:
        return [_tagged(item) for item in value]
    if kind is dict:
        return {name: _tagged(item) for name, item in value.items()}
    return value


def _milliseconds(moment: datetime.datetime) -> int:
    return (moment - EPOCH) // _MILLISECOND
