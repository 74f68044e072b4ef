"""Announces this router's routes, and each change in them, to one neighbour.

When a router dies, path-vector routing tries every stale path to it in turn, and a mesh has very
many. So a withdrawal is sent at once, and the worse route that replaces it waits for one hold-down
time. By then the withdrawals have cleared the stale paths everywhere (ghost flushing).
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

from parleymq.negotiation import Converter
from parleymq.stacks.kit.framed import FramedEndpoint
from parleymq.stacks.model.route import Route

from .table import Filter, passes, rank

HOLD_DOWN_MS: Final = 100
_FRAME_ROUTES: Final = 256


class Announcer:
    def __init__(
        self,
        link: FramedEndpoint,
        neighbour: str,
        converter: Converter[Route],
        best: Mapping[str, Route],
        filters: Sequence[Filter],
        later: Callable[[int, Callable[[], None]], object],
    ) -> None:
        self._link = link
        self._neighbour = neighbour
        self._converter = converter
        self._best = best
        self._filters = filters
        self._later = later
        self._announced: dict[str, Route] = {}
        self._changed = dict.fromkeys(best)
        self._held_down: set[str] = set()
        """The routers whose route changed within the last hold-down time."""

    def changed(self, router: str) -> None:
        self._changed[router] = None
        self._link.wire.wrote()

    def flush(self) -> None:
        while self._changed and not self._link.wire.congested:
            announced: list[Any] = []
            withdrawn: list[str] = []
            to_hold_down: list[str] = []
            for router in list(itertools.islice(self._changed, _FRAME_ROUTES)):
                del self._changed[router]
                route, previous = self._offer(router), self._announced.get(router)
                if route == previous:
                    continue
                if previous is not None and (route is None or rank(route)[:2] > rank(previous)[:2]):
                    withdrawn.append(self._announced.pop(router).router)
                elif route is not None and router not in self._held_down:
                    self._announced[router] = route
                    announced.append(self._converter.encode(route))
                if router not in self._held_down:
                    to_hold_down.append(router)
            if announced or withdrawn:
                self._link.send("routes", {"announced": announced, "withdrawn": withdrawn})
            if to_hold_down:
                self._hold_down(to_hold_down)

    def _offer(self, router: str) -> Route | None:
        """Return the route that this neighbour may be offered, if there is one."""
        route = self._best.get(router)
        if route is None or self._neighbour in route.path:
            return None
        return route if all(passes(each.announce, router) for each in self._filters) else None

    def _hold_down(self, routers: list[str]) -> None:
        def release() -> None:
            self._held_down.difference_update(routers)
            for router in routers:
                if self._offer(router) != self._announced.get(router):
                    self.changed(router)

        self._held_down.update(routers)
        self._later(HOLD_DOWN_MS, release)
