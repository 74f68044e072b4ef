# parleymq: compiled
"""The headers exchange type. An index picks the bindings that a message is tested against."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Final

from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.formats.amqp091.basic_properties import pick_headers
from parleymq.stacks.model.formats.amqp091.field_tables import FieldNames
from parleymq.stacks.model.formats.conversion import describe
from parleymq.stacks.model.message import AMQP091, Message
from parleymq.stacks.model.ports.commands import DeclareExchange
from parleymq.stacks.model.ports.consuming import Equalities

from .equality_index import ANY_VALUE, EqualityIndex
from .exchange import Binding, Exchange
from .header_values import accepted, comparable, index_key

_MATCH_MODES: Final = ("all", "any", "all-with-x", "any-with-x")


class _HeaderTest:
    def __init__(self, binding: Binding) -> None:
        arguments: dict[str, Any] = dict(binding.command.arguments)
        mode = arguments.pop("x-match", "all")
        if mode not in _MATCH_MODES:
            raise PreconditionFailed(f"x-match must be one of {', '.join(_MATCH_MODES)}")
        with_x = mode.endswith("-with-x")
        self.binding: Final = binding
        self._needs_all: bool = mode.startswith("all")
        self._wanted: list[tuple[str, list[Any] | None]] = [
            (name, None if value is None else accepted(value))
            for name, value in arguments.items()
            if with_x or not name.startswith("x-")
        ]

    def alternatives(self) -> list[Equalities]:
        pairs = [(name, _wanted_key(wanted)) for name, wanted in self._wanted]
        return [tuple(pairs)] if self._needs_all else [(pair,) for pair in pairs]

    def passes(self, headers: dict[Any, Any]) -> bool:
        for name, wanted in self._wanted:
            # A void value asks only that the header be there.
            found = name in headers and (wanted is None or headers[name] in wanted)
            if found != self._needs_all:
                return found
        return self._needs_all


def _wanted_key(wanted: list[Any] | None) -> object:
    keys = {index_key(form) for form in wanted or []}
    return keys.pop() if len(keys) == 1 else ANY_VALUE


class HeadersExchange(Exchange):
    def __init__(self, declaration: DeclareExchange) -> None:
        super().__init__(declaration)
        self.by_key_alone = False
        self._tests: Final[dict[str, _HeaderTest]] = {}
        self._index: Final[EqualityIndex[_HeaderTest]] = EqualityIndex()
        self._names: FieldNames | None = None

    def add(self, binding: Binding) -> None:
        test = self._tests[binding.identity] = _HeaderTest(binding)
        known = len(self._index.names)
        self._index.add(test, test.alternatives())
        if len(self._index.names) > known:
            self._names = None
        super().add(binding)

    def remove(self, binding: Binding) -> None:
        super().remove(binding)
        self._index.remove(self._tests.pop(binding.identity))

    def match(self, key: str, message: Message) -> Iterable[Binding]:
        headers: dict[Any, Any] = {}
        keys: dict[Any, Any] = {}
        for name, value in self._headers(message).items():
            headers[name] = form = comparable(value)
            keys[name] = index_key(form)
        return [test.binding for test in self._index.candidates(keys) if test.passes(headers)]

    def _headers(self, message: Message) -> dict[Any, Any]:
        """Return at least the headers that a binding asks about."""
        if message.format != AMQP091:
            return describe(message).properties or {}
        if self._names is None:
            self._names = FieldNames([str(name) for name in self._index.names])
        return pick_headers(message.properties, self._names)
