"""`/routers`, `/links`, `/routes` and `/backlogs`."""

import functools
from collections.abc import Iterator

from parleymq.negotiation import hookimpl
from parleymq.stacks.model.errors import PreconditionFailed
from parleymq.stacks.smqpr.engine.features import FAMILY, ROUTE_FAMILY
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.mgmt.call import Call
from parleymq.swiftlets.mgmt.model import (
    Check,
    Collection,
    Command,
    Diagnosis,
    Problem,
    Property,
    StackUsers,
    Use,
    fixed,
    metric,
)
from parleymq.swiftlets.net.connection import Connection
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.routing.status import BacklogStatus, LinkStatus, RouterStatus, RouteStatus
from parleymq.swiftlets.routing.swiftlet import RoutingSwiftlet

from .net import cut_off
from .queues.queues import DEPTH, QUEUE_COMMANDS


def _routing(call: Call) -> RoutingSwiftlet:
    return call.kernel.get(RoutingSwiftlet)


ROUTERS = Collection[RouterStatus](
    name="routers",
    summary="The other routers that this one knows.",
    items=lambda call: {router.name: router for router in _routing(call).routers()},
    properties=(
        Property("reachable", bool, "There is a route to it now."),
        Property("release", int, "Empty where an old link hides it.", lambda r: r.release or None),
        Property("via", str, "The neighbour through which it is reached."),
        Property("notice_stack", str, "In which it tells of its subscriptions."),
        metric("subscriptions", "Those that it has told of."),
        Property("labels", dict, "From its configuration.", lambda router: dict(router.labels)),
    ),
    commands=(
        Command(
            "forget",
            "Make a router that is gone for good unknown.",
            lambda call, router, **values: _routing(call).forget(router.name, **values),
            (fixed("discard", bool, "Also if messages wait for it, which are then lost."),),
        ),
    ),
)


def _links(call: Call) -> dict[str, LinkStatus]:
    found: dict[str, LinkStatus] = {}
    for link in _routing(call).links():
        found[f"{link.name} ({link.source})" if link.name in found else link.name] = link
    return found


def _remove_link(call: Call, link: LinkStatus) -> None:
    if link.source == "accepted":
        raise PreconditionFailed(f"router {link.router} dials this link; delete it there")
    _routing(call).remove_link(link.name)


LINKS = Collection[LinkStatus](
    name="links",
    summary="Links to neighbouring routers, dialled from here or accepted.",
    items=_links,
    properties=(
        Property("neighbour", str, "The router at its other end.", lambda link: link.router),
        Property("state", str, "up, down, or standby while another link serves."),
        Property("stack", str, "As negotiated."),
        Property("route_stack", str, "In which routes are exchanged."),
        fixed("cost", int, "Routes of lower cost are preferred. 1 by default."),
        fixed("url", str, "What is dialled. It is shown without its password.", required=True),
        Property("source", str, "file, added or accepted.", listed=False),
        Property("peer", str, "The name of its connection.", listed=False),
        Property("problem", str, "Why it is down, or could not come up again."),
        metric("sent_bytes", "Since it came up.", listed=False),
        metric("received_bytes", "Since it came up.", listed=False),
    ),
    create=lambda call, name, **values: _routing(call).add_link(name, **values),
    delete=_remove_link,
)


def _routes(call: Call) -> dict[str, RouteStatus]:
    routes = _routing(call).routes()
    return {r.router if r.static else f"{r.router}/{r.via}": r for r in routes}


def _remove_route(call: Call, route: RouteStatus) -> None:
    if not route.static:
        raise PreconditionFailed("this route was learnt from a neighbour, and ends with its link")
    _routing(call).remove_static_route(route.router)


ROUTES = Collection[RouteStatus](
    name="routes",
    summary="Learnt routes as ROUTER/NEIGHBOUR, and static ones as ROUTER.",
    items=_routes,
    properties=(
        fixed("via", str, "The neighbour through which it leads."),
        Property("path", list, "The routers on its way.", lambda route: list(route.path)),
        Property("cost", int, "The sum of its links' costs."),
        Property("active", bool, "Messages take it."),
        Property("static", bool, "It was configured or added."),
    ),
    create=lambda call, name, **values: _routing(call).add_static_route(name, **values),
    delete=_remove_route,
)


def _backlogs(call: Call) -> list[BacklogStatus]:
    return [backlog for backlog in _routing(call).backlogs() if backlog.vhost == call.host.name]


BACKLOGS = Collection[Queue](
    name="backlogs",
    summary="What waits in this vhost for other routers, as ROUTER and ROUTER/topics.",
    scoped=True,
    items=lambda call: {
        f"{each.router}/topics" if each.topics else each.router: call.host.queue(each.queue)
        for each in _backlogs(call)
    },
    properties=(
        *(each for each in DEPTH if each.name != "consumers"),
        Property("queue", str, "The queue behind it.", lambda queue: queue.name),
    ),
    commands=QUEUE_COMMANDS,
)


def _causes(call: Call, queue: Queue) -> Iterator[tuple[str, ...]]:
    if queue.metadata.backlog is None or not (queue.ready or queue.unsettled):
        return
    for backlog in _backlogs(call):
        if backlog.queue == queue.name and backlog.problem:
            if backlog.via and backlog.problem.startswith("held"):
                yield "held by the next router", backlog.problem
            else:
                down = [link for link in _routing(call).links() if link.state == "down"]
                reasons = [f"link {link.name!r}: {link.problem}" for link in down]
                yield "link down", "; ".join([backlog.problem, *reasons]), "/links"


def _uses(kernel: Kernel) -> Iterator[Use]:
    """Yield the uses of route and notice stacks. A link's own is counted with its connection."""
    routing = kernel.get(RoutingSwiftlet)
    for name, neighbour in routing.node.neighbours.items():
        if isinstance(wire := neighbour.link.wire, Connection):
            end = functools.partial(cut_off, wire)
            yield Use(stack=neighbour.route_stack.name, who=f"router {name}", end=end)
    for router in routing.routers():
        if router.reachable and router.notice_stack:
            yield Use(stack=router.notice_stack, who=f"router {router.name}")
        elif not router.reachable:
            for stack in routing.network.last_stacks(router.name):
                yield Use(stack=stack, who=f"router {router.name} (away)", is_away=True)


def _problems(call: Call) -> Iterator[Problem]:
    for name, link in _links(call).items():
        if link.state == "down":
            yield Problem(
                "link down", link.problem or "it is being dialled", f"/links/{name}", is_urgent=True
            )
        elif link.problem:
            yield Problem("link locked out", link.problem, f"/links/{name}")
    for router in _routing(call).routers():
        if not router.reachable:
            detail = "there is no route to it; forget it if it is gone for good"
            yield Problem("router away", detail, f"/routers/{router.name}", is_urgent=True)


@hookimpl
def parleymq_entities() -> list[object]:
    users = StackUsers(_uses, lifelines=(FAMILY, ROUTE_FAMILY))
    return [ROUTERS, LINKS, ROUTES, BACKLOGS, Diagnosis(_causes), Check(_problems), users]
