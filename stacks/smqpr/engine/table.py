"""The routes that neighbours have announced, and the best one to each router.

A link whose version cannot carry costs makes an expensive route look cheap, and routers can then
prefer each other's routes in a circle for ever. So when the choice for a destination keeps
flapping over an estimated cost, it is damped: its routes are then ranked in an order in which
adding a hop never improves a route.
"""

import collections
import fnmatch
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Final

import attrs

from parleymq.stacks.model.route import MAX_COST, Route

_FLAPS_UNTIL_DAMPED: Final = 8


@attrs.frozen(kw_only=True)
class Filter:
    """Which routes pass to and from some neighbours. `*` is a wildcard, and `!` excludes."""

    neighbour: str = "*"
    accept: tuple[str, ...] = ("*",)
    announce: tuple[str, ...] = ("*",)


def passes(patterns: Sequence[str], router: str) -> bool:
    allowing = [pattern for pattern in patterns if not pattern.startswith("!")]
    excluding = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
    if any(fnmatch.fnmatchcase(router, pattern) for pattern in excluding):
        return False
    only_excludes = bool(excluding) and not allowing
    return only_excludes or any(fnmatch.fnmatchcase(router, pattern) for pattern in allowing)


def filters_for(filters: Iterable[Filter], neighbour: str) -> list[Filter]:
    return [each for each in filters if fnmatch.fnmatchcase(neighbour, each.neighbour)]


def rank(route: Route) -> tuple[int, int, tuple[str, ...]]:
    """Return a sort key by which the best route comes first."""
    return route.weight, len(route.path), route.path


def _damped_rank(route: Route) -> tuple[bool, int, int, tuple[str, ...]]:
    return route.estimated, 0 if route.estimated else route.weight, len(route.path), route.path


class RoutingTable:
    """Every route in the table starts at this router, so it is ready to be announced."""

    def __init__(self, own: Route, hop_limit: int, changed: Callable[[str], None]) -> None:
        self.best: dict[str, Route] = {own.router: own}
        self._name = own.router
        self._hop_limit = hop_limit
        self._changed = changed
        self._offers: dict[str, dict[str, Route]] = {}
        self._flaps: collections.Counter[str] = collections.Counter()

    def offers(self) -> Iterator[Route]:
        for by_neighbour in self._offers.values():
            yield from by_neighbour.values()

    def clashes(self, router: str, identity: int) -> bool:
        """Return whether a different router of that name can be reached."""
        return router in self.best and self.best[router].identity != identity

    def learn(self, route: Route, link_cost: int) -> None:
        neighbour, router = route.path[0], route.router
        if self._name in route.path or len(route.path) > self._hop_limit:
            self.withdraw(neighbour, router)
            return
        cost = min(route.weight + link_cost, MAX_COST)
        path, estimated = (self._name, *route.path), route.estimated or route.cost is None
        mine = Route(path, route.identity, cost, route.release, route.labels, estimated)
        self._offers.setdefault(router, {})[neighbour] = mine
        self._choose(router)

    def withdraw(self, neighbour: str, router: str) -> None:
        if self._offers.get(router, {}).pop(neighbour, None) is not None:
            self._choose(router)

    def withdraw_all(self, neighbour: str) -> None:
        self._flaps.clear()
        for router in list(self._offers):
            self.withdraw(neighbour, router)

    def _choose(self, router: str) -> None:
        current, offers = self.best.get(router), self._offers[router].values()
        # Of two routers with one name, the first keeps it for as long as it can be reached.
        same = [route for route in offers if current and route.identity == current.identity]
        chosen = min(same or offers, key=rank, default=None)
        if len(offers) > 1 and (safe := min(same or offers, key=_damped_rank)) is not chosen:
            if self._flaps[router] >= _FLAPS_UNTIL_DAMPED:
                chosen = safe
            elif chosen != current:
                self._flaps[router] += 1
        if chosen is None:
            del self._offers[router], self.best[router]
        else:
            self.best[router] = chosen
        if chosen != current:
            self._changed(router)
