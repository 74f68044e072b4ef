"""The JMS Swiftlet: serves the native client stacks through the broker."""

from typing import Any

import attrs

from parleymq.negotiation import hookimpl
from parleymq.stacks.smqp.engine.features import FAMILY
from parleymq.stacks.smqp.engine.server import SmqpServerEnd
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.kernel.kernel import Swiftlet
from parleymq.swiftlets.kernel.settings import setting
from parleymq.swiftlets.net.swiftlet import NetSwiftlet
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

from .resumable_sessions import ResumableSessions


@attrs.frozen(kw_only=True)
class JmsSettings:
    reconnect_window_ms: int = setting(
        60_000,
        "How long a client whose connection broke may take to come back and carry on. 0 is never.",
        most=86_400_000,
    )


class JmsSwiftlet(Swiftlet[JmsSettings]):
    name = "jms"
    requires = ("store", "broker", "topics")
    before = ("net",)
    settings_class = JmsSettings

    async def start(self) -> None:
        kernel, window_ms = self.kernel, self.settings.reconnect_window_ms
        broker, store = kernel.get(BrokerSwiftlet), kernel.get(StoreSwiftlet).store
        port = broker.port(broker.limits)
        self._resumables = ResumableSessions(kernel.turn, store, window_ms)
        claim = self._resumables.claim if window_ms else None
        kernel.get(NetSwiftlet).serve(
            FAMILY, lambda wire, stack: SmqpServerEnd(wire, stack, port, claim)
        )

    async def stop(self) -> None:
        self._resumables.stop()


@hookimpl
def parleymq_swiftlets() -> list[type[Swiftlet[Any]]]:
    return [JmsSwiftlet]
