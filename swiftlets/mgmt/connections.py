"""The connections that tools count and list."""

from typing import Final

from parleymq.stacks.mgmt.engine import features as mgmt
from parleymq.stacks.smqpha.engine import features as smqpha
from parleymq.stacks.smqpr.engine import features as smqpr
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.net.connection import Connection
from parleymq.swiftlets.net.swiftlet import NetSwiftlet

CLIENT: Final = "client"

_KINDS: Final = {smqpr.FAMILY: "link", smqpha.FAMILY: "replication", mgmt.FAMILY: "tool"}


def open_connections(kernel: Kernel) -> list[Connection]:
    """A connection that this side has closed may wait a while for its peer, and is left out."""
    return [each for each in kernel.get(NetSwiftlet).connections if not each.closed]


def kind_of(connection: Connection) -> str:
    family = connection.stack.partition(" ")[0]
    return _KINDS.get(family) or ("outgoing" if connection.dialled else CLIENT)
