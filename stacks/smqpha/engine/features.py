"""What the HA link and its built-in tunnels can declare."""

from typing import Final

import attrs

from parleymq.stacks.kit.table import Feature, TableStack, feature

FAMILY: Final = "smqpha"
LOG_FAMILY: Final = "smqpha.log"
STATE_FAMILY: Final = "smqpha.state"

TUNNELS = feature(
    "tunnels",
    "a login in both directions, then named tunnels that each negotiate a version",
    """login.instance login.epoch login.response challenge.data response.data welcome.proof
    closed.code closed.reason heartbeat open_tunnel.tunnel open_tunnel.hello
    tunnel_answer.tunnel tunnel_answer.answer data.tunnel data.data""",
)
TUNNEL_BATCHES = feature("batches", "one frame for what all tunnels wrote in a turn", "batch.parts")
COPYING = feature(
    "copying",
    "the standby says what it has, and is sent the rest commit by commit",
    """have.segments keep.position keep.epoch_began segment.number segment.header
    commit.data commit.oldest synced.position""",
)
COMMIT_BATCHES = feature("batches", "many commits in one frame", "commits.data commits.oldest")
VALUES = feature("values", "each side sets named values at the other", "put.name put.value")
VALUE_BATCHES = feature("batches", "many values in one frame", "put_all.values")


@attrs.frozen(kw_only=True, eq=False)
class HaStack(TableStack):
    family: str = FAMILY

    def required(self) -> frozenset[Feature]:
        return frozenset({TUNNELS})


@attrs.frozen(kw_only=True, eq=False)
class LogStack(TableStack):
    family: str = LOG_FAMILY

    def required(self) -> frozenset[Feature]:
        return frozenset({COPYING})


@attrs.frozen(kw_only=True, eq=False)
class StateStack(TableStack):
    family: str = STATE_FAMILY

    def required(self) -> frozenset[Feature]:
        return frozenset({VALUES})
