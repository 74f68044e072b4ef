# parleymq: compiled
"""The direct, headers and consistent-hash exchange types, and a stand-in for a missing one."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable
from typing import Any, Final

from parleymq.stacks.model.errors import PreconditionFailed, Unsupported
from parleymq.stacks.model.formats.amqp091.basic_properties import pick_headers
from parleymq.stacks.model.formats.amqp091.field_tables import FieldNames
from parleymq.stacks.model.formats.conversion import describe
from parleymq.stacks.model.message import AMQP091, Message
from parleymq.stacks.model.ports.commands import DeclareExchange

from .exchange import Binding, Exchange
from .header_values import accepted, comparable

_MATCH_MODES: Final = ("all", "any", "all-with-x", "any-with-x")
_HASH_PROPERTIES: Final = {
    "message_id": "message_id",
    "correlation_id": "correlation_id",
    "timestamp": "timestamp_ms",
}


class DirectExchange(Exchange):
    def __init__(self, declaration: DeclareExchange) -> None:
        super().__init__(declaration)
        self._by_key: dict[str, dict[str, Binding]] = {}

    def add(self, binding: Binding) -> None:
        super().add(binding)
        self._by_key.setdefault(binding.key, {})[binding.identity] = binding

    def remove(self, binding: Binding) -> None:
        super().remove(binding)
        del self._by_key[binding.key][binding.identity]
        if not self._by_key[binding.key]:
            del self._by_key[binding.key]

    def match(self, key: str, message: Message) -> Iterable[Binding]:
        return self._by_key[key].values() if key in self._by_key else ()


class _HeaderTest:
    def __init__(self, binding: Binding) -> None:
        arguments: dict[str, Any] = dict(binding.command.arguments)
        mode = arguments.pop("x-match", "all")
        if mode not in _MATCH_MODES:
            raise PreconditionFailed(f"x-match must be one of {', '.join(_MATCH_MODES)}")
        with_x = mode.endswith("-with-x")
        self.binding = binding
        self._needs_all: bool = mode.startswith("all")
        self.wanted: list[tuple[str, list[Any] | None]] = [
            (name, None if value is None else accepted(value))
            for name, value in arguments.items()
            if with_x or not name.startswith("x-")
        ]

    def passes(self, headers: dict[Any, Any]) -> bool:
        for name, wanted in self.wanted:
            # A void value asks only that the header be there.
            found = name in headers and (wanted is None or headers[name] in wanted)
            if found != self._needs_all:
                return found
        return self._needs_all


class HeadersExchange(Exchange):
    def __init__(self, declaration: DeclareExchange) -> None:
        super().__init__(declaration)
        self.by_key_alone = False
        self._tests: dict[str, _HeaderTest] = {}
        self._names: FieldNames | None = None

    def add(self, binding: Binding) -> None:
        self._tests[binding.identity] = _HeaderTest(binding)
        self._names = None
        super().add(binding)

    def remove(self, binding: Binding) -> None:
        super().remove(binding)
        del self._tests[binding.identity]

    def match(self, key: str, message: Message) -> Iterable[Binding]:
        headers = {name: comparable(value) for name, value in self._headers(message).items()}
        return [test.binding for test in self._tests.values() if test.passes(headers)]

    def _headers(self, message: Message) -> dict[Any, Any]:
        """Return at least the headers that a binding asks about."""
        if message.format != AMQP091:
            return describe(message).properties or {}
        if self._names is None:
            self._names = FieldNames(
                [name for test in self._tests.values() for name, _ in test.wanted]
            )
        return pick_headers(message.properties, self._names)


class ConsistentHashExchange(Exchange):
    """Weighted rendezvous hashing: a key moves only to a new binding or from a removed one."""

    def __init__(self, declaration: DeclareExchange) -> None:
        super().__init__(declaration)
        self._header: Any = declaration.arguments.get("hash-header")
        self._property: Any = declaration.arguments.get("hash-property")
        if self._header is not None and self._property is not None:
            raise PreconditionFailed("hash-header and hash-property exclude each other")
        if self._property is not None and self._property not in list(_HASH_PROPERTIES):
            raise PreconditionFailed(f"hash-property must be one of {', '.join(_HASH_PROPERTIES)}")
        if self._header is not None and not isinstance(self._header, str):
            raise PreconditionFailed("hash-header must be text")
        self.by_key_alone = self._header is None and self._property is None
        self._weighted: dict[str, tuple[Binding, int, int]] = {}

    def add(self, binding: Binding) -> None:
        if not binding.key.isdecimal() or not int(binding.key):
            raise PreconditionFailed(f"the binding key must be a weight, not {binding.key!r}")
        super().add(binding)
        seed = _hash(binding.command.destination)
        self._weighted[binding.identity] = (binding, int(binding.key), seed)

    def remove(self, binding: Binding) -> None:
        super().remove(binding)
        del self._weighted[binding.identity]

    def match(self, key: str, message: Message) -> Iterable[Binding]:
        if self._header is not None:
            key = repr((describe(message).properties or {}).get(self._header))
        elif self._property is not None:
            key = repr(getattr(describe(message), _HASH_PROPERTIES[self._property]))
        hashed = _hash(key)
        best: list[Binding] = []
        best_score = 0.0
        for binding, weight, seed in self._weighted.values():
            mixed = (hashed ^ seed) * 0x2545F491 & 0x3FFFFFFF
            mixed = (mixed ^ mixed >> 15) * 0x1B873593 & 0x3FFFFFFF
            score = -float(weight) / math.log((mixed + 0.5) / (1 << 30))
            if score > best_score:
                best, best_score = [binding], score
        return best


class MissingTypeExchange(Exchange):
    """A saved exchange whose type's plugin is gone. It keeps its bindings, and refuses messages."""

    def match(self, key: str, message: Message) -> Iterable[Binding]:
        kind = self.declaration.arguments.get("x-delayed-type", self.declaration.type)
        raise Unsupported(
            f"no plugin provides the type {kind!r} of exchange {self.name!r};"
            " install it, or delete the exchange"
        )


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.blake2s(text.encode(), digest_size=4).digest(), "big") >> 2
