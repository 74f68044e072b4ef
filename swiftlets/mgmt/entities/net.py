"""`/connections` and `/channels`."""

import functools
import operator
from collections.abc import Iterator
from typing import Any

from parleymq.negotiation import hookimpl
from parleymq.stacks.model.errors import ConnectionForced
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.connections import kind_of, open_connections
from parleymq.swiftlets.mgmt.model import (
    Collection,
    Command,
    Property,
    StackUsers,
    Use,
    fixed,
    metric,
)
from parleymq.swiftlets.net.connection import Connection

from .router import iso_time


def _connections(call: Call) -> dict[str, tuple[Connection, str | None]]:
    clients = call.kernel.get(BrokerSwiftlet).clients
    vhosts = {client.wire: client.vhost for client in clients}
    found: dict[str, tuple[Connection, str | None]] = {}
    for connection in open_connections(call.kernel):
        # Outgoing connections to one host and port share their peer.
        name, count = connection.peer, 1
        while name in found:
            count += 1
            name = f"{connection.peer}#{count}"
        found[name] = (connection, vhosts.get(connection))
    return found


def _of_connection(name: str) -> Any:
    return lambda entity: getattr(entity[0], name)


def cut_off(connection: Connection, reason: str) -> None:
    connection.fail(ConnectionForced(reason))


def _close(call: Call, entity: tuple[Connection, str | None], reason: str = "") -> None:
    cut_off(entity[0], reason[:200] or "closed by an administrator")


CONNECTIONS = Collection[tuple[Connection, str | None]](
    name="connections",
    summary="Open connections of every protocol, named by the peer's address.",
    items=_connections,
    properties=(
        Property("stack", str, "Its family and version.", _of_connection("stack")),
        Property(
            "kind",
            str,
            "client, link, replication, tool, or outgoing for a shovel's.",
            lambda entity: kind_of(entity[0]),
            listed=False,
        ),
        Property("user", str, "Who logged in.", _of_connection("user")),
        Property("vhost", str, "Its virtual host.", operator.itemgetter(1)),
        Property("agent", str, "What the peer says it is.", _of_connection("agent")),
        Property("tls", bool, "It is encrypted.", _of_connection("encrypted")),
        Property(
            "unread", bool, "The peer is not reading.", _of_connection("unread"), listed=False
        ),
        Property("opened", str, "When.", lambda entity: iso_time(entity[0].opened_at_ms)),
        metric("received_bytes", "From the peer.", _of_connection("received_bytes")),
        metric("sent_bytes", "To the peer.", _of_connection("sent_bytes")),
    ),
    delete=_close,
    commands=(
        Command("close", "End it.", _close, (fixed("reason", str, "What the peer is told."),)),
    ),
)


def _channels(call: Call) -> dict[str, dict[str, Any]]:
    return {
        f"{name}/{channel['number']}": channel
        | {"connection": name, "user": connection.user, "vhost": vhost}
        for name, (connection, vhost) in _connections(call).items()
        for channel in connection.endpoint.channels()
    }


def _field(name: str) -> Any:
    return operator.methodcaller("get", name)


CHANNELS = Collection[dict[str, Any]](
    name="channels",
    summary="Channels and sessions, as CONNECTION/NUMBER.",
    items=_channels,
    properties=(
        Property("connection", str, "Its connection.", _field("connection"), listed=False),
        Property("user", str, "Who logged in.", _field("user")),
        Property("vhost", str, "Its virtual host.", _field("vhost")),
        metric("consumers", "Its consumers.", _field("consumers")),
        metric("unacknowledged", "Deliveries not yet settled.", _field("unacknowledged")),
        Property("prefetch", int, "The most unsettled deliveries.", _field("prefetch")),
        Property("transacted", bool, "It uses transactions.", _field("transacted")),
        Property("confirming", bool, "It confirms what is published.", _field("confirming")),
    ),
)


def _uses(kernel: Kernel) -> Iterator[Use]:
    for connection in open_connections(kernel):
        if connection.stack:
            about = [f"user {connection.user}" if connection.user else "", connection.agent[:100]]
            if connection.client_id:
                about.append(f"client {connection.client_id[:100]!r}")
            details = ", ".join(filter(None, about))
            yield Use(
                stack=connection.stack,
                who=f"{connection.peer} ({details})" if details else connection.peer,
                offered=connection.offered,
                end=functools.partial(cut_off, connection),
            )


@hookimpl
def parleymq_entities() -> list[object]:
    return [CONNECTIONS, CHANNELS, StackUsers(_uses)]
