"""What a stack between routers can declare, and the frames and fields that each feature needs."""

from typing import Final

import attrs

from parleymq.stacks.kit.table import Feature, TableStack

FAMILY: Final = "smqpr"
ROUTE_FAMILY: Final = "route"
NOTICE_FAMILY: Final = "notice"

_NEEDS: Final = """
    connect.mechanism connect.response connect.router connect.identity connect.boot
    connect.release connect.serial connect.cost connect.heartbeat_ms connect.route_hello
    challenge.data response.data connected.proof connected.router connected.identity
    connected.boot connected.release connected.heartbeat_ms connected.route_answer
    heartbeat closed.code closed.reason routes.announced routes.withdrawn
    datagram.origin datagram.router datagram.service datagram.ttl_ms datagram.hops
    datagram.loopback datagram.payload open.stream open.epoch open.vhost open.router open.topics
    transfer.stream confirm.stream confirm.id hold.stream hold.id hold.reason resume.stream
    end.stream message.durable message.priority message.exchange message.routing_key
    message.format message.extra"""

LINKING = Feature(
    "linking", "login, routes, datagrams, and streams of confirmed messages", tuple(_NEEDS.split())
)
ABSOLUTE_EXPIRY = Feature(
    "absolute expiry", "a message ends at a time on the sender's clock", ("message.expires_at_ms",)
)
RELATIVE_EXPIRY = Feature(
    "relative time to live", "expiry that is safe when clocks differ", ("message.ttl_ms",)
)
WINDOWS = Feature("windows", "many messages of a stream are unconfirmed at once")
BATCHES = Feature("batches", "many messages in one frame", ("transfer.ids", "transfer.messages"))
_SINGLES = Feature("transfers", "one message in a frame", ("transfer.id", "transfer.message"))


@attrs.frozen(kw_only=True, eq=False)
class LinkStack(TableStack):
    family: str = FAMILY

    def required(self) -> frozenset[Feature]:
        return frozenset({LINKING, BATCHES if BATCHES in self.features else _SINGLES})
