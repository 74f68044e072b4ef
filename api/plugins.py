"""Which plugins this installation has: the built-in ones, entry points, and named modules."""

import functools
from collections.abc import Iterable

from parleymq.negotiation import Registry

STACKS = "parleymq.stacks"


def discover(modules: Iterable[str] = (), package: str = STACKS) -> Registry:
    registry = Registry()
    registry.scan(package)
    registry.load_entry_points()
    for module in modules:
        registry.load(module)
    return registry


@functools.cache
def family_registry(family: str) -> Registry:
    """Enough for a client of one family, which need not pay to import the others."""
    return discover(package=f"{STACKS}.{family}")
