import collections

import pytest

from parleymq.stacks.model.notice import notice_for
from parleymq.stacks.smqpr.engine import notices
from testbed.stacks import REGISTRY
from tests.support.simulated_network import RELEASES, Simulation


def as_heard(notice, *routers):
    stack = min(routers, key=lambda router: router.release).served("notice")[-1]
    converter = REGISTRY.converter("notice", stack.version)
    return converter.decode(converter.encode(notice))


def pair(release):
    simulation = Simulation(notices=True)
    here, there = simulation.start("a"), simulation.start("b", release)
    simulation.link("a", "b")
    simulation.settle()
    return simulation, here, there


def change(simulation, router, notice, by):
    router.notices.count(notice, by)
    router.notices.flush()
    simulation.settle()


@pytest.mark.parametrize("release", RELEASES)
def test_notices_that_collapse_are_counted(release):
    simulation, here, there = pair(release)
    first = notice_for("/", "prices.eu", False, "a = 1")
    others = [
        first,
        notice_for("/", "prices.eu", False, "a = 2"),
        notice_for("/", "prices.*", False),
    ]
    for notice in (first, *others):
        change(simulation, here, notice, 1)
    change(simulation, here, first, -1)
    while others:
        assert there.heard["a"] == {as_heard(notice, there) for notice in others}
        change(simulation, here, others.pop(), -1)
    assert not there.heard["a"]


def test_too_many_notices_widen_to_everything(monkeypatch):
    monkeypatch.setattr(notices, "MAX_NOTICES", 2)
    simulation, here, there = pair(RELEASES[-1])
    for number in range(10):
        change(simulation, here, notice_for("/", f"t{number}", False), 1)
    assert {notice.pattern for notice in there.heard["a"]} == {"t0", "t1", "t2", "#"}


@pytest.mark.parametrize("seed", range(25))
def test_every_router_ends_up_knowing_every_subscription(seed, monkeypatch):
    """Links are cut and routers restart in any release, while updates are on their way."""
    monkeypatch.setattr(notices, "_UPDATE_BYTES", 100)
    simulation = Simulation(seed, notices=True)
    random, names = simulation.random, list("abcde")
    pairs = list(zip(names, names[1:] + names[:1], strict=True))
    own, ends = {}, {}
    for step in range(150, -1, -1):
        for name in names:
            if name not in simulation.routers:
                simulation.start(name, random.choice(RELEASES))
                own[name] = collections.Counter()
        for linked in pairs:
            if (linked not in ends or ends[linked].wire.closed) and random.randrange(3) * step == 0:
                ends[linked] = simulation.link(*linked)
        name, dice = random.choice(names), random.random()
        if step < 3:
            simulation.run(50)
        elif dice < 0.05:
            simulation.crash(name)
        elif dice < 0.15 and ends:
            random.choice(list(ends.values())).wire.close()
        else:
            pattern = f"{random.choice('xy')}.{random.choice('12*')}"
            notice = notice_for("/", pattern, random.random() < 0.5, random.choice(["", "a = 1"]))
            by = -1 if own[name][notice] and dice < 0.7 else 1
            own[name][notice] += by
            simulation.routers[name].notices.count(notice, by)
            simulation.routers[name].notices.flush()
        simulation.run(random.randrange(40))
    simulation.settle()
    for listener in simulation.routers.values():
        assert not listener.warnings
        for speaker in simulation.routers.values():
            if speaker is not listener:
                expected = {as_heard(notice, speaker, listener) for notice in +own[speaker.name]}
                assert listener.heard[speaker.name] == expected


def test_many_notices_come_and_lapse_a_few_at_a_time(monkeypatch):
    simulation, sizes = Simulation(notices=True), []
    here, there = simulation.start("a"), simulation.start("b")
    heard = there.notices._listener

    def counting(router, added, removed):
        sizes.append(len(added) + len(removed))
        heard(router, added, removed)

    monkeypatch.setattr(there.notices, "_listener", counting)
    many = {notice_for("/", f"t{number}", False) for number in range(2500)}
    for notice in many:
        here.notices.count(notice, 1)
    simulation.link("a", "b")
    simulation.settle()
    assert there.heard["a"] == many
    there.notices.drop("a", False)
    simulation.settle()
    assert not there.heard["a"]
    assert max(sizes) < 1000
