"""JNDI 750: lookup, list, bind and unbind, in positional arrays."""

from parleymq.negotiation import hookimpl
from parleymq.stacks.jndi.engine import features
from parleymq.stacks.kit.table import BOOL, LIST, MAP, TEXT, Layout, Table, down, up

TABLE = Table(
    layout=Layout.POSITIONAL,
    frames=(
        up(1, "lookup", name=TEXT),
        down(2, "destination", address=TEXT),
        down(3, "container", family=TEXT, entries=LIST, options=MAP),
        down(4, "error", code=TEXT, reason=TEXT),
        up(10, "list", prefix=TEXT, after=TEXT),
        down(11, "listed", bindings=LIST, more=BOOL),
        up(20, "bind", name=TEXT, kind=TEXT, target=TEXT, options=MAP, replace=BOOL),
        up(21, "unbind", name=TEXT),
        down(22, "ok"),
    ),
)
FEATURES = frozenset({features.LOOKUP, features.LIST, features.BIND, features.UNBIND})


@hookimpl
def parleymq_stacks() -> list[features.NamingStack]:
    return [features.NamingStack(version=750, table=TABLE, features=FEATURES)]
