"""Route 750: the destination with its release and labels, then the hops to it and its cost."""

from typing import Any

from parleymq.negotiation import Converter, Stack, hookimpl
from parleymq.stacks.model.route import Route, checked_route


def to_wire(route: Route) -> Any:
    destination = [route.router, route.identity, route.release, dict(route.labels)]
    return [destination, list(route.path[:-1]), route.cost, route.estimated]


def from_wire(wire: Any) -> Route:
    (router, identity, release, labels), hops, cost, estimated = wire
    return checked_route([*hops, router], identity, cost, estimated, release, labels)


@hookimpl
def parleymq_stacks() -> list[Stack]:
    return [Stack(family="route", version=750)]


@hookimpl
def parleymq_converters() -> list[Converter[Route]]:
    return [
        Converter(
            family="route",
            version=750,
            model=Route,
            to_wire=to_wire,
            from_wire=from_wire,
        )
    ]
