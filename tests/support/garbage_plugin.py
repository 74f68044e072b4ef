"""A router plugin that ages all objects at one signal, and counts some kinds at another."""

import asyncio
import gc
import os
import signal

from parleymq.negotiation import hookimpl
from parleymq.swiftlets.kernel.kernel import Swiftlet

COUNTED = ("Connection", "JmsClient", "Queue", "QueueSubscription")


def age():
    gc.collect(0)
    os.write(2, b"aged\n")


def count():
    gc.collect(0)
    gc.unfreeze()
    held = sum(type(each).__name__ in COUNTED and is_ours(each) for each in gc.get_objects())
    gc.freeze()
    os.write(2, b"held %d\n" % held)


def is_ours(thing):
    return type(thing).__module__.startswith("parleymq.swiftlets")


class Garbage(Swiftlet):
    name = "garbage"

    async def start(self):
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, age)
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR2, count)


@hookimpl
def parleymq_swiftlets():
    return [Garbage]
