"""SMQPHA 750: positional arrays. One frame carries what all tunnels wrote in a turn."""

from parleymq.negotiation import hookimpl
from parleymq.stacks.kit.table import BYTES, LIST, TEXT, UINT, Layout, Table, both, down, up
from parleymq.stacks.smqpha.engine import features

TABLE = Table(
    layout=Layout.POSITIONAL,
    frames=(
        up(1, "login", instance=TEXT, epoch=UINT, response=BYTES),
        down(2, "challenge", data=BYTES),
        up(3, "response", data=BYTES),
        down(4, "welcome", proof=BYTES),
        both(5, "closed", code=TEXT, reason=TEXT),
        both(6, "heartbeat"),
        up(10, "open_tunnel", tunnel=UINT, hello=BYTES),
        down(11, "tunnel_answer", tunnel=UINT, answer=BYTES),
        both(12, "data", tunnel=UINT, data=BYTES),
        both(13, "batch", parts=LIST),
    ),
)


@hookimpl
def parleymq_stacks() -> list[features.HaStack]:
    return [
        features.HaStack(version=750, table=TABLE, features=frozenset({features.TUNNEL_BATCHES}))
    ]
