"""What each feature of the HA link and of its tunnels must do, with both ends in memory."""

import contextlib
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs

from parleymq.embedded import Router
from parleymq.negotiation import Stack
from parleymq.stacks.kit.scram import SharedSecret
from parleymq.stacks.kit.table import Feature, TableStack
from parleymq.stacks.model.ports.wire import Wire
from parleymq.stacks.smqpha.engine import features
from parleymq.stacks.smqpha.engine.link import ActiveEnd, HaLinkEnd, StandbyEnd, Tunnel
from parleymq.stacks.smqpha.engine.state import StateEnd
from parleymq.swiftlets.ha.copy import LogCopy
from parleymq.swiftlets.ha.log_receiver import LogReceiver
from parleymq.swiftlets.ha.log_sender import LogSender
from parleymq.swiftlets.kernel.kernel import Kernel
from parleymq.swiftlets.store.disk import Disk
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet

from .rig import Rig, waiting
from .samples import NOW_MS


class _MemoryWire(Wire):
    def now_ms(self) -> int:
        return NOW_MS

    def wrote(self) -> None:
        """The check takes the output itself."""

    def established(self, beat_ms: int, silence_ms: int) -> None:
        """No time passes."""

    def close(self, problem: str = "") -> None:
        _fail(f"the link was closed: {problem}")


class _FakeActive:
    """Stands in for the active instance, and records how far the standby has synced."""

    epoch_began = 1
    synced = 0

    def attach(self, feed: LogSender, common: int) -> None:
        self.common = common

    def detach(self, feed: LogSender) -> None:
        _fail("the log tunnel ended")

    def acknowledged(self, feed: LogSender) -> None:
        self.synced = feed.synced

    def awaits(self, instance: str) -> bool:
        return False

    def damaged(self, error: Exception) -> None:
        raise error


def values_cross(rig: Rig, count: int, tested: Stack | None = None) -> None:
    """Send `count` values through `count` tunnels in one turn. More than one makes a batch."""
    tested = tested or rig.stack
    state = _stack(rig, tested, features.STATE_FAMILY)
    tunnels = {}
    for number in range(count):
        twin = attrs.evolve(state, family=f"{state.family}{number}")
        tunnels[twin.family] = Tunnel([twin], lambda wire, stack: StateEnd(wire, stack, {}), True)
    standby, active = _linked(_stack(rig, tested, features.FAMILY), tunnels, tunnels)
    values = {f"name{number}": [number] for number in range(count)}
    ends: list[Any] = [wire.endpoint for end in (standby, active) for wire in end.wires.values()]
    for shared in (values, {}):
        for end in ends:
            end.share(shared)
        _exchange(standby, active)
        assert [end.theirs for end in ends] == [shared] * 2 * count


def log_is_copied(rig: Rig, commits: int, *later: Stack) -> None:
    """Copy a log with the tested stack, and resume with each later one, as in an upgrade."""
    folder = Path(rig.enter_context(tempfile.TemporaryDirectory(prefix="parleymq-")))
    sent: list[str] = []
    with Router(plugin=rig.modules) as active, rig.connect(active) as connection:
        for stack in (rig.stack, *later):
            is_resumed = bool(sent)
            for number in range(commits):
                sent.append(f"{stack.name} {number}")
                connection.session().send(rig.queue, sent[-1])
            fake_active = active.call(functools.partial(_catch_up, rig, stack, folder))
            assert bool(fake_active.common) == is_resumed, "a copy must go on from what it has"
    with Router(data=folder, plugin=rig.modules) as successor, rig.connect(successor) as connection:
        assert waiting(connection.session(), rig.queue) == sent


def between_instances(rig: Rig, other: Stack) -> None:
    log_is_copied(rig, 3, other, rig.stack)
    for stack in (rig.stack, other):
        values_cross(rig, 3, stack)


def _catch_up(rig: Rig, tested: Stack, folder: Path, kernel: Kernel) -> _FakeActive:
    store, fake_active = kernel.get(StoreSwiftlet).store, _FakeActive()
    log = _stack(rig, tested, features.LOG_FAMILY)
    with contextlib.closing(LogCopy(Disk(folder))) as copy:
        follow = Tunnel(
            [log],
            lambda wire, stack: LogReceiver(wire, stack, copy, copy.keep, lambda: None, _fail),
        )
        feed = Tunnel([log], lambda wire, stack: LogSender(wire, stack, store, fake_active))
        _linked(_stack(rig, tested, features.FAMILY), {log.family: follow}, {log.family: feed})
    assert fake_active.synced == store.log.end(), "the standby did not acknowledge the whole log"
    return fake_active


def _stack(rig: Rig, tested: Stack, family: str) -> TableStack:
    stack = tested if family == tested.family else rig.registry.stacks(family)[0]
    assert isinstance(stack, TableStack)
    return stack


def _linked(
    link: TableStack, standbys: dict[str, Tunnel], actives: dict[str, Tunnel]
) -> tuple[StandbyEnd, ActiveEnd]:
    standby = StandbyEnd(_MemoryWire("active", True), link, standbys, "standby", 1, "secret")
    active = ActiveEnd(_MemoryWire("standby", True), link, actives, 1, SharedSecret("secret"))
    _exchange(standby, active)
    return standby, active


def _exchange(one: HaLinkEnd, other: HaLinkEnd) -> None:
    is_quiet = False
    while not is_quiet:
        is_quiet = True
        for sender, receiver in ((one, other), (other, one)):
            sender.flush()
            if data := b"".join(sender.wire.out.take()):
                is_quiet = False
                receiver.feed(data)


def _fail(problem: str) -> None:
    raise AssertionError(problem)


BEHAVIOURS: dict[Feature, Callable[[Rig], None]] = {
    features.TUNNELS: functools.partial(values_cross, count=1),
    features.TUNNEL_BATCHES: functools.partial(values_cross, count=3),
    features.COPYING: functools.partial(log_is_copied, commits=1),
    features.COMMIT_BATCHES: functools.partial(log_is_copied, commits=10),
    features.VALUES: functools.partial(values_cross, count=1),
    features.VALUE_BATCHES: functools.partial(values_cross, count=3),
}
