"""Log tunnel 600: the active sends the store's log one commit to a frame."""

from parleymq.negotiation import hookimpl
from parleymq.stacks.kit.table import BYTES, LIST, UINT, Layout, Table, down, up
from parleymq.stacks.smqpha.engine import features

TABLE = Table(
    layout=Layout.NAMED,
    frames=(
        up(1, "have", segments=LIST),
        down(2, "keep", position=UINT, epoch_began=UINT),
        down(3, "segment", number=UINT, header=BYTES),
        down(4, "commit", data=BYTES, oldest=UINT),
        up(5, "synced", position=UINT),
    ),
)


@hookimpl
def parleymq_stacks() -> list[features.LogStack]:
    return [features.LogStack(version=600, table=TABLE)]
