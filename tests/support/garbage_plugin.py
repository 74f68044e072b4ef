"""A router plugin that turns the garbage collector off, and takes a census at each SIGUSR1."""

import asyncio
import collections
import gc
import json
import os
import signal
import types

from parleymq.negotiation import hookimpl
from parleymq.stacks.model.ports.client import Client
from parleymq.stacks.model.ports.consuming import Consumer, Subscription
from parleymq.stacks.model.ports.wire import Endpoint, Wire
from parleymq.swiftlets.kernel.kernel import Swiftlet
from parleymq.swiftlets.queues.exchanges.exchange import Exchange
from parleymq.swiftlets.queues.hosts.host import VirtualHost
from parleymq.swiftlets.queues.queue import Queue

COUNTED = (Wire, Endpoint, Client, Consumer, Subscription, Queue, Exchange, VirtualHost)


def take_census():
    gc.set_debug(gc.DEBUG_SAVEALL)
    gc.collect()
    gc.set_debug(0)
    cycles = cycles_in(gc.garbage)
    gc.garbage.clear()
    gc.collect()
    kinds = collections.Counter(map(type, gc.get_objects()))
    alive = {kind.__name__: count for kind, count in kinds.items() if issubclass(kind, COUNTED)}
    os.write(2, f"census {json.dumps({'cycles': cycles, 'alive': alive})}\n".encode())


def cycles_in(garbage):
    """Describes the shortest cycle through each kind of object, if it holds anything of ours."""
    ids = set(map(id, garbage))
    held = {id(each): [r for r in gc.get_referents(each) if id(r) in ids] for each in garbage}
    cycles, tries = {}, collections.Counter()
    for start in garbage:
        tries[label(start)] += 1
        if tries[label(start)] <= 30 and (cycle := shortest_cycle(start, held)):
            # A kept error makes one cycle for each frame of its traceback.
            parts = frozenset(name for name in cycle if not name.startswith("frame of"))
            cycles[parts] = min(cycles.get(parts, cycle), cycle, key=len)
    return [" -> ".join(cycle) for cycle in sorted(cycles.values(), key=len)]


def shortest_cycle(start, held):
    came_from, reached = {}, [start]
    for each in reached:
        for referent in held[id(each)]:
            if id(referent) not in came_from:
                came_from[id(referent)] = each
                reached.append(referent)
    if id(start) not in came_from or not any(map(is_ours, reached)):
        return []
    cycle = [came_from[id(start)]]
    while cycle[-1] is not start:
        cycle.append(came_from[id(cycle[-1])])
    return [label(each) for each in reversed(cycle)]


def is_ours(thing):
    kind = type(thing)
    return str(kind.__module__).startswith("parleymq.") or issubclass(kind, asyncio.BaseProtocol)


def label(thing):
    if isinstance(thing, types.FrameType):
        return f"frame of {thing.f_code.co_qualname}"
    if isinstance(thing, types.MethodType | types.FunctionType):
        return f"{thing.__name__}()"
    return type(thing).__name__


class Garbage(Swiftlet):
    name = "garbage"

    async def start(self):
        gc.disable()
        # Nothing more is frozen, so that a census sees all that is made from now on.
        gc.callbacks.clear()
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, take_census)


@hookimpl
def parleymq_swiftlets():
    return [Garbage]
