"""A plugin whose start holds the event loop for longer than a lease, as a huge store's does."""

import time

from parleymq.negotiation import hookimpl
from parleymq.swiftlets.kernel.kernel import Swiftlet


class SlowStart(Swiftlet):
    name = "slow_start"
    requires = ("queues",)
    before = ("net",)

    async def start(self):
        time.sleep(4.5)


@hookimpl
def parleymq_swiftlets():
    return [SlowStart]
