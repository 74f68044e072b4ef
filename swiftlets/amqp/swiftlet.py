"""The AMQP Swiftlet: runs every foreign stack on the shared queues."""

from typing import Any

import attrs

from parleymq.negotiation import hookimpl
from parleymq.stacks.kit.identity import VERSION
from parleymq.stacks.model.ports.foreign import ForeignStack
from parleymq.swiftlets.jms.swiftlet import JmsSwiftlet
from parleymq.swiftlets.kernel.kernel import Swiftlet
from parleymq.swiftlets.kernel.settings import setting
from parleymq.swiftlets.net.swiftlet import NetSwiftlet


@attrs.frozen(kw_only=True)
class AmqpSettings:
    product: str = setting("ParleyMQ", "The product that AMQP clients are told they have reached.")
    product_version: str = setting(VERSION, "The version that they are told.")


class AmqpSwiftlet(Swiftlet[AmqpSettings]):
    name = "amqp"
    requires = ("jms",)
    before = ("net",)
    settings_class = AmqpSettings

    async def start(self) -> None:
        jms, registry = self.kernel.get(JmsSwiftlet), self.kernel.registry
        broker = jms.broker(attrs.evolve(jms.limits, **attrs.asdict(self.settings)))
        for family in registry.families():
            if registry.stacks(family, ForeignStack):
                self.kernel.get(NetSwiftlet).serve(family, lambda w, stack: stack.accept(w, broker))


@hookimpl
def parleymq_swiftlets() -> list[type[Swiftlet[Any]]]:
    return [AmqpSwiftlet]
