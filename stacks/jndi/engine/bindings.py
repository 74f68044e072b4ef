"""The things that a name can stand for, independent of any version."""

from collections.abc import Mapping
from typing import Any, Final

import attrs

from parleymq.negotiation import Container, Stack

DESTINATION: Final = "destination"
ALIAS: Final = "alias"
FACTORY: Final = "factory"
KINDS: Final = (DESTINATION, ALIAS, FACTORY)


@attrs.frozen
class Binding:
    name: str
    kind: str
    """One of `KINDS`."""
    target: str = ""
    """A destination's address, or the name that an alias leads to."""
    options: Mapping[str, Any] = attrs.field(factory=dict)
    """The options of a connection factory."""


@attrs.frozen
class Factories:
    """The result of looking up a connection factory: one factory for each version, and options."""

    container: Container[str]
    options: Mapping[str, Any]


def factory_name(stack: Stack) -> str:
    """Return the name under which both ends register a stack's connection factory."""
    return f"{stack.family}/{stack.version}/{stack.mark}"
