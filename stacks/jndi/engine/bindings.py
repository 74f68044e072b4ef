"""What a name can stand for, in no version's words."""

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
    """A factory's."""


@attrs.frozen
class Factories:
    """What looking up a connection factory finds."""

    container: Container[str]
    options: Mapping[str, Any]


def factory_name(stack: Stack) -> str:
    """What a stack's connection factory is registered as, at both ends."""
    return f"{stack.family}/{stack.version}/{stack.mark}"
