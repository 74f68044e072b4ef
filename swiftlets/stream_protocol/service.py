"""The `StreamService` port that the stream protocol's stack is given."""

from collections.abc import Mapping, Sequence

from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.ports.wire import Wire
from parleymq.swiftlets.auth.users import GUEST_RULE
from parleymq.swiftlets.broker.client import BrokerClient

from . import definitions
from .advertising import AdvertisedAddress
from .groups import Group, Groups


class RouterStreamService:
    def __init__(self, address: AdvertisedAddress) -> None:
        self._address = address
        self._groups = Groups()

    def advertised_address(self, wire: Wire) -> tuple[str, int]:
        return self._address.of(wire)

    def needs_loopback(self, refusal: ParleyError) -> bool:
        return str(refusal).endswith(GUEST_RULE)

    def locate(self, client: Client, stream: str) -> None:
        definitions.require_use(_own(client), "queue", stream)
        definitions.require_stream(_own(client), stream)

    def create_stream(self, client: Client, name: str, arguments: Mapping[str, str]) -> bool:
        return definitions.create_stream(_own(client), name, arguments)

    def delete_stream(self, client: Client, name: str) -> None:
        definitions.delete_stream(_own(client), name)

    def create_super_stream(
        self,
        client: Client,
        name: str,
        partitions: Sequence[str],
        binding_keys: Sequence[str],
        arguments: Mapping[str, str],
    ) -> bool:
        create = definitions.create_super_stream
        return create(_own(client), name, partitions, binding_keys, arguments)

    def delete_super_stream(self, client: Client, name: str) -> None:
        definitions.delete_super_stream(_own(client), name)

    def partitions(self, client: Client, super_stream: str) -> list[str]:
        definitions.require_use(_own(client), "exchange", super_stream)
        partitions = definitions.partitions_of(_own(client), super_stream)
        for partition in partitions:
            definitions.require_use(_own(client), "queue", partition)
        return partitions

    def route(self, client: Client, super_stream: str, key: str) -> list[str]:
        return definitions.route(_own(client), super_stream, key)

    def group(self, client: Client, stream: str, name: str, super_stream: str) -> Group:
        host, partition = _own(client).host, 0
        if super_stream in host.exchanges:
            partitions = definitions.partitions_of(_own(client), super_stream)
            partition = partitions.index(stream) if stream in partitions else 0
        return self._groups.group(host.queue(stream), name, partition)


def _own(client: Client) -> BrokerClient:
    assert isinstance(client, BrokerClient)
    return client
