"""What one neighbour has been told of this router's routes, and what it is still to be told.

When a router dies, path-vector routing tries every stale path to it in turn, and a mesh has very
many. So bad news goes at once, as a withdrawal, and the worse route that replaces it waits one
pace. By then the withdrawals have cleared the stale paths everywhere (ghost flushing).
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final

from parleymq.negotiation import Converter
from parleymq.stacks.kit.framed import FramedEndpoint
from parleymq.stacks.model.route import Route

from .table import Filter, passes, rank

PACE_MS: Final = 100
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
        self._told: dict[str, Route] = {}
        self._changed = dict.fromkeys(best)
        self._resting: set[str] = set()
        """Routers of which there was news within the last pace."""

    def changed(self, router: str) -> None:
        self._changed[router] = None
        self._link.wire.wrote()

    def flush(self) -> None:
        while self._changed and not self._link.wire.congested:
            announced: list[Any] = []
            withdrawn: list[str] = []
            spoken: list[str] = []
            for router in list(itertools.islice(self._changed, _FRAME_ROUTES)):
                del self._changed[router]
                route, told = self._offer(router), self._told.get(router)
                if route == told:
                    continue
                if told is not None and (route is None or rank(route)[:2] > rank(told)[:2]):
                    withdrawn.append(self._told.pop(router).router)
                elif route is not None and router not in self._resting:
                    self._told[router] = route
                    announced.append(self._converter.encode(route))
                if router not in self._resting:
                    spoken.append(router)
            if announced or withdrawn:
                self._link.send("routes", {"announced": announced, "withdrawn": withdrawn})
            if spoken:
                self._rest(spoken)

    def _offer(self, router: str) -> Route | None:
        route = self._best.get(router)
        if route is None or self._neighbour in route.path:
            return None
        return route if all(passes(each.announce, router) for each in self._filters) else None

    def _rest(self, routers: list[str]) -> None:
        def rested() -> None:
            self._resting.difference_update(routers)
            for router in routers:
                if self._offer(router) != self._told.get(router):
                    self.changed(router)

        self._resting.update(routers)
        self._later(PACE_MS, rested)
