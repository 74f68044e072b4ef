"""SMQPHA 600: named-key maps. Each frame of data carries the bytes of one tunnel."""

from parleymq.negotiation import hookimpl
from parleymq.stacks.kit.table import BYTES, TEXT, UINT, Layout, Table, both, down, up
from parleymq.stacks.smqpha.engine import features

TABLE = Table(
    layout=Layout.NAMED,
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
    ),
)


@hookimpl
def parleymq_stacks() -> list[features.HaStack]:
    return [features.HaStack(version=600, table=TABLE)]
