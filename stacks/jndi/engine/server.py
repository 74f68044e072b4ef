"""The router's end: a set of handlers for one version, made from the features that it declares."""

from collections.abc import Callable, Mapping
from typing import Any, Final, Protocol

import attrs

from parleymq.stacks.kit import carried
from parleymq.stacks.kit.table import Feature
from parleymq.stacks.model.errors import ParleyError, Unsupported

from . import features
from .bindings import Binding, Factories

PAGE_NAMES: Final = 1000

Fields = Mapping[str, Any]
Reply = tuple[str, Fields]


class Names(Protocol):
    """The names as one client may see and change them."""

    def lookup(self, name: str) -> str | Factories: ...
    def page(self, prefix: str, after: str, most: int) -> list[Binding]: ...
    def bind(self, binding: Binding, replace: bool) -> None: ...
    def unbind(self, name: str) -> None: ...


class NamingHandlers:
    def __init__(self, stack: features.NamingStack) -> None:
        self._stack = stack
        declared = stack.features | stack.required()
        self._by_frame = {f.name: handler for f, handler in _HANDLERS if f in declared}

    def answer(self, names: Names, frame: str, fields: Fields) -> bytes:
        try:
            if frame not in self._by_frame:
                raise Unsupported(f"{self._stack.name} has no handler for {frame!r}")
            reply = self._by_frame[frame](names, fields)
        except ParleyError as error:
            reply = "error", {"code": error.code, "reason": str(error)}
        return carried.pack(self._stack, *reply)


def _lookup(names: Names, fields: Fields) -> Reply:
    found = names.lookup(fields["name"])
    if isinstance(found, str):
        return "destination", {"address": found}
    family, entries = found.container.family, list(found.container.entries.items())
    return "container", {"family": family, "entries": entries, "options": dict(found.options)}


def _list(names: Names, fields: Fields) -> Reply:
    page = names.page(fields["prefix"], fields["after"], PAGE_NAMES + 1)
    rows = [attrs.astuple(binding, recurse=False) for binding in page[:PAGE_NAMES]]
    return "listed", {"bindings": rows, "more": len(page) > PAGE_NAMES}


def _bind(names: Names, fields: Fields) -> Reply:
    binding = Binding(fields["name"], fields["kind"], fields["target"], fields["options"])
    names.bind(binding, fields["replace"])
    return "ok", {}


def _unbind(names: Names, fields: Fields) -> Reply:
    names.unbind(fields["name"])
    return "ok", {}


_HANDLERS: Final[tuple[tuple[Feature, Callable[[Names, Fields], Reply]], ...]] = (
    (features.LOOKUP, _lookup),
    (features.LIST, _list),
    (features.BIND, _bind),
    (features.UNBIND, _unbind),
)
