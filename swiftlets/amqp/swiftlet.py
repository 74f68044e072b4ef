"""The AMQP Swiftlet: serves the AMQP families under their own settings."""

from typing import Any, Final

import attrs

from parleymq.negotiation import hookimpl
from parleymq.stacks.kit.identity import VERSION
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.kernel.kernel import Swiftlet
from parleymq.swiftlets.kernel.settings import setting

_FAMILIES: Final = ("amqp091", "amqp10")


@attrs.frozen(kw_only=True)
class AmqpSettings:
    product: str = setting("ParleyMQ", "The product that AMQP clients are told they have reached.")
    product_version: str = setting(VERSION, "The version that they are told.")


class AmqpSwiftlet(Swiftlet[AmqpSettings]):
    name = "amqp"
    requires = ("broker",)
    before = ("net",)
    settings_class = AmqpSettings

    async def start(self) -> None:
        broker = self.kernel.get(BrokerSwiftlet)
        for family in _FAMILIES:
            broker.serve_foreign(family, **attrs.asdict(self.settings))


@hookimpl
def parleymq_swiftlets() -> list[type[Swiftlet[Any]]]:
    return [AmqpSwiftlet]
