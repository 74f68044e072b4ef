"""Resolves the target address of a client's sending link."""

from collections.abc import Collection
from typing import Final

from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.errors import NotFound, ResourceLocked
from parleymq.stacks.model.message import address_of
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.replies import SPELLED_PREFIX, TEMPORARY_PREFIX

from .addresses import ExistingQueue, parse_address
from .incoming_link import PublishRoute
from .outcomes import ACCEPTED, RELEASED

_REPLY_PREFIXES: Final = (TEMPORARY_PREFIX, SPELLED_PREFIX)


def route_to(client: Client, address: str, capabilities: Collection[str] = ()) -> PublishRoute:
    """Resolve an address. An unroutable message is released, but a topic accepts it.

    A topic may rightly have no subscribers, whereas RabbitMQ's clients expect to hear of an
    unroutable message at a path.
    """
    node = parse_address(address, capabilities)
    if isinstance(node, ExistingQueue) and node.name.startswith(_REPLY_PREFIXES):
        # A reply queue may be on another router, where only a destination can reach it.
        node = Destination(node.name)
    if isinstance(node, Destination):
        target = client.producer(node)
        return PublishRoute(target, target.address, ACCEPTED if node.topic else RELEASED)
    if isinstance(node, ExistingQueue):
        target = client.target("")
        if not queue_exists(client, node.name):
            raise NotFound(f"no queue {node.name!r} in vhost {client.vhost!r}")
        return PublishRoute(target, address_of("", node.name), RELEASED, allows_cc=True)
    target = client.target(node.exchange)
    return PublishRoute(
        target,
        address_of(node.exchange, node.key or ""),
        RELEASED,
        node.key is None,
        allows_cc=True,
    )


def queue_exists(client: Client, name: str) -> bool:
    try:
        client.inspect_queue(name)
    except NotFound:
        return False
    except ResourceLocked:
        # The queue is exclusive to another connection, but anyone may send to it.
        return True
    return True
