"""Management 750: positional arrays, and the router pushes filtered updates."""

from parleymq.negotiation import hookimpl
from parleymq.stacks.kit.table import BOOL, BYTES, TEXT, UINT, Layout, Table, both, down, up
from parleymq.stacks.mgmt.engine import features

TABLE = Table(
    layout=Layout.POSITIONAL,
    frames=(
        up(1, "login", data=BYTES),
        down(2, "challenge", data=BYTES),
        down(3, "accepted", proof=BYTES),
        down(4, "closed", code=TEXT, reason=TEXT),
        both(5, "sealed", data=BYTES),
        down(10, "welcome", router=TEXT, release=UINT),
        both(11, "heartbeat"),
        up(
            12,
            "request",
            id=UINT,
            deadline_ms=UINT,
            operation=TEXT,
            vhost=TEXT,
            path=TEXT,
            arguments=BYTES,
        ),
        down(13, "part", id=UINT, value=BYTES),
        down(14, "reply", id=UINT, value=BYTES, unsaved=BOOL),
        down(15, "error", id=UINT, code=TEXT, reason=TEXT),
        up(16, "close"),
        up(20, "call", line=UINT, router=TEXT),
        both(21, "relay", line=UINT, ttl_ms=UINT, data=BYTES),
        both(22, "hang_up", line=UINT, code=TEXT, reason=TEXT),
        up(30, "watch", id=UINT, interval_ms=UINT, vhost=TEXT, path=TEXT, arguments=BYTES),
        down(31, "update", id=UINT, value=BYTES),
        up(32, "unwatch", id=UINT),
    ),
)
FEATURES = frozenset({features.RELAY, features.PUSHED_UPDATES})


@hookimpl
def parleymq_stacks() -> list[features.ManagementStack]:
    return [features.ManagementStack(version=750, table=TABLE, features=FEATURES)]
