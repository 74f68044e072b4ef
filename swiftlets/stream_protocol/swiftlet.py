"""The Stream Swiftlet: serves RabbitMQ's stream protocol."""

from typing import Any

import attrs

from parleymq.negotiation import hookimpl
from parleymq.stacks.stream.engine.ports import FAMILY
from parleymq.stacks.stream.engine.server import ServerEnd
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.kernel.kernel import Swiftlet
from parleymq.swiftlets.kernel.settings import setting
from parleymq.swiftlets.net.swiftlet import NetSwiftlet

from .advertising import AdvertisedAddress
from .service import RouterStreamService


@attrs.frozen(kw_only=True)
class StreamSettings:
    advertised_host: str = setting(
        "",
        "The host that stream clients are told to connect to. Empty is the one that they reached.",
        pattern=r"[^\s/]{0,255}",
    )
    advertised_port: int = setting(
        0, "The port that they are told. 0 is the one that they reached.", most=65535
    )
    product: str = setting("ParleyMQ", "The product that they are told they have reached.")
    product_version: str = setting(
        "4.3.0",
        "The version that they are told. They choose features by it, so it is one of RabbitMQ's.",
        pattern=r"\d+\.\d+\.\d+\S{0,64}",
    )


class StreamSwiftlet(Swiftlet[StreamSettings]):
    name = "stream"
    requires = ("broker",)
    before = ("net",)
    settings_class = StreamSettings

    async def start(self) -> None:
        kernel, settings = self.kernel, self.settings
        if not kernel.registry.stacks(FAMILY):
            return
        broker, net = kernel.get(BrokerSwiftlet), kernel.get(NetSwiftlet)
        limits = attrs.evolve(
            broker.limits, product=settings.product, product_version=settings.product_version
        )
        port = broker.port(limits)
        address = AdvertisedAddress(net, settings.advertised_host, settings.advertised_port)
        service = RouterStreamService(address)
        net.serve(FAMILY, lambda wire, stack: ServerEnd(wire, port, service))


@hookimpl
def parleymq_swiftlets() -> list[type[Swiftlet[Any]]]:
    return [StreamSwiftlet]
