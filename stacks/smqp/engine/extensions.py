"""What a plugin's client stack adds to the kit: fields of messages, and operations.

A client checks values before it sends them, since a router ends a connection over a wrong type.
"""

import traceback
from collections.abc import Mapping, Sequence
from typing import Any

from parleymq.stacks.kit.fields import FieldCodec, new_packer, unpack
from parleymq.stacks.kit.message_codec import KNOWN_FIELDS
from parleymq.stacks.kit.table import FieldType, TableStack
from parleymq.stacks.model.errors import (
    InternalError,
    ParleyError,
    PreconditionFailed,
    ProtocolError,
    Unsupported,
)
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.values import pack_value, unpack_value

from .features import ClientStack, Operation


def own_fields(stack: TableStack) -> dict[str, FieldType]:
    return {name: kind for name, kind in stack.table.message.items() if name not in KNOWN_FIELDS}


def read_fields(stack: TableStack, extra: bytes) -> dict[str, Any]:
    """Return a message's plugin fields. A field that was left out has its type's empty value."""
    empty = {name: FieldCodec("", name, kind).empty for name, kind in own_fields(stack).items()}
    return empty | (unpack_value(extra) if extra else {})


def check_fields(stack: TableStack, installed: Sequence[TableStack], extra: bytes) -> None:
    declared = own_fields(stack)
    for name, value in unpack_value(extra).items():
        if name not in declared:
            having = [other for other in installed if name in own_fields(other)]
            raise _lacking(stack, f"field {name!r}", having)
        _check("message", name, declared[name], value)


def check_call(
    stack: TableStack, installed: Sequence[TableStack], name: str, values: Mapping[str, Any]
) -> None:
    if not _has_operation(stack, name):
        having = [other for other in installed if _has_operation(other, name)]
        raise _lacking(stack, f"operation {name!r}", having)
    declared = next(frame.fields for frame in stack.table.frames if frame.name == name)
    for field, value in values.items():
        if field not in declared or field == "id":
            known = ", ".join(each for each in declared if each != "id") or "none"
            raise PreconditionFailed(f"{name} has no field {field!r}; it has {known}")
        _check(name, field, declared[field], value)
    if missing := [field for field in declared if field not in values and field != "id"]:
        raise PreconditionFailed(f"{name} needs {', '.join(f'{field}=' for field in missing)}")


def run_operation(name: str, operation: Operation, client: Client, fields: dict[str, Any]) -> bytes:
    """Return the packed result. Whatever goes wrong is a ParleyError, which fails one call."""
    try:
        result = operation(client, **{field: fields[field] for field in fields if field != "id"})
    except ParleyError:
        raise
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        line = "" if place.filename == __file__ else f" in line {place.lineno} of {place.name}"
        raise InternalError(f"the operation {name!r} failed{line}: {error!r:.300}") from None
    try:
        return pack_value(result)
    except (TypeError, ValueError, OverflowError) as error:
        raise InternalError(f"the result of {name!r} cannot be sent: {error}") from None


def _has_operation(stack: TableStack, name: str) -> bool:
    return isinstance(stack, ClientStack) and name in stack.operations


def _check(owner: str, name: str, kind: FieldType, value: Any) -> None:
    try:
        FieldCodec(owner, name, kind).check(unpack(new_packer()(value)))
    except (ProtocolError, TypeError, ValueError, OverflowError) as error:
        raise PreconditionFailed(f"{owner}.{name} cannot be {value!r:.80}: {error}") from error


def _lacking(stack: TableStack, what: str, having: Sequence[TableStack]) -> Unsupported:
    where = f"came with {having[0].name}" if having else "is in no installed stack"
    return Unsupported(f"{stack.name} lacks the {what}, which {where}")
