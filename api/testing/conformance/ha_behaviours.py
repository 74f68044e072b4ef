"""What each feature of the HA link and of its state tunnel must do, with both ends in memory."""

import functools
from collections.abc import Callable
from typing import Any

import attrs

from parleymq.stacks.kit.ha import features
from parleymq.stacks.kit.ha.link import ActiveEnd, LinkEnd, StandbyEnd, Tunnel
from parleymq.stacks.kit.ha.state import StateEnd
from parleymq.stacks.kit.scram import SharedSecret
from parleymq.stacks.kit.table import Feature, TableStack
from parleymq.stacks.model.wire import Wire

from .rig import Rig
from .samples import NOW_MS


class _MemoryWire(Wire):
    def now_ms(self) -> int:
        return NOW_MS

    def wrote(self) -> None:
        """The check takes the output itself."""

    def established(self, beat_ms: int, silence_ms: int) -> None:
        """No time passes."""

    def close(self, problem: str = "") -> None:
        raise AssertionError(f"the link was closed: {problem}")


def values_cross(rig: Rig, count: int) -> None:
    """That many values through that many tunnels, in one turn: more than one makes a batch."""
    link, state = (_stack(rig, family) for family in (features.FAMILY, features.STATE_FAMILY))
    tunnels = {}
    for number in range(count):
        twin = attrs.evolve(state, family=f"{state.family}{number}")
        tunnels[twin.family] = Tunnel([twin], lambda wire, stack: StateEnd(wire, stack, {}), True)
    standby = StandbyEnd(_MemoryWire("active", True), link, tunnels, "standby", 1, "secret")
    active = ActiveEnd(_MemoryWire("standby", True), link, tunnels, 1, SharedSecret("secret"))
    _exchange(standby, active)
    values = {f"name{number}": [number] for number in range(count)}
    ends: list[Any] = [wire.endpoint for end in (standby, active) for wire in end.wires.values()]
    for shared in (values, {}):
        for end in ends:
            end.share(shared)
        _exchange(standby, active)
        assert [end.theirs for end in ends] == [shared] * 2 * count


def _stack(rig: Rig, family: str) -> TableStack:
    is_tested = family == rig.stack.family
    return rig.table_stack() if is_tested else rig.registry.stacks(family, TableStack)[0]


def _exchange(one: LinkEnd, other: LinkEnd) -> None:
    is_quiet = False
    while not is_quiet:
        is_quiet = True
        for speaker, hearer in ((one, other), (other, one)):
            speaker.flush()
            if data := b"".join(speaker.wire.out.take()):
                is_quiet = False
                hearer.feed(data)


BEHAVIOURS: dict[Feature, Callable[[Rig], None]] = {
    features.TUNNELS: functools.partial(values_cross, count=1),
    features.TUNNEL_BATCHES: functools.partial(values_cross, count=3),
    features.VALUES: functools.partial(values_cross, count=1),
    features.VALUE_BATCHES: functools.partial(values_cross, count=3),
}
