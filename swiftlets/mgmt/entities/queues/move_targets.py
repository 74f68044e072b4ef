"""Finds the queue that a move fills: one of this router, or the backlog for another."""

import attrs

from parleymq.stacks.model.destination import Destination
from parleymq.stacks.model.errors import NotFound, PreconditionFailed
from parleymq.stacks.model.message import Address, Message, address_of
from parleymq.swiftlets.broker.names import REMOTE_EXCHANGE, RESERVED_PREFIX
from parleymq.swiftlets.broker.permissions import CONFIGURE, WRITE
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.routing.stamps import MOVED, MOVED_FROM_DISK, Stamp
from parleymq.swiftlets.routing.swiftlet import RoutingSwiftlet


@attrs.frozen
class MoveTarget:
    queue: Queue
    address: Address

    def prepare(self, message: Message, must_be_stored: bool) -> None:
        message.address = self.address
        if self.queue.metadata.backlog is not None:
            access = MOVED_FROM_DISK if must_be_stored else MOVED
            message.extra = Stamp(message.extra).written(0, access)


def move_target(call: Call, to: str) -> MoveTarget:
    """A queue that has this very name comes first, since Celery's names hold an `@`."""
    if to.startswith(RESERVED_PREFIX):
        raise PreconditionFailed(f"move them to another queue, not named {RESERVED_PREFIX}*")
    if "@" not in to or to in call.host.queues:
        return _local(call, to)
    destination = Destination.parse(to)
    name, router = destination.name, destination.router
    if destination.topic or destination.stream or name.startswith(RESERVED_PREFIX):
        raise PreconditionFailed(f"move them to QUEUE or QUEUE@ROUTER, not to {to!r}")
    if router in ("", call.kernel.settings.name):
        return _local(call, name)
    # The other router makes the queue if it is missing, rather than leave the messages without one.
    for right in (WRITE, CONFIGURE):
        call.require(right, "queue", name)
    network = call.kernel.get(RoutingSwiftlet).network
    if router not in network.known:
        raise NotFound(f"no {call.host.label('queue', to)}, and no router {router!r} is known")
    address = address_of(REMOTE_EXCHANGE, str(destination))
    return MoveTarget(network.backlogs.queue(call.host, router, False), address)


def _local(call: Call, name: str) -> MoveTarget:
    call.require(WRITE, "queue", name)
    return MoveTarget(call.host.queue(name), address_of("", name))
