"""Route 400: the path of routers, as a map."""

from typing import Any

from parleymq.negotiation import Converter, Stack, hookimpl
from parleymq.stacks.model.route import Route, checked_route


def to_wire(route: Route) -> Any:
    return {"path": list(route.path), "identity": route.identity}


def from_wire(wire: Any) -> Route:
    return checked_route(wire["path"], wire["identity"])


@hookimpl
def parleymq_stacks() -> list[Stack]:
    return [Stack(family="route", version=400)]


@hookimpl
def parleymq_converters() -> list[Converter[Route]]:
    return [
        Converter(
            family="route",
            version=400,
            model=Route,
            to_wire=to_wire,
            from_wire=from_wire,
            droppable=frozenset[Any]({"cost", "estimated", "release", "labels"}),
        )
    ]
