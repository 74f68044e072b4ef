"""State tunnel 750: positional arrays, and many values in one frame."""

from parleymq.negotiation import hookimpl
from parleymq.stacks.kit.table import ANY, MAP, TEXT, Layout, Table, both
from parleymq.stacks.smqpha.engine import features

TABLE = Table(
    layout=Layout.POSITIONAL,
    frames=(
        both(1, "put", name=TEXT, value=ANY),
        both(2, "put_all", values=MAP),
    ),
)


@hookimpl
def parleymq_stacks() -> list[features.StateStack]:
    return [
        features.StateStack(version=750, table=TABLE, features=frozenset({features.VALUE_BATCHES}))
    ]
