"""A plugin with a tunnel of its own, in which the active answers a standby's greeting."""

import logging

from parleymq.negotiation import hookimpl
from parleymq.stacks.kit.table import TEXT, Layout, Table, TableStack, down, up
from parleymq.stacks.smqpha.engine.link import TunnelEnd
from parleymq.swiftlets.ha.swiftlet import HaSwiftlet
from parleymq.swiftlets.kernel.kernel import Swiftlet

TABLE = Table(layout=Layout.NAMED, frames=(up(1, "greet"), down(2, "answer", text=TEXT)))


class OnActive(TunnelEnd):
    def handle(self, frame):
        self.send("answer", {"text": f"welcome over {self.stack.name}"})


class OnStandby(TunnelEnd):
    def __init__(self, wire, stack):
        super().__init__(wire, stack)
        self.send("greet", {})

    def handle(self, frame):
        logging.getLogger("parleymq.greeting").info(frame.fields["text"])


class GreetingSwiftlet(Swiftlet):
    name = "greeting"
    before = ("ha",)

    async def start(self):
        self.kernel.get(HaSwiftlet).add_tunnel("greeting", OnActive, OnStandby)


@hookimpl
def parleymq_stacks():
    return [TableStack(family="greeting", version=1, table=TABLE)]


@hookimpl
def parleymq_swiftlets():
    return [GreetingSwiftlet]
