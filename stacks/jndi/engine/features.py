"""What a naming stack can declare, and the frames and fields that each feature needs."""

from typing import Final

import attrs

from parleymq.stacks.kit.table import Feature, TableStack

FAMILY: Final = "jndi"

LOOKUP = Feature(
    "lookup",
    "a name gives a destination, or a container with a factory for each version",
    (
        "lookup.name",
        "destination.address",
        "container.family",
        "container.entries",
        "container.options",
        "error.code",
        "error.reason",
    ),
)
LIST = Feature(
    "list",
    "the names that a user may look up, a page at a time",
    ("list.prefix", "list.after", "listed.bindings", "listed.more"),
)
BIND = Feature(
    "bind",
    "a lasting name for a destination, a factory or another name",
    ("bind.name", "bind.kind", "bind.target", "bind.options", "bind.replace", "ok"),
)
UNBIND = Feature("unbind", "removing such a name", ("unbind.name", "ok"))


@attrs.frozen(kw_only=True, eq=False)
class NamingStack(TableStack):
    family: str = FAMILY

    def required(self) -> frozenset[Feature]:
        return frozenset({LOOKUP})
