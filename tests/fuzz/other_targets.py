"""Targets that need no router: selectors, the store, and the links of an HA group."""

import contextlib
import copy
import functools
import random
from unittest import mock

from parleymq.stacks.model.errors import ParleyError
from parleymq.swiftlets.kernel import StartError
from parleymq.swiftlets.selectors.compiler import SelectorCompiler
from parleymq.swiftlets.store.errors import StoreError
from parleymq.swiftlets.store.survey import Survey
from tests.fuzz import seeds
from tests.fuzz.edits import chosen
from tests.fuzz.rig import no_tracebacks
from tests.support import ha_world
from tests.support.selecting import message_with
from tests.support.store_rig import StoreRig

_ATOMS = [
    *("n", "s", "price", "big", "nan", "none", "JMSPriority", "JMSTimestamp", "JMSType", "TRUE"),
    *("0", "1", "-1", "09", "0x7fffffffffffffff", "9" * 30, "9" * 5000, "1e308", "1e999", ".5f"),
    *("''", "'a%_'", "'\\'", "'''", '"n"', "NULL", "(", ")", "(" * 400, "NOT " * 400, "-" * 900),
]
_OPERATORS = ["+", "-", "*", "/", "=", "<>", "<", ">=", "AND", "OR", "LIKE", "ESCAPE", "BETWEEN"]
_OPERATORS += ["IN (", ",", "IS", "IS NOT", "NOT LIKE", ") AND (", ""]
_VALUES = {"s": "abc", "big": 10**400, "nan": float("nan")}


def selectors(data):
    """The input as text, and as a choice of words."""
    message = message_with(seeds.headers() | _VALUES)
    words = [chosen(_OPERATORS if at % 2 else _ATOMS, [byte]) for at, byte in enumerate(data)]
    for text in (data.decode(errors="replace"), *(" ".join(words[:n]) for n in (3, 5, 7, 99))):
        with contextlib.suppress(ParleyError):
            SelectorCompiler().compile(text).matches(message)


@functools.cache
def _filled_disk():
    rig = StoreRig(segment_bytes=4096)
    for number in range(30):
        id = rig.send(b"%200d" % number, 1, 2)
        if number % 3:
            rig.remove(1, id, id + 1)
    rig.settle(3)
    return rig.disk


def store(data):
    """Damage of any kind is refused or reported. What is read all the same is what was written."""
    disk = copy.deepcopy(_filled_disk())
    for at in range(0, min(len(data) - 4, 30), 5):
        how, which, high, low, value = data[at : at + 5]
        name = chosen(sorted(disk.files), [which])
        content = disk.files[name].content
        place = (high << 8 | low) % (len(content) + 1)
        if how % 8 == 0:
            del content[place:]
        elif how % 8 == 1 and len(disk.files) > 1:
            del disk.files[name]
        elif how % 8 == 2:
            content[place : place + value] = bytes(value)
        elif how % 8 == 3:
            content += content[place:]
        else:
            content[place : place + 1] = bytes([value])
    with no_tracebacks():
        with contextlib.suppress(StoreError):
            Survey(disk)
        with contextlib.suppress(StoreError, StartError):
            rig = StoreRig(disk)
            assert set(rig.bodies(2)) <= {b"%200d" % number for number in range(30)}
            rig.send(b"more", 1)
            rig.settle(2)


def smqpha(data):
    """Changes bytes of the frames between instances. The group must become whole again."""
    edits = {data[at] % 96: data[at + 1 : at + 3] for at in range(1, min(len(data) - 2, 18), 3)}
    world, sent, transmit = ha_world.World(chosen(range(4), data)), 0, ha_world.Pipe.transmit
    world.etcd_failure_rate = 0

    def spoiling(pipe, frames):
        nonlocal sent
        sent += 1
        if frames and sent in edits:
            frames = bytearray(frames)
            frames[edits[sent][0] % len(frames)] = edits[sent][1]
        transmit(pipe, frames and bytes(frames))

    with no_tracebacks(), mock.patch.object(ha_world.Pipe, "transmit", spoiling):
        world.run(10_000, lambda: sent > 96)
        edits.clear()
        # A length that was made larger leaves its reader waiting, so the links begin anew.
        for node in world.nodes.values():
            for pipe in list(node.pipes):
                pipe.turn.call(pipe.close)
        world.heal()
        assert world.run(30_000, world.is_whole), "the group does not become whole"


def random_input(seed):
    source = random.Random(seed)
    return source.randbytes(1 + 6 * source.choice([1, 2, 3, 5, 8]))
