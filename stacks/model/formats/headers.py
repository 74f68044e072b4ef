# parleymq: compiled
"""Splits headers into AMQP 1.0's application properties and annotations, and merges them back."""

from __future__ import annotations

from typing import Any, Final

from parleymq.stacks.model.message import MAX_NAME_BYTES

from .amqp10.values import COMPOUNDS, Symbol
from .value_forms import plain
from .view import View

RESERVED_HEADER: Final = "x-parleymq-original"
NESTED_PREFIX: Final = "x-opt-header-"
"""This goes before an annotation's name that lacks `x-`, since AMQP 1.0 reserves such names."""
JMS_TYPE: Final = "x-opt-jms-msg-type"
_JMS_PREFIX: Final = "x-opt-jms-"


def is_annotation(name: str, value: object) -> bool:
    """A header becomes an annotation if it is named `x-...`, or is too complex for a property."""
    return name.startswith("x-") or type(value) in COMPOUNDS


def annotation_key(name: str) -> Any:
    return Symbol(name if name.startswith("x-") else NESTED_PREFIX + name)


def header_name(key: object, annotation: bool) -> str | None:
    """Return an entry's name as a header, or None if the other formats are not shown the entry."""
    if not isinstance(key, str) or key == RESERVED_HEADER:
        return None
    name: str = plain(key)
    if annotation:
        if not name.startswith("x-") or name.startswith(_JMS_PREFIX):
            return None
        name = name.removeprefix(NESTED_PREFIX)
    return name if len(name.encode()) <= MAX_NAME_BYTES and name != RESERVED_HEADER else None


def split_headers(view: View, headers: dict[str, Any]) -> None:
    """Add each header to the view's map that it belongs in."""
    properties = view.properties or {}
    annotations = view.annotations or {}
    for name, value in headers.items():
        if is_annotation(name, value):
            annotations[annotation_key(name)] = value
        else:
            properties[name] = value
    view.properties = properties or None
    view.annotations = annotations or None


def merged_headers(view: View) -> dict[str, Any] | None:
    """Merge the two maps. Annotations win, so that an application cannot hide the router's."""
    headers: dict[str, Any] = {}
    for annotation in (False, True):
        for key, value in ((view.annotations if annotation else view.properties) or {}).items():
            name = header_name(key, annotation)
            if name is not None:
                headers[name] = value
    return headers or None
