# parleymq: compiled
"""The targets through which a client's messages enter a backlog."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from parleymq.stacks.model.message import Address, Message
from parleymq.stacks.model.ports.publishing import REFUSED, ROUTED, Target
from parleymq.swiftlets.broker.target import ExchangeTarget

from .stamps import Stamp

_MAX_TARGETS: Final = 256


class RemoteTarget(Target):
    """Stamps each message with what its sender may do at the far end."""

    def __init__(self, inner: ExchangeTarget, access: int) -> None:
        super().__init__()
        self._inner: Final = inner
        self._access = access
        self._plain = Stamp(b"").written(0, access)

    def publish(self, message: Message) -> int:
        self._stamp(message)
        return self._inner.publish(message)

    def publish_also(self, message: Message, keys: list[str]) -> int:
        self._stamp(message)
        return self._inner.publish_also(message, keys)

    def check(self, message: Message, keys: list[str], tally: dict[object, int]) -> None:
        self._inner.check(message, keys, tally)

    def refusing_queue(self) -> str:
        return self._inner.refusing_queue()

    def note_return(self) -> None:
        self._inner.note_return()

    def defer(self, message: Message) -> None:
        self._inner.defer(message)

    def _stamp(self, message: Message) -> None:
        extra = message.extra
        message.extra = Stamp(extra).written(0, self._access) if extra else self._plain


class Redirect(Target):
    """Wraps an exchange's target, and treats some routing keys as the names of destinations."""

    def __init__(
        self, inner: ExchangeTarget, prefix: str, resolve: Callable[[str], Target | None]
    ) -> None:
        """`resolve` is asked about keys with that prefix. If it returns None, `inner` is used."""
        super().__init__()
        self._inner: Final = inner
        self._prefix = prefix
        self._resolve = resolve
        self._plain: Address | None = None
        self._targets: dict[str, Target] = {}

    def publish(self, message: Message) -> int:
        if message.address is not self._plain:
            target = self._target(message.address.key)
            if target is not None:
                message.address = target.address
                return target.publish(message)
            self._plain = message.address
        return self._inner.publish(message)

    def publish_also(self, message: Message, keys: list[str]) -> int:
        parts = self._split(message, keys)
        outcomes = [
            target.publish_also(part, more) if more else target.publish(part)
            for target, part, more in parts
        ]
        return REFUSED if REFUSED in outcomes else ROUTED if ROUTED in outcomes else outcomes[0]

    def check(self, message: Message, keys: list[str], tally: dict[object, int]) -> None:
        for target, part, more in self._split(message, keys):
            target.check(part, more, tally)

    def refusing_queue(self) -> str:
        return self._inner.refusing_queue()

    def note_return(self) -> None:
        self._inner.note_return()

    def defer(self, message: Message) -> None:
        self._inner.defer(message)

    def _split(self, message: Message, keys: list[str]) -> list[tuple[Target, Message, list[str]]]:
        parts: list[tuple[Target, Message, list[str]]] = []
        plain = []
        for key in dict.fromkeys([message.address.key, *keys]):
            target = self._target(key)
            if target is None:
                plain.append(key)
            else:
                copy = message.copy()
                copy.address = target.address
                parts.append((target, copy, []))
        if plain:
            parts.append((self._inner, message, [k for k in plain if k != message.address.key]))
        return parts

    def _target(self, key: str) -> Target | None:
        if not key.startswith(self._prefix):
            return None
        target = self._targets.get(key)
        if target is None:
            target = self._resolve(key)
            if target is not None:
                if len(self._targets) >= _MAX_TARGETS:
                    self._targets.clear()
                self._targets[key] = target
        return target
