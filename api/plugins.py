"""Which plugins this installation has: the built-in ones, entry points, and named modules."""

import functools
import logging
import os
from collections.abc import Iterable

from parleymq.negotiation import Pins, Registry

log = logging.getLogger("parleymq.plugins")

STACKS = "parleymq.stacks"
DISABLE_VARIABLE = "PARLEYMQ_DISABLE_PLUGIN"
STOMP_EXAMPLE = "parleymq_stomp"
"""The module of a plugin that came with earlier releases, and would clash with our own STOMP."""


def discover(
    modules: Iterable[str] = (), package: str = STACKS, disabled: Iterable[str] = ()
) -> Registry:
    """A plugin that is refused is left out, and listed in the registry's `refused`."""
    registry = Registry([*disabled, STOMP_EXAMPLE, *os.environ.get(DISABLE_VARIABLE, "").split()])
    registry.scan(package)
    registry.load_entry_points()
    for module in modules:
        with registry.sparing():
            registry.load(module)
    return registry


def warn_of_refusals(registry: Registry) -> Registry:
    for error in registry.refused:
        log.warning("%s", error)
    return registry


@functools.cache
def family_registry(family: str) -> Registry:
    """Enough for a client of one family, which need not pay to import the others."""
    return warn_of_refusals(discover(package=f"{STACKS}.{family}"))


def checked_pins(pins: Pins | None) -> Pins:
    """Return the given pins, or else the environment's, of which a misspelt one is refused."""
    if pins is None:
        pins = Pins()
        if pins.families():
            pins.check(_all_stacks())
    return pins


@functools.cache
def _all_stacks() -> Registry:
    return discover()
