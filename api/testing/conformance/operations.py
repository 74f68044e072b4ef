"""Runs a stack's own operations: on awkward values, and on ones that should give a result."""

import contextlib
from collections.abc import Mapping
from typing import Any

import pytest

from parleymq.stacks.model.errors import ConnectionLost, InternalError, ParleyError

from . import samples
from .rig import Rig


def check(rig: Rig, name: str, given: Mapping[str, Any] | None) -> None:
    """Each text in the ordinary values also names a queue that has a message."""
    frame = next(frame for frame in rig.table_stack().table.frames if frame.name == name)
    fields = {field: kind for field, kind in frame.fields.items() if field != "id"}
    for round in range(samples.ROUNDS):
        _refusal(rig, name, samples.values(fields, round))
    ordinary = samples.values(fields) if given is None else given
    for queue in (value for value in ordinary.values() if isinstance(value, str)):
        with contextlib.suppress(ParleyError):
            rig.session().send(queue, "a message")
    if refusal := _refusal(rig, name, ordinary):
        assert given is None, f"{name} refused the values in `calls`: {refusal}"
        advice = f"give the test class calls={{{name!r}: {{FIELD: VALUE}}}} that it accepts"
        pytest.skip(f"{name} gave no result to check ({refusal}): {advice}")


def _refusal(rig: Rig, name: str, values: Mapping[str, Any]) -> ParleyError | None:
    connection = rig.connect()
    try:
        connection.call(name, **values)
    except ParleyError as error:
        is_fault = isinstance(error, ConnectionLost | InternalError) or not connection.connected
        assert not is_fault, (
            f"{name} must answer {values!r:.200} with a value that can be sent,"
            f" or refuse it with a ParleyError, but: {error}"
        )
        return error
    return None
