"""Route 600: an array, with a cost."""

from typing import Any

from parleymq.negotiation import Converter, Stack, hookimpl
from parleymq.stacks.model.route import Route, checked_route


def to_wire(route: Route) -> Any:
    return [list(route.path), route.identity, route.cost, route.estimated]


def from_wire(wire: Any) -> Route:
    path, identity, cost, estimated = wire
    return checked_route(path, identity, cost, estimated)


@hookimpl
def parleymq_stacks() -> list[Stack]:
    return [Stack(family="route", version=600)]


@hookimpl
def parleymq_converters() -> list[Converter[Route]]:
    return [
        Converter(
            family="route",
            version=600,
            model=Route,
            to_wire=to_wire,
            from_wire=from_wire,
            droppable=frozenset[Any]({"release", "labels"}),
        )
    ]
