import itertools

import attrs
import pytest

from parleymq.stacks.model.errors import LimitExceeded, NotFound, ProtocolError
from parleymq.stacks.smqpr.engine import datagrams
from parleymq.stacks.smqpr.engine.table import Filter
from tests.support.simulated_network import RELEASES, Simulation


def chain(names, release=RELEASES[-1], **options):
    simulation = Simulation()
    for name in names:
        simulation.start(name, release, **options.get(name, {}))
    ends = [simulation.link(*pair) for pair in itertools.pairwise(names)]
    simulation.settle()
    return simulation, ends


def known(simulation, name):
    return "".join(sorted(simulation.routers[name].node.table.best))


def test_the_cheapest_live_path_is_used():
    simulation, ends = chain("abc")
    simulation.link("a", "c", cost=5)
    simulation.settle()
    assert simulation.walk("a", "c") == list("abc")
    ends[1].wire.close()
    simulation.settle()
    assert simulation.walk("b", "c") == list("bac")


def test_release_and_labels_reach_as_far_as_the_links_carry_them():
    simulation, _ = chain("abc")
    simulation.start("old", RELEASES[0])
    simulation.link("old", "c")
    simulation.settle()
    route = simulation.routers["c"].node.table.best["a"]
    assert (route.release, route.labels) == (RELEASES[-1], (("site", "a"),))
    route = simulation.routers["old"].node.table.best["a"]
    assert (route.release, route.labels, route.weight) == (0, (), 3)
    assert simulation.routers["a"].node.table.best["old"].release == RELEASES[0]


def test_the_hop_limit_ends_routes():
    simulation, _ = chain("abcd", a={"hop_limit": 2})
    assert known(simulation, "a") == "abc"


@pytest.mark.parametrize(
    ("owner", "rule", "expected"),
    [
        ("a", Filter(accept=("!d",)), "abc"),
        ("a", Filter(accept=("b", "d*")), "abd"),
        ("a", Filter(neighbour="other", accept=()), "abcd"),
        ("b", Filter(neighbour="a", announce=("b",)), "ab"),
        ("b", Filter(announce=("*", "!c")), "abd"),
    ],
)
def test_filters(owner, rule, expected):
    simulation, _ = chain("abcd", **{owner: {"filters": [rule]}})
    assert known(simulation, "a") == expected


@pytest.mark.parametrize("seed", range(20))
def test_routers_that_dial_each_other_keep_one_link(seed):
    simulation = Simulation(seed)
    a, b = simulation.start("a"), simulation.start("b")
    ends = []
    for pair in simulation.random.sample(["ab", "ba", "ab", "ba"], 4):
        ends.append(simulation.link(*pair))
        simulation.run(simulation.random.randint(0, 12))
    simulation.settle()
    (kept,) = [end for end in ends if not end.wire.closed]
    assert {a.node.neighbours["b"].link, b.node.neighbours["a"].link} == {
        kept,
        kept.wire.other.endpoint,
    }
    assert known(simulation, "a") == known(simulation, "b") == "ab"


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("name", "abc")
@pytest.mark.parametrize("dials", [True, False])
def test_a_duplicate_name_is_refused_anywhere_in_the_network(release, name, dials):
    simulation, _ = chain("abc", release)
    simulation.start(name, release, identity=2, key="twin")
    end = simulation.link(*(("twin", "c") if dials else ("c", "twin")))
    simulation.settle()
    assert f"duplicate router name: the network already has a router '{name}'" in str(end.error)
    assert simulation.walk("c", "a") == list("cba")


def test_joining_two_networks_with_one_name_in_both_keeps_each_side_its_own():
    simulation, _ = chain("abc")
    simulation.start("d")
    simulation.start("a", identity=2, key="twin")
    simulation.link("twin", "d")
    simulation.settle()
    simulation.link("c", "d", cost=1)
    simulation.settle()
    assert simulation.routers["c"].node.table.best["a"].path == tuple("cba")
    assert "duplicate router name" in simulation.routers["c"].warnings[0]


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("routes", {"announced": [7]}),
        ("routes", {"withdrawn": [[]]}),
        ("confirm", None),
        ("open", None),
    ],
)
def test_a_malformed_frame_ends_only_its_link(name, fields):
    simulation, ends = chain("abc")
    ends[0].send(name, {"stream": "one"} if fields is None else fields)
    simulation.settle()
    assert isinstance(ends[0].error, ProtocolError)
    assert known(simulation, "b") == "bc"


def test_a_route_must_start_at_the_neighbour():
    simulation, ends = chain("ab")
    route = attrs.evolve(simulation.routers["a"].node.own, path=("x", "y"))
    ends[0].send("routes", {"announced": [ends[0].neighbour.converter.encode(route)]})
    simulation.settle()
    assert "must start there" in str(ends[0].error)


@pytest.mark.parametrize("release", RELEASES)
def test_datagrams_say_whether_every_link_was_loopback(release):
    simulation, _ = chain("abc", release)
    simulation.start("d", release)
    simulation.link("d", "a", loopback=False)
    simulation.settle()
    arrived = []
    simulation.routers["c"].node.datagrams.serve("echo", arrived.append)
    for origin, claim in [("c", True), ("a", True), ("a", False), ("d", True)]:
        simulation.routers[origin].node.datagrams.send("c", "echo", b"hi", loopback=claim)
        simulation.settle()
    assert [(each.origin, each.loopback) for each in arrived] == [
        ("c", True),
        ("a", True),
        ("a", False),
        ("d", False),
    ]


def test_datagrams_are_bounded_and_expire():
    simulation, ends = chain("ab")
    sender, arrived = simulation.routers["a"].node.datagrams, []
    simulation.routers["b"].node.datagrams.serve("echo", arrived.append)
    with pytest.raises(NotFound):
        sender.send("nowhere", "echo", b"")
    with pytest.raises(LimitExceeded):
        sender.send("b", "echo", bytes(datagrams.MAX_PAYLOAD_BYTES + 1))
    ends[0].wire.congested = True
    sender.send("b", "echo", b"patient", ttl_ms=5000)
    large = bytes(datagrams.MAX_PAYLOAD_BYTES)
    for _ in range(datagrams.MAX_WAITING_BYTES // len(large)):
        sender.send("b", "echo", large, ttl_ms=100)
    assert sender.dropped == 1
    simulation.run(200)
    ends[0].wire.congested = False
    ends[0].drained()
    simulation.settle()
    assert [each.payload for each in arrived] == [b"patient"]
