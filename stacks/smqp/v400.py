"""SMQP 400: named-key maps, one message a frame, credit by count and absolute expiry."""

from parleymq.negotiation import hookimpl
from parleymq.stacks.kit.table import (
    BOOL,
    BYTES,
    INT,
    MESSAGE,
    TEXT,
    UINT,
    Layout,
    PayloadEncoding,
    Table,
    both,
    down,
    up,
)
from parleymq.stacks.smqp.engine import features

TABLE = Table(
    layout=Layout.NAMED,
    payload_encoding=PayloadEncoding.INLINE,
    message={
        "durable": BOOL,
        "priority": INT,
        "expires_at_ms": UINT,
        "redelivered": BOOL,
        "exchange": TEXT,
        "routing_key": TEXT,
        "properties": BYTES,
        "body": BYTES,
    },
    frames=(
        up(1, "connect", vhost=TEXT, mechanism=TEXT, response=BYTES, heartbeat_ms=UINT),
        down(2, "challenge", data=BYTES),
        up(3, "response", data=BYTES),
        down(4, "connected", proof=BYTES, heartbeat_ms=UINT, max_message_bytes=UINT),
        both(5, "heartbeat"),
        up(6, "close"),
        down(7, "closed", code=TEXT, reason=TEXT),
        down(8, "blocked", reason=TEXT),
        down(9, "ok", id=UINT, name=TEXT),
        down(10, "error", id=UINT, code=TEXT, reason=TEXT),
        up(20, "open_session", id=UINT, session=UINT, transacted=BOOL),
        up(21, "close_session", id=UINT, session=UINT),
        up(22, "commit", id=UINT, session=UINT),
        up(23, "rollback", id=UINT, session=UINT),
        up(30, "open_producer", id=UINT, session=UINT, producer=UINT, destination=TEXT),
        up(31, "close_producer", id=UINT, producer=UINT),
        up(32, "send", producer=UINT, sequence=UINT, message=MESSAGE),
        down(33, "confirm", sequence=UINT),
        down(34, "refuse", sequence=UINT, code=TEXT, reason=TEXT),
        up(
            40,
            "open_consumer",
            id=UINT,
            session=UINT,
            consumer=UINT,
            destination=TEXT,
            selector=TEXT,
            no_local=BOOL,
            durable=TEXT,
            browse=BOOL,
        ),
        up(41, "close_consumer", id=UINT, consumer=UINT, seen=UINT),
        down(42, "cancelled", consumer=UINT, code=TEXT, reason=TEXT),
        up(43, "credit", consumer=UINT, count=UINT),
        down(44, "deliver", consumer=UINT, tag=UINT, message=MESSAGE),
        down(45, "browsed", consumer=UINT),
        up(46, "ack", consumer=UINT, first=UINT, last=UINT),
        up(47, "release", consumer=UINT, first=UINT, last=UINT),
        up(49, "recover", id=UINT, consumer=UINT, seen=UINT),
        up(50, "create_temporary", id=UINT, topic=BOOL),
        up(51, "delete_temporary", id=UINT, name=TEXT),
        up(52, "unsubscribe", id=UINT, name=TEXT),
    ),
)
FEATURES = frozenset(
    {
        features.DURABLE_SUBSCRIPTIONS,
        features.SELECTORS,
        features.BROWSING,
        features.TEMPORARY_DESTINATIONS,
        features.TRANSACTIONS,
        features.ABSOLUTE_EXPIRY,
    }
)


@hookimpl
def parleymq_stacks() -> list[features.ClientStack]:
    return [features.ClientStack(version=400, table=TABLE, features=FEATURES)]
