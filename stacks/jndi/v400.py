"""JNDI 400: lookup, in named-key maps."""

from parleymq.negotiation import hookimpl
from parleymq.stacks.jndi.engine import features
from parleymq.stacks.kit.table import LIST, MAP, TEXT, Layout, Table, down, up

TABLE = Table(
    layout=Layout.NAMED,
    frames=(
        up(1, "lookup", name=TEXT),
        down(2, "destination", address=TEXT),
        down(3, "container", family=TEXT, entries=LIST, options=MAP),
        down(4, "error", code=TEXT, reason=TEXT),
    ),
)
FEATURES = frozenset({features.LOOKUP})


@hookimpl
def parleymq_stacks() -> list[features.NamingStack]:
    return [features.NamingStack(version=400, table=TABLE, features=FEATURES)]
