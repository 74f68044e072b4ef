# parleymq: compiled
"""The part of the reserved header that says what a body was. It never holds the body itself."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from typing import Any

from parleymq.stacks.model.formats.value_forms import check_depth, text_or_bytes
from parleymq.stacks.model.formats.view import (
    BINARY_VALUE,
    DATA,
    IMPLIED_TYPES,
    SEQUENCES,
    TEXT,
    USUAL,
    VALUE,
    View,
)

from .shapes import reshape, shape_of


def note_body(view: View, body: bytes, usual_kind: int, implied: bool, needed: bool) -> Any:
    """Return the note that describes a body's original form.

    Return None if a reader would get the body right without one, unless the reserved header is
    `needed` for something else.
    """
    is_plain = view.kind == DATA or (view.kind == TEXT and type(view.body) is str)
    shape = b"" if is_plain else shape_of(view.body)
    sizes = view.section_sizes
    is_usual = view.kind == usual_kind and view.section == USUAL and sizes is None and not shape
    if is_usual and not needed:
        return None
    note: list[Any] = [view.kind, view.section, implied]
    if not is_plain or sizes is not None:
        note += [zlib.crc32(body), shape, sizes]
    return note


def restore_body(view: View, note: Any, body: bytes, decode_value: Callable[[bytes], Any]) -> bool:
    """Give a body its noted form back, or return False if the body has changed since.

    A malformed note raises an exception.
    """
    kind, section, implied, checksum, shape, sizes = (note + [None] * 3)[:6]
    if checksum is not None and checksum != zlib.crc32(body):
        return False
    if kind == VALUE:
        seen = decode_value(body)
        check_depth(seen, 0)
        restored = reshape(seen, shape or b"")
    elif kind == TEXT:
        restored = text_or_bytes(body)
        if not isinstance(restored, str):
            return False
        restored = reshape(restored, shape or b"")
    else:
        restored = body
    _check_layout(restored, kind, section, sizes)
    view.kind = int(kind)
    view.body = restored
    view.section = int(section)
    view.section_sizes = sizes
    if implied and view.content_type == IMPLIED_TYPES[kind]:
        view.content_type = None
    return True


def _check_layout(body: Any, kind: Any, section: Any, sizes: Any) -> None:
    if kind == VALUE:
        fits = section == USUAL or (section == SEQUENCES and type(body) is list)
    elif kind == TEXT:
        fits = section == USUAL and isinstance(body, str)
    else:
        fits = kind == DATA and section in (USUAL, BINARY_VALUE)
    if sizes is not None:
        repeats = section == SEQUENCES or (kind == DATA and section == USUAL)
        counted = type(sizes) is list and all(type(size) is int and size >= 0 for size in sizes)
        fits = fits and repeats and counted and sum(sizes) == len(body)
    if not fits:
        raise ValueError("the body does not fit its note")
