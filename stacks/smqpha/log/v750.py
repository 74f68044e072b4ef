"""Log tunnel 750: positional arrays, and many commits in one frame."""

from parleymq.negotiation import hookimpl
from parleymq.stacks.kit.table import BYTES, LIST, UINT, Layout, Table, down, up
from parleymq.stacks.smqpha.engine import features

TABLE = Table(
    layout=Layout.POSITIONAL,
    frames=(
        up(1, "have", segments=LIST),
        down(2, "keep", position=UINT, epoch_began=UINT),
        down(3, "segment", number=UINT, header=BYTES),
        down(4, "commit", data=BYTES, oldest=UINT),
        up(5, "synced", position=UINT),
        down(6, "commits", data=BYTES, oldest=UINT),
    ),
)


@hookimpl
def parleymq_stacks() -> list[features.LogStack]:
    return [
        features.LogStack(version=750, table=TABLE, features=frozenset({features.COMMIT_BATCHES}))
    ]
