"""What a management stack can declare, and the frames and fields that each feature needs."""

from typing import Final

import attrs

from parleymq.stacks.kit.table import Feature, TableStack

FAMILY: Final = "mgmt"
NOT_RELAYED: Final = "a token or a plain password is never sent through other routers"

REQUESTS = Feature(
    "requests",
    "a login, and after it sealed requests that expire",
    tuple(
        """login.data challenge.data accepted.proof closed.code closed.reason sealed.data
        welcome.router welcome.release heartbeat request.id request.deadline_ms request.operation
        request.vhost request.path request.arguments part.id part.value reply.id reply.value
        reply.unsaved error.id error.code error.reason close""".split()  # noqa: SIM905
    ),
)
RELAY = Feature(
    "relay",
    "the router carries the tool's conversations with other routers, unread",
    tuple(
        """call.line call.router relay.line relay.ttl_ms relay.data
        hang_up.line hang_up.code hang_up.reason""".split()  # noqa: SIM905
    ),
)
PUSHED_UPDATES = Feature(
    "pushed updates",
    "the router sends what has changed among the entities that a tool watches",
    tuple(
        """watch.id watch.interval_ms watch.vhost watch.path watch.arguments
        update.id update.value unwatch.id""".split()  # noqa: SIM905
    ),
)


@attrs.frozen(kw_only=True, eq=False)
class ManagementStack(TableStack):
    family: str = FAMILY

    def required(self) -> frozenset[Feature]:
        return frozenset({REQUESTS, RELAY})
