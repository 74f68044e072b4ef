"""The hooks of a router. Built-in Swiftlets and entities register through them too."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from parleymq.negotiation import hookspec

if TYPE_CHECKING:
    from .auth.directory import Directory
    from .kernel.kernel import Swiftlet
    from .queues.exchanges.plugin_types import ExchangeType


@hookspec
def parleymq_swiftlets() -> "Iterable[type[Swiftlet[Any]]]":
    """Return the plugin's Swiftlet classes. The kernel makes one of each for every router."""
    raise NotImplementedError


@hookspec
def parleymq_entities() -> Iterable[object]:
    """Return the plugin's part of the management tree, which `swiftlets.mgmt.model` describes."""
    raise NotImplementedError


@hookspec
def parleymq_directories() -> "Iterable[type[Directory]]":
    """Return the plugin's Directory classes, which know users that the router does not."""
    raise NotImplementedError


@hookspec
def parleymq_exchange_types() -> "Iterable[ExchangeType]":
    """Return the plugin's exchange types."""
    raise NotImplementedError
