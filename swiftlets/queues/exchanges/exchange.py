# parleymq: compiled
"""Exchanges and bindings. An exchange type says only which bindings a message matches."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from mypy_extensions import mypyc_attr

from parleymq.stacks.model.message import Message
from parleymq.stacks.model.ports.commands import Bind, DeclareExchange
from parleymq.swiftlets.queues.queue import Queue


class Binding:
    """A binding in force. It leads to either a `queue` or an `exchange`."""

    def __init__(self, command: Bind, queue: Queue | None, exchange: Exchange | None) -> None:
        self.command = command
        self.key = command.key
        self.queue = queue
        self.exchange = exchange
        self.source: Exchange | None = None
        """The source exchange is set only while the binding is in force."""
        self.identity = identity_of(command)


def identity_of(command: Bind) -> str:
    arguments = _canonical(command.arguments)
    return repr((command.source, command.to_exchange, command.destination, command.key, arguments))


def _canonical(value: Any) -> Any:
    """Tables are equal whatever the order of their fields."""
    if isinstance(value, dict):
        return sorted([(str(name), repr(_canonical(item))) for name, item in value.items()])
    return value


@mypyc_attr(allow_interpreted_subclasses=True)
class Exchange:
    """The base of exchange types, and itself the fanout type."""

    def __init__(self, declaration: DeclareExchange) -> None:
        """Raise PreconditionFailed for arguments that the type cannot use."""
        self.name = declaration.name
        self.declaration = declaration
        self.bindings: dict[str, Binding] = {}
        self.by_key_alone = True
        """Whether the last `match` ignored the message, so that its result can be cached by key."""
        self.alternate: str | None = None
        self.delay_queue: Queue | None = None
        """Where a delaying exchange keeps messages until they are due."""
        self.deleted = False

    def add(self, binding: Binding) -> None:
        """Raise PreconditionFailed, before any change, for a binding that the type cannot use."""
        self.bindings[binding.identity] = binding

    def remove(self, binding: Binding) -> None:
        """Forget a binding that `add` has taken."""
        del self.bindings[binding.identity]

    def match(self, key: str, message: Message) -> Iterable[Binding]:
        """Return the bindings through which a message with this routing key goes."""
        return self.bindings.values()
