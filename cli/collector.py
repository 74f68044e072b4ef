"""Keeps the pauses of Python's garbage collector short, however much the router holds.

A full collection looks at every object, which takes a large router most of a second. So whatever
survives one collection is frozen. Queues are freed by their reference counts. The parts of a
connection form cycles, so they are listed, and a few at a time are made young for another
collection. A full one finds what that misses: at most once an hour, and if memory has doubled.
"""

import asyncio
import collections
import ctypes
import functools
import gc
import itertools
import logging
import operator
import sys
import time
import types
from collections.abc import Callable, Collection
from typing import Any, Final

from parleymq.negotiation import Stack
from parleymq.stacks.model.ports.broker import Broker, Client, Subscription
from parleymq.stacks.model.ports.wire import Endpoint, Wire
from parleymq.swiftlets.auth.logins import Authenticator
from parleymq.swiftlets.broker.client import CoreClient
from parleymq.swiftlets.broker.destinations import Services
from parleymq.swiftlets.broker.expiring_keys import ExpiringKeys
from parleymq.swiftlets.jms.resumable_sessions import ResumableSessions
from parleymq.swiftlets.kernel.clock import Clock
from parleymq.swiftlets.kernel.kernel import Kernel, Swiftlet
from parleymq.swiftlets.kernel.turn import Turn
from parleymq.swiftlets.net.connection import Connection
from parleymq.swiftlets.queues.enqueue.enqueuer import Enqueuer
from parleymq.swiftlets.queues.exchanges.exchange import Exchange
from parleymq.swiftlets.queues.exchanges.topology import Topology
from parleymq.swiftlets.queues.hosts.host import VirtualHost
from parleymq.swiftlets.queues.queue import Queue
from parleymq.swiftlets.queues.resources import Resources
from parleymq.swiftlets.store.store import Store

_YOUNG_OBJECTS: Final = 20_000
_OBJECTS_A_SLICE: Final = 2000
_LONGEST_CONTAINER: Final = 256
"""A longer one is a table of the whole router, or holds parts that are listed themselves."""
_PAUSE_MS: Final = 20
_TICK_MS: Final = 1000
_TICKS_A_ROUND: Final = 300
_FULL_EVERY_SECONDS: Final = 3600

_PARTS: Final = (Wire, Endpoint, Client, Subscription, asyncio.BaseProtocol)
# The search for what belongs to a part stops at these, which outlast any connection.
_LASTING: Final = (
    *(type, types.ModuleType, logging.Logger, asyncio.AbstractEventLoop),
    *(
        Kernel,
        Turn,
        Clock,
        Swiftlet,
        Stack,
        Broker,
        Authenticator,
        Services,
        ResumableSessions,
        Store,
    ),
    *(VirtualHost, Resources, Topology, Enqueuer, Exchange, Queue, ExpiringKeys),
)


class Collector:
    def __init__(self) -> None:
        self._parts: collections.OrderedDict[int, object] = collections.OrderedDict()
        """By id, in the order in which they are to be looked at again."""
        self._owed = 0
        """How many to look at soon. It follows the new ones, so garbage cannot outgrow the rest."""
        self._rejuvenated: set[int] = set()
        self._is_sweeping = False
        gc.freeze()
        gc.set_threshold(_YOUNG_OBJECTS)
        gc.callbacks.append(self._freeze_survivors)
        self._blocks = sys.getallocatedblocks()
        self._collected_at = time.monotonic()

    def watch(self, kernel: Kernel) -> None:
        """Call it for each kernel that is ready. One that stands by holds nobody up."""
        self._is_sweeping = False
        if kernel.restarts and kernel.standing_by:
            self._collect_all()
        kernel.turn.every(_TICK_MS, functools.partial(self._tick, kernel.turn))

    def _freeze_survivors(self, phase: str, about: dict[str, int]) -> None:
        if phase == "stop":
            parts = _unfrozen_parts()
            self._parts.update(parts)
            self._owed += 2 * len(parts.keys() - self._rejuvenated)
            self._rejuvenated.clear()
            gc.freeze()

    def _tick(self, turn: Turn) -> None:
        if not self._is_sweeping:
            self._owed += 1 + len(self._parts) // _TICKS_A_ROUND
            self._sweep(turn)
        is_due = time.monotonic() - self._collected_at > _FULL_EVERY_SECONDS
        if is_due and sys.getallocatedblocks() > 2 * self._blocks:
            self._collect_all()

    def _sweep(self, turn: Turn) -> None:
        if self._parts:
            self._owed = max(0, min(self._owed, len(self._parts)) - self._rejuvenate_some())
            gc.collect(0)
        self._is_sweeping = bool(self._owed and self._parts)
        if self._is_sweeping:
            turn.call_later(_PAUSE_MS, functools.partial(self._sweep, turn))

    def _rejuvenate_some(self) -> int:
        """Returns how many parts it took off the list. Those that survive come back on."""
        found: dict[int, object] = {}
        before = len(self._parts)
        # A collection in the middle would change the list, and could run any code.
        gc.disable()
        try:
            while self._parts and len(found) < _OBJECTS_A_SLICE:
                for key in _gather(self._parts.popitem(last=False)[1], found):
                    self._parts.pop(key, None)
            _make_young(found.values())
            self._rejuvenated = set(found)
            return before - len(self._parts)
        finally:
            gc.enable()

    def _collect_all(self) -> None:
        self._parts.clear()
        gc.unfreeze()
        gc.collect()
        self._blocks = sys.getallocatedblocks()
        self._collected_at = time.monotonic()


def _unfrozen_parts() -> dict[int, object]:
    everything: list[object] = []
    fill = map(everything.extend, map(gc.get_objects, [None]))
    is_no_tuple = map(operator.is_not, map(type, everything), itertools.repeat(tuple))
    empty = map(list.clear, [everything])
    # Another thread may be building a tuple, and fails if anything else refers to it. So tuples
    # are listed and let go in one call that never leaves C, during which no other thread runs.
    others = list(itertools.chain(fill, itertools.compress(everything, is_no_tuple), empty))
    parts = {id(each): each for each in others if _is_part(type(each))}
    # It has listed itself.
    others.clear()
    return parts


def _names_a_part(kind: type) -> bool:
    """A stack's own objects are. The model's are not: they form no cycles, and may be large."""
    module = str(kind.__module__)
    in_a_stack = module.startswith("parleymq.stacks.") and ".model." not in module
    return (in_a_stack or issubclass(kind, _PARTS)) and not issubclass(kind, _LASTING)


_is_part: Final[Callable[[type], bool]] = functools.cache(_names_a_part)
_is_lasting: Final[Callable[[type], bool]] = functools.cache(lambda k: issubclass(k, _LASTING))


def _is_shared(thing: Any) -> bool:
    if type(thing) is dict:
        return len(thing) > _LONGEST_CONTAINER or "__name__" in thing
    if type(thing) is list:
        return len(thing) > _LONGEST_CONTAINER
    if isinstance(thing, Connection | CoreClient):
        # One that has ended still refers to the table of all those that are open.
        return not thing.closed
    return _is_lasting(type(thing))


def _gather(part: object, found: dict[int, object]) -> list[int]:
    """Add what can be reached from it, nearest first, and return the ids of those."""
    ids: list[int] = []
    layer = [part]
    while layer and len(ids) < _OBJECTS_A_SLICE:
        new = {
            id(each): each
            for each in filter(gc.is_tracked, layer)
            if id(each) not in found and (each is part or not _is_shared(each))
        }
        found |= new
        ids += new
        layer = gc.get_referents(*new.values())[:_OBJECTS_A_SLICE]
    return ids


def _make_young(objects: Collection[object]) -> None:
    """Whatever is tracked anew is young. The collector still decides what is garbage."""
    handles = [ctypes.py_object(each) for each in objects]
    untrack, track = ctypes.pythonapi.PyObject_GC_UnTrack, ctypes.pythonapi.PyObject_GC_Track
    untrack.restype = track.restype = None
    # One call that never leaves C, since to track an object that is tracked already is fatal.
    collections.deque(itertools.chain(map(untrack, handles), map(track, handles)), 0)
