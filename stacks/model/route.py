"""A route is the path to another router. This is its neutral model."""

import re
from collections.abc import Mapping
from typing import Any, Final

import attrs

ROUTER_NAME: Final = re.compile(r"[\w.-]{1,64}")
MAX_HOPS: Final = 255
MAX_COST: Final = 2**32
MAX_LABELS: Final = 32
MAX_LABEL_CHARACTERS: Final = 255


@attrs.frozen
class Route:
    """A way to another router."""

    path: tuple[str, ...]
    """The routers' names, from the one that announces the route to its destination."""
    identity: int
    """A random number kept in the destination's data. It tells apart two routers of one name."""
    cost: int | None = None
    """The total cost of the links along the path, or None if it is unknown."""
    release: int = 0
    """The destination's release, or 0 if it is unknown."""
    labels: tuple[tuple[str, str], ...] = ()
    """The destination's labels, sorted by name."""
    estimated: bool = False
    """Whether part of the cost is a hop count, because an older link on the way dropped it."""

    @property
    def router(self) -> str:
        """The name of the router that it leads to."""
        return self.path[-1]

    @property
    def weight(self) -> int:
        """The cost or, where that is missing, the hop count."""
        return len(self.path) - 1 if self.cost is None else self.cost


def checked_route(
    path: Any,
    identity: Any,
    cost: Any = None,
    estimated: Any = False,
    release: Any = 0,
    labels: Any = None,
) -> Route:
    """Build a route from a peer's values. Raise ValueError or TypeError for wrong ones."""
    if type(path) is not list or not 0 < len(path) == len(set(path)) <= MAX_HOPS:
        raise ValueError(f"a path is 1 to {MAX_HOPS} different names")
    if not all(map(ROUTER_NAME.fullmatch, path)):
        raise ValueError("a path holds something that is not a router's name")
    if type(identity) is not int or type(release) is not int:
        raise TypeError("identity and release must be integers")
    if cost is not None and not (type(cost) is int and 0 <= cost <= MAX_COST):
        raise ValueError(f"a cost is from 0 to {MAX_COST}")
    labels = checked_labels(labels) if labels else ()
    return Route(tuple(path), identity, cost, release, labels, bool(estimated))


def checked_labels(labels: Any) -> tuple[tuple[str, str], ...]:
    if not isinstance(labels, Mapping) or len(labels) > MAX_LABELS:
        raise ValueError(f"labels are a map of at most {MAX_LABELS}")
    for text in (*labels, *labels.values()):
        if type(text) is not str or len(text) > MAX_LABEL_CHARACTERS:
            raise ValueError(f"a label is text of at most {MAX_LABEL_CHARACTERS} characters")
    return tuple(sorted(labels.items()))
