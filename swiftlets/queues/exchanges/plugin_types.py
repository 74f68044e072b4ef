"""Exchange types that plugins add to the built-in ones."""

from collections.abc import Callable

import attrs

from parleymq.negotiation import PluginError, Registry
from parleymq.stacks.model.ports.commands import DeclareExchange

from .exchange import Exchange
from .factory import EXCHANGE_TYPES


@attrs.frozen
class ExchangeType:
    """A type of exchange that a plugin adds."""

    name: str
    """Clients declare the type by this name, which begins with `x-`."""
    make: Callable[[DeclareExchange], Exchange]
    """This is usually a subclass of `Exchange`."""


def exchange_types(registry: Registry) -> dict[str, Callable[[DeclareExchange], Exchange]]:
    found = dict(EXCHANGE_TYPES)
    for plugin, added in registry.collect("parleymq_exchange_types", ExchangeType):
        if added.name in found or not added.name.startswith("x-"):
            problem = f"give its exchange type {added.name!r} an unused name that begins with x-"
            raise PluginError(f"plugin {plugin!r} is refused: {problem}")
        found[added.name] = added.make
    return found
