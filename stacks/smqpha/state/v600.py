"""State tunnel 600: each named value is sent in a frame of its own."""

from parleymq.negotiation import hookimpl
from parleymq.stacks.kit.table import ANY, TEXT, Layout, Table, both
from parleymq.stacks.smqpha.engine import features

TABLE = Table(
    layout=Layout.NAMED,
    frames=(both(1, "put", name=TEXT, value=ANY),),
)


@hookimpl
def parleymq_stacks() -> list[features.StateStack]:
    return [features.StateStack(version=600, table=TABLE)]
