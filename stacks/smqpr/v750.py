"""SMQPR 750: batches of opaque messages in one frame."""

from parleymq.negotiation import hookimpl
from parleymq.stacks.kit.table import (
    BOOL,
    BYTES,
    INT,
    LIST,
    MESSAGES,
    TEXT,
    UINT,
    Layout,
    PayloadEncoding,
    Table,
    both,
    down,
    up,
)
from parleymq.stacks.smqpr.engine import features

TABLE = Table(
    layout=Layout.POSITIONAL,
    payload_encoding=PayloadEncoding.OPAQUE,
    message={
        "durable": BOOL,
        "priority": INT,
        "ttl_ms": UINT,
        "exchange": TEXT,
        "routing_key": TEXT,
        "format": UINT,
        "extra": BYTES,
        "properties": BYTES,
        "body": BYTES,
    },
    frames=(
        up(
            1,
            "connect",
            mechanism=TEXT,
            response=BYTES,
            router=TEXT,
            identity=UINT,
            boot=UINT,
            release=UINT,
            serial=UINT,
            cost=UINT,
            heartbeat_ms=UINT,
            route_hello=BYTES,
        ),
        down(2, "challenge", data=BYTES),
        up(3, "response", data=BYTES),
        down(
            4,
            "connected",
            proof=BYTES,
            router=TEXT,
            identity=UINT,
            boot=UINT,
            release=UINT,
            heartbeat_ms=UINT,
            route_answer=BYTES,
        ),
        both(5, "heartbeat"),
        both(6, "closed", code=TEXT, reason=TEXT),
        both(10, "routes", announced=LIST, withdrawn=LIST),
        both(
            11,
            "datagram",
            origin=TEXT,
            router=TEXT,
            service=TEXT,
            ttl_ms=UINT,
            hops=UINT,
            loopback=BOOL,
            payload=BYTES,
        ),
        both(20, "open", stream=UINT, epoch=UINT, vhost=TEXT, router=TEXT, topics=BOOL),
        both(21, "transfer", stream=UINT, ids=LIST, messages=MESSAGES),
        both(22, "confirm", stream=UINT, id=UINT),
        both(23, "hold", stream=UINT, id=UINT, reason=TEXT),
        both(24, "resume", stream=UINT),
        both(25, "end", stream=UINT),
    ),
)
FEATURES = frozenset({features.RELATIVE_EXPIRY, features.WINDOWS, features.BATCHES})


@hookimpl
def parleymq_stacks() -> list[features.LinkStack]:
    return [features.LinkStack(version=750, table=TABLE, features=FEATURES)]
