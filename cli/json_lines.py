"""Converts a whole message to one line of JSON and back, without loss.

A value of a type that JSON lacks is written as an object with one `$` key: `{"$bytes": "AAE="}`.
"""

import base64
import datetime
import decimal
import json
import math
import time
import uuid
from collections.abc import Callable
from typing import Any

import msgpack

from parleymq.client.received import Received
from parleymq.stacks.model.formats.view_fields import TEXT_FIELDS
from parleymq.stacks.model.values import pack_value, unpack_value

_RESTORERS: dict[str, Callable[[Any], Any]] = {
    "$bytes": lambda text: base64.b64decode(text, validate=True),
    "$datetime": datetime.datetime.fromisoformat,
    "$decimal": decimal.Decimal,
    "$uuid": uuid.UUID,
    "$float": float,
    "$map": dict,
    "$extension": lambda pair: unpack_value(pack_value(msgpack.ExtType(*pair))),
}
_SENT = ("properties", "persistent", "priority", *TEXT_FIELDS, "timestamp")
_AMQP_ONLY_PRIORITIES = range(10, 256)
_ONLY_RECEIVED = ("destination", "redelivered", "user_id")


def to_line(message: Received) -> str:
    fields = {name: getattr(message, name) for name in (*_SENT, *_ONLY_RECEIVED)}
    if message.expires_at is not None:
        fields["ttl"] = max(0.001, round(message.expires_at - time.time(), 3))
    if message.raw.extra:
        # Defaults are left out, so that a stack which lacks those fields can send the line.
        fields["fields"] = unpack_value(message.raw.extra)
    fields = {"body": message.body} | {k: v for k, v in fields.items() if v is not None}
    return json.dumps(_jsonable(fields))


def from_line(line: str) -> tuple[Any, dict[str, Any]]:
    """Return the body and the send options of a line, or raise ValueError."""
    try:
        fields = json.loads(line, object_hook=_restore)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{error.msg} at column {error.colno}; write one JSON object a line"
        ) from error
    except (TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"a value is not valid: {error!r}") from error
    if not isinstance(fields, dict) or "body" not in fields:
        raise ValueError('expected an object with a "body"')
    if fields.get("priority") in _AMQP_ONLY_PRIORITIES:
        fields["priority"] = 9
    return fields.pop("body"), {k: v for k, v in fields.items() if k not in _ONLY_RECEIVED}


def value_text(value: Any) -> str:
    return json.dumps(_jsonable(value), ensure_ascii=False)


def _jsonable(value: Any) -> Any:
    if isinstance(value, dict):
        is_tagged = len(value) == 1 and next(iter(value)) in _RESTORERS
        if is_tagged or not all(isinstance(key, str) for key in value):
            return {"$map": [[_jsonable(key), _jsonable(item)] for key, item in value.items()]}
        return {key: _jsonable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_jsonable(item) for item in value]
    if isinstance(value, bytes):
        return {"$bytes": base64.b64encode(value).decode()}
    if isinstance(value, datetime.datetime):
        return {"$datetime": value.isoformat()}
    if isinstance(value, decimal.Decimal | uuid.UUID):
        return {f"${type(value).__name__.lower()}": str(value)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if isinstance(value, msgpack.ExtType):
        return {"$extension": [value.code, _jsonable(value.data)]}
    return value


def _restore(fields: dict[str, Any]) -> Any:
    if len(fields) == 1 and (tag := next(iter(fields))) in _RESTORERS:
        return _RESTORERS[tag](fields[tag])
    return fields
