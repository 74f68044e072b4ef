"""What operators are shown of the network."""

from collections.abc import Mapping
from typing import Any

import attrs

from parleymq.stacks.smqpr.engine.neighbour import Neighbour
from parleymq.stacks.smqpr.engine.node import Node
from parleymq.swiftlets.auth.users import Users

from .authenticator import LOCKED_OUT, is_locked_out
from .dialler import Dialler
from .forwarder import Forwarder


@attrs.frozen(kw_only=True)
class LinkStatus:
    name: str
    source: str
    """This is "file", "added", or "accepted" where the other side dialled."""
    url: str = ""
    router: str = ""
    state: str = "down"
    """This is "up", "down", or "standby" while another link to the same router is up."""
    problem: str = ""
    peer: str = ""
    stack: str = ""
    route_stack: str = ""
    cost: int = 1
    sent_bytes: int = 0
    received_bytes: int = 0


@attrs.frozen(kw_only=True)
class RouteStatus:
    router: str
    via: str
    path: tuple[str, ...]
    cost: int
    active: bool
    static: bool


@attrs.frozen(kw_only=True)
class RouterStatus:
    name: str
    reachable: bool
    release: int
    """This is 0 where a link of an old version on the way hides it."""
    labels: Mapping[str, str]
    via: str
    notice_stack: str
    subscriptions: int


@attrs.frozen(kw_only=True)
class BacklogStatus:
    router: str
    vhost: str
    queue: str
    topics: bool
    waiting: int
    unconfirmed: int
    via: str
    problem: str


def via(node: Node, router: str) -> str:
    neighbour = node.towards(router)
    return "" if neighbour is None else neighbour.peer.name


def links(
    node: Node, diallers: Mapping[str, Dialler], added: Mapping[str, Any], users: Users
) -> list[LinkStatus]:
    undialled = {neighbour.link: neighbour for neighbour in node.neighbours.values()}
    found = []
    for name, dialler in diallers.items():
        standing_by = dialler.router in node.neighbours
        status = LinkStatus(
            name=name,
            source="added" if name in added else "file",
            url=dialler.shown_url,
            router=dialler.router,
            state="standby" if standing_by else "down",
            problem="" if standing_by else dialler.problem,
            cost=dialler.cost,
        )
        neighbour = undialled.pop(dialler.end, None) if dialler.end else None
        found.append(_up(status, neighbour) if neighbour else status)
    for link, neighbour in undialled.items():
        status = _up(LinkStatus(name=neighbour.peer.name, source="accepted"), neighbour)
        found.append(
            attrs.evolve(status, problem=LOCKED_OUT) if is_locked_out(link, users) else status
        )
    return found


def _up(status: LinkStatus, neighbour: Neighbour) -> LinkStatus:
    return attrs.evolve(
        status,
        router=neighbour.peer.name,
        state="up",
        problem="",
        peer=neighbour.link.wire.peer,
        stack=neighbour.link.stack.name,
        route_stack=neighbour.route_stack.name,
        cost=neighbour.peer.cost,
        sent_bytes=getattr(neighbour.link.wire, "sent_bytes", 0),
        received_bytes=getattr(neighbour.link.wire, "received_bytes", 0),
    )


def routes(node: Node) -> list[RouteStatus]:
    best = node.table.best
    found = [
        RouteStatus(
            router=route.router,
            via=route.path[1],
            path=route.path,
            cost=route.weight,
            active=best[route.router] == route,
            static=False,
        )
        for route in node.table.offers()
    ]
    for router, name in node.static.items():
        active = router not in best and name in node.neighbours
        found.append(
            RouteStatus(router=router, via=name, path=(), cost=0, active=active, static=True)
        )
    return sorted(found, key=lambda route: (route.router, not route.active, route.cost))


def backlog(node: Node, forwarder: Forwarder) -> BacklogStatus:
    next_router = via(node, forwarder.router)
    problems = [] if next_router else [f"no route to {forwarder.router!r}"]
    for name, hop in forwarder.next_hops.items():
        if hop.outgoing.held:
            problems.append(f"held by {name!r}: {hop.outgoing.held}")
        elif hop.outgoing.link is None and hop.outgoing.count():
            problems.append(f"{hop.outgoing.count()} wait for the link to {name!r}")
    return BacklogStatus(
        router=forwarder.router,
        vhost=forwarder.host.name,
        queue=forwarder.queue.name,
        topics=forwarder.topics,
        waiting=forwarder.queue.ready,
        unconfirmed=forwarder.queue.unsettled,
        via=next_router,
        problem="; ".join(problems),
    )
