"""A plugin that takes its time to stop, after the port has closed."""

import asyncio

import attrs

from parleymq.negotiation import hookimpl
from parleymq.swiftlets.kernel.kernel import Swiftlet


class SlowStop(Swiftlet):
    name = "slow"
    requires = ("store",)
    before = ("net",)
    settings_class = attrs.make_class("NoSettings", [])

    async def stop(self):
        await asyncio.sleep(0.5)


@hookimpl
def parleymq_swiftlets():
    return [SlowStop]
