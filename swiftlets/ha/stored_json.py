"""Reads the records that a group keeps as JSON, in etcd or in Kubernetes."""

import json
from typing import Any

import attrs


def from_json(kind: type[Any], data: bytes | str) -> Any:
    """Build an attrs object, ignoring the keys that a later release added."""
    saved = json.loads(data)
    return kind(**{name: _frozen(saved[name]) for name in attrs.fields_dict(kind) if name in saved})


def _frozen(value: object) -> object:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
