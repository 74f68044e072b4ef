# parleymq: compiled
"""The direct and consistent-hash exchange types, and a stand-in for a missing one."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable
from typing import Any, Final

from parleymq.stacks.model.errors import PreconditionFailed, Unsupported
from parleymq.stacks.model.formats.conversion import describe
from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.commands import DeclareExchange

from .exchange import Binding, Exchange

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
