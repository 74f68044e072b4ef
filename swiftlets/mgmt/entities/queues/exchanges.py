"""`/exchanges` and `/bindings`."""

import itertools
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, Final

from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.model.ports.commands import Bind, DeclareExchange
from parleymq.swiftlets.broker.names import DEFAULT_EXCHANGE_NAME
from parleymq.swiftlets.mgmt.call import MANAGEMENT, POLICYMAKER, Call
from parleymq.swiftlets.mgmt.model import Collection, Command, Unindexed, fixed, metric
from parleymq.swiftlets.queues.exchanges.exchange import Binding, Exchange, identity_of
from parleymq.swiftlets.queues.hosts.host import VirtualHost
from parleymq.swiftlets.queues.queue import Queue

from .acting import as_client
from .paths import route
from .rule_keys import ALTERNATE_EXCHANGE
from .transfer import PUBLISH

_MAX_BINDINGS_SHOWN: Final = 200
_TYPES: Final = {
    "direct": "To the bindings with the same key.",
    "topic": "To the bindings whose pattern matches the key. * is a word, and # any number.",
    "fanout": "To every binding.",
    "headers": "To the bindings whose arguments match the headers.",
    "x-consistent-hash": "To one binding, chosen by a hash of the key.",
    "x-delayed-message": "After the header x-delay, as the argument x-delayed-type routes.",
}


def _declared(name: str) -> Any:
    return lambda exchange: getattr(exchange.declaration, name)


def _declare(call: Call, name: str, **values: Any) -> None:
    with as_client(call) as client:
        client.declare_exchange(DeclareExchange(name=name, **values))


def _delete(call: Call, exchange: Exchange) -> None:
    with as_client(call) as client:
        client.delete_exchange(exchange.name)


def _rows(bindings: Iterable[Binding]) -> list[dict[str, Any]]:
    binds = [each.command for each in itertools.islice(bindings, _MAX_BINDINGS_SHOWN)]
    fields = [each.name for each in BINDINGS.properties]
    return [{"name": _name(b)} | {field: getattr(b, field) for field in fields} for b in binds]


def bindings_to(call: Call, queue: Queue) -> list[dict[str, Any]]:
    return _rows(call.host.bindings_to(queue))


def _bindings_of(call: Call, exchange: Exchange) -> list[dict[str, Any]]:
    return _rows(itertools.chain(call.host.bindings_to(exchange), exchange.bindings.values()))


EXCHANGES = Collection[Exchange](
    name="exchanges",
    summary="The exchanges of this vhost.",
    scoped=True,
    delegates=(POLICYMAKER, MANAGEMENT),
    items=lambda call: {n or DEFAULT_EXCHANGE_NAME: e for n, e in call.host.exchanges.items()},
    properties=(
        fixed(
            "type",
            str,
            "direct (the default), fanout, topic, headers...",
            _declared("type"),
            choices=_TYPES,
        ),
        fixed("durable", bool, "It outlasts a restart. True by default.", _declared("durable")),
        fixed("auto_delete", bool, "It ends with its last binding.", _declared("auto_delete")),
        fixed("internal", bool, "Clients cannot publish to it.", _declared("internal")),
        fixed(
            "arguments",
            dict,
            "As an AMQP client declares them.",
            _declared("arguments"),
            keys=[ALTERNATE_EXCHANGE],
        ),
        metric("bindings", "Of which it is the source.", lambda exchange: len(exchange.bindings)),
    ),
    create=_declare,
    delete=_delete,
    commands=(
        PUBLISH,
        Command(
            "route",
            "Show the queues that a message would reach. Nothing is published.",
            route,
            (fixed("key", str, "Its routing key."), fixed("headers", dict, "Its headers.")),
            changes=False,
        ),
        Command("bindings", "The bindings from it and to it.", _bindings_of, changes=False),
    ),
)


def _name(bind: Bind) -> str:
    """Name a binding SOURCE>DESTINATION:KEY, and add a checksum where that is ambiguous."""
    name = f"{bind.source}>{bind.destination}:{bind.key}"
    plain = not (bind.to_exchange or bind.arguments) and name.count(">") == name.count(":") == 1
    return name if plain else f"{name}:{zlib.crc32(identity_of(bind).encode()):08x}"


def bindings_now(host: VirtualHost) -> Iterator[tuple[Exchange, Binding]]:
    """Return a snapshot of the vhost's bindings, each with its source exchange."""
    now = [
        (each, list(each.bindings.values())) for each in host.exchanges.values() if each.bindings
    ]
    return ((source, binding) for source, bindings in now for binding in bindings)


def _bindings(call: Call) -> Unindexed[Bind]:
    host = call.host

    def find(name: str) -> Bind | None:
        """The destination lies between some > and some : of the name."""
        starts = [at + 1 for at, letter in enumerate(name[:256]) if letter == ">"]
        ends = [at for at, letter in enumerate(name[:512]) if letter == ":"]
        for destination in {name[start:end] for start in starts for end in ends}:
            for end in (host.queues.get(destination), host.exchanges.get(destination)):
                for binding in () if end is None else host.bindings_to(end):
                    if binding.key in name and _name(binding.command) == name:
                        return binding.command
        return None

    return Unindexed(lambda: ((_name(b.command), b.command) for _, b in bindings_now(host)), find)


def _bind(call: Call, name: str, **values: Any) -> str:
    if not values["source"]:
        raise PreconditionFailed("the default exchange takes no binding")
    bind = Bind(**values)
    with as_client(call) as client:
        client.bind(bind)
    return _name(bind)


def _unbind(call: Call, bind: Bind) -> None:
    with as_client(call) as client:
        client.unbind(bind)


BINDINGS = Collection[Bind](
    name="bindings",
    summary="The bindings of this vhost, as SOURCE>DESTINATION:KEY.",
    scoped=True,
    named=False,
    delegates=(POLICYMAKER, MANAGEMENT),
    items=_bindings,
    properties=(
        fixed("source", str, "An exchange.", required=True),
        fixed("destination", str, "A queue, or an exchange.", required=True),
        fixed("key", str, "The routing key or pattern."),
        fixed("to_exchange", bool, "The destination is an exchange."),
        fixed("arguments", dict, "What a headers exchange matches."),
    ),
    create=_bind,
    delete=_unbind,
)
