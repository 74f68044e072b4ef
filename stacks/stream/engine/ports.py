"""What RabbitMQ's stream protocol asks of the router, beyond appending and reading."""

from collections.abc import Mapping, Sequence
from typing import Final, Protocol

from parleymq.stacks.model.errors import ParleyError
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.ports.wire import Wire

FAMILY: Final = "stream"


class GroupMember(Protocol):
    """A subscription in a group of which only one member at a time is given messages."""

    def activate(self) -> None: ...

    def deactivate(self) -> None:
        """Stop delivering, and call `ConsumerGroup.stepped_down` once the client has finished."""


class ConsumerGroup(Protocol):
    """The single active consumers that have one name on one stream."""

    def join(self, member: GroupMember) -> None: ...
    def leave(self, member: GroupMember) -> None: ...
    def stepped_down(self, member: GroupMember) -> None: ...


class StreamService(Protocol):
    """Each method that takes a client checks its rights, and raises NotFound for a missing name."""

    def advertised_address(self, wire: Wire) -> tuple[str, int]:
        """Return the host and port at which this peer is told to make its further connections."""

    def needs_loopback(self, refusal: ParleyError) -> bool:
        """Return whether a login was refused by the rule that keeps a user to loopback."""

    def locate(self, client: Client, stream: str) -> None:
        """Raise unless the stream exists, and the client may read or write it."""

    def create_stream(self, client: Client, name: str, arguments: Mapping[str, str]) -> bool:
        """Return False if there is such a stream already."""

    def delete_stream(self, client: Client, name: str) -> None: ...

    def create_super_stream(
        self,
        client: Client,
        name: str,
        partitions: Sequence[str],
        binding_keys: Sequence[str],
        arguments: Mapping[str, str],
    ) -> bool:
        """Create all of it or nothing. Return False if one of the names is taken."""

    def delete_super_stream(self, client: Client, name: str) -> None: ...

    def partitions(self, client: Client, super_stream: str) -> list[str]: ...

    def route(self, client: Client, super_stream: str, key: str) -> list[str]: ...

    def group(self, client: Client, stream: str, name: str, super_stream: str) -> ConsumerGroup:
        """Return a group, to be joined in this turn. `super_stream` may be empty."""
