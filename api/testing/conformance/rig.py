"""The fixture and the helpers of the checks that need a router."""

import contextlib
import uuid
from collections.abc import Sequence
from typing import Any

from parleymq.client.blocking import Connection, Consumer, ReceivedMessage, Session, connect
from parleymq.embedded import Router
from parleymq.negotiation import Pins, Registry, Stack
from parleymq.stacks.kit.table import TableStack

from ..networks import PATIENCE_SECONDS


class Rig(contextlib.ExitStack):
    """The stack under test, a router and a unique queue name. It closes what a check opens."""

    def __init__(
        self, stack: Stack, registry: Registry, modules: Sequence[str], router: Router
    ) -> None:
        super().__init__()
        self.stack = stack
        self.registry = registry
        self.modules = list(modules)
        self.router = router
        self.queue = f"q{uuid.uuid4().hex}"
        self.topic = f"topic:{self.queue}"

    def table_stack(self) -> TableStack:
        assert isinstance(self.stack, TableStack)
        return self.stack

    def options(self, stack: Stack | None = None) -> dict[str, Any]:
        """Return keyword arguments for any client that pin `stack`, or the one under test."""
        stack = stack or self.stack
        pins = Pins({f"swiftmq.{stack.family}.version": str(stack.version)}, {})
        return {"pins": pins, "registry": self.registry, "timeout": PATIENCE_SECONDS}

    def connect(self, router: Router | None = None, stack: Stack | None = None) -> Connection:
        return self.enter_context(connect((router or self.router).url, **self.options(stack)))

    def session(self, **options: Any) -> Session:
        return self.connect().session(**options)


def take(consumer: Consumer) -> ReceivedMessage:
    message = consumer.receive(PATIENCE_SECONDS)
    assert message is not None, "a message that was sent never came"
    return message


def bodies(consumer: Consumer, count: int) -> list[Any]:
    return [take(consumer).body for _ in range(count)]


def waiting(session: Session, queue: str) -> list[Any]:
    return [message.body for message in session.browse(queue)]
