"""The hook through which Swiftlets register, built-in ones included."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from parleymq.negotiation import hookspec

if TYPE_CHECKING:
    from .kernel import Swiftlet


@hookspec
def parleymq_swiftlets() -> "Iterable[type[Swiftlet[Any]]]":
    """Return the plugin's Swiftlet classes. The kernel makes one of each for every router."""
    raise NotImplementedError


@hookspec
def parleymq_entities() -> Iterable[object]:
    """Return the plugin's part of the management tree, which `swiftlets.mgmt.model` describes."""
    raise NotImplementedError
