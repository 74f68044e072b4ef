"""Creates and deletes streams and super streams, within a client's rights.

A super stream is a direct exchange. The streams that are bound to it are its partitions.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Final

from parleymq.stacks.model.errors import LimitExceeded, NotFound, ParleyError, PreconditionFailed
from parleymq.stacks.model.message import NATIVE, Message, address_of
from parleymq.stacks.model.ports.commands import Bind, DeclareExchange, DeclareQueue
from parleymq.swiftlets.broker.client import BrokerClient
from parleymq.swiftlets.broker.names import RESERVED_PREFIX
from parleymq.swiftlets.broker.permissions import CONFIGURE, READ, WRITE

MAX_PARTITIONS: Final = 1000
_ORDER: Final = "x-stream-partition-order"
_NUMBERS: Final = (
    "max-length-bytes",
    "stream-max-segment-size-bytes",
    "stream-filter-size-bytes",
    "initial-cluster-size",
)
_LOCATORS: Final = ("client-local", "balanced", "random", "least-leaders")
_INTEGER: Final = re.compile(r"-?[0-9]{1,19}")


def require_use(client: BrokerClient, kind: str, name: str) -> None:
    """Both publishers and consumers must be able to find a stream."""
    right = WRITE if client.permissions.rights.allows(WRITE, name) else READ
    client.permissions.require(right, kind, name)


def require_stream(client: BrokerClient, name: str) -> None:
    if not client.is_stream(name):
        raise NotFound(f"no {client.host.label('stream', name)}")


def create_stream(client: BrokerClient, name: str, arguments: Mapping[str, str]) -> bool:
    """Declaring a stream that exists checks that its arguments are the same."""
    _check_name(name)
    is_new = name not in client.host.queues
    client.declare_queue(DeclareQueue(name=name, arguments=_queue_arguments(arguments)))
    return is_new


def delete_stream(client: BrokerClient, name: str) -> None:
    client.permissions.require(CONFIGURE, "queue", name)
    require_stream(client, name)
    client.delete_queue(name)


def create_super_stream(
    client: BrokerClient,
    name: str,
    partitions: Sequence[str],
    binding_keys: Sequence[str],
    arguments: Mapping[str, str],
) -> bool:
    if len(partitions) > MAX_PARTITIONS:
        raise LimitExceeded(f"a super stream has at most {MAX_PARTITIONS} partitions")
    for each in (name, *partitions):
        _check_name(each)
    _require_managing(client, name, partitions)
    if not len(partitions) == len(set(partitions)) == len(binding_keys):
        raise PreconditionFailed("each partition needs a name of its own, and one binding key")
    host = client.host
    if name in host.exchanges or any(each in host.queues for each in partitions):
        return False
    client.declare_exchange(DeclareExchange(name=name, arguments={"x-super-stream": True}))
    try:
        for order, (partition, key) in enumerate(zip(partitions, binding_keys, strict=True)):
            create_stream(client, partition, arguments)
            client.bind(
                Bind(source=name, destination=partition, key=key, arguments={_ORDER: order})
            )
    except ParleyError:
        _delete_all(client, name, partitions)
        raise
    return True


def delete_super_stream(client: BrokerClient, name: str) -> None:
    client.permissions.require(CONFIGURE, "exchange", name)
    partitions = partitions_of(client, name)
    _require_managing(client, name, partitions)
    _delete_all(client, name, partitions)


def partitions_of(client: BrokerClient, super_stream: str) -> list[str]:
    """Return the partitions in their order. This checks no right."""
    commands = [each.command for each in client.host.exchange(super_stream).bindings.values()]
    bound = [
        each for each in commands if not each.to_exchange and client.is_stream(each.destination)
    ]
    return [each.destination for each in sorted(bound, key=_order)]


def route(client: BrokerClient, super_stream: str, key: str) -> list[str]:
    client.permissions.require(WRITE, "exchange", super_stream)
    exchange = client.host.exchange(super_stream)
    message = Message(NATIVE, b"", b"", address_of(super_stream, key))
    queues = client.host.topology.route(exchange, key, message)
    streams = [queue.name for queue in queues if client.is_stream(queue.name)]
    for stream in streams:
        client.permissions.require(WRITE, "queue", stream)
    return streams


def _order(binding: Bind) -> tuple[bool, int]:
    """Bindings without an order come last. Tools give the order as a number or as text."""
    order = str(binding.arguments.get(_ORDER))
    return (False, int(order)) if _INTEGER.fullmatch(order) else (True, 0)


def _check_name(name: str) -> None:
    if not name or name.startswith(RESERVED_PREFIX):
        raise PreconditionFailed(f"{name!r} cannot be the name of a stream")


def _queue_arguments(given: Mapping[str, str]) -> dict[str, Any]:
    """The protocol has only text. Like RabbitMQ, this ignores the names that it does not know."""
    arguments: dict[str, Any] = {"x-queue-type": "stream"}
    for key, value in given.items():
        if key in _NUMBERS:
            if not _INTEGER.fullmatch(value) or (key == "initial-cluster-size" and int(value) < 1):
                raise PreconditionFailed(f"{key} must be a positive number, not {value[:100]!r}")
            arguments[f"x-{key}"] = int(value)
        elif key == "queue-leader-locator" and value not in _LOCATORS:
            raise PreconditionFailed(f"{key} must be one of {', '.join(_LOCATORS)}")
        elif key in ("max-age", "queue-leader-locator"):
            arguments[f"x-{key}"] = value
    return arguments


def _require_managing(client: BrokerClient, name: str, partitions: Sequence[str]) -> None:
    """Require the rights for every step beforehand, so that none is left half done."""
    for right in (CONFIGURE, READ):
        client.permissions.require(right, "exchange", name)
    for partition in partitions:
        for right in (CONFIGURE, WRITE):
            client.permissions.require(right, "queue", partition)


def _delete_all(client: BrokerClient, name: str, partitions: Sequence[str]) -> None:
    client.delete_exchange(name)
    for partition in partitions:
        client.delete_queue(partition)
