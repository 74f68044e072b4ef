"""Large networks of mixed releases, with partitions and restarts."""

import itertools
import os

import pytest

from tests.support.simulated_network import RELEASES, Simulation

SEEDS = range(int(os.environ.get("SOAK_ROUTING_SEEDS", "1")))


class Mesh:
    """A ring with random chords."""

    def __init__(self, seed, size, chords, costs=(1,), releases=RELEASES):
        self.simulation = Simulation(seed)
        self.random, self.releases = self.simulation.random, releases
        self.names = [f"r{number}" for number in range(size)]
        ring = list(zip(self.names, self.names[1:] + self.names[:1], strict=True))
        others = [p for p in itertools.combinations(self.names, 2) if p not in ring]
        others.remove(ring[-1][::-1])
        pairs = ring + self.random.sample(others, chords)
        self.costs = {pair: self.random.choice(costs) for pair in pairs}
        self.ends = {}
        self.heal()

    def heal(self):
        for name in self.names:
            if name not in self.simulation.routers:
                self.simulation.start(name, self.random.choice(self.releases))
        for pair, cost in self.costs.items():
            if pair not in self.ends or self.ends[pair].wire.closed:
                self.ends[pair] = self.simulation.link(*pair, cost)

    def partition(self, side):
        for pair, end in self.ends.items():
            if (pair[0] in side) != (pair[1] in side):
                end.wire.close()

    def distances(self, origin, weighted):
        found, changed = {origin: 0}, [origin]
        for name in changed:
            for neighbour in self.simulation.routers[name].node.neighbours.values():
                distance = found[name] + (neighbour.peer.cost if weighted else 1)
                if distance < found.get(neighbour.peer.name, distance + 1):
                    found[neighbour.peer.name] = distance
                    changed.append(neighbour.peer.name)
        return found

    def check(self, cheapest=True):
        self.simulation.settle()
        routers = self.simulation.routers
        links = sum(len(router.node.neighbours) for router in routers.values())
        assert links == 2 * sum(not end.wire.closed for end in self.ends.values())
        for name, router in routers.items():
            best, distances = router.node.table.best, self.distances(name, weighted=True)
            assert best.keys() == distances.keys()
            assert not router.warnings
            for destination, route in best.items():
                assert not cheapest or route.weight == distances[destination]
                if destination != name:
                    # Each path is the next router's and one more, so no walk can loop.
                    assert (
                        route.path[1:] == routers[route.path[1]].node.table.best[destination].path
                    )


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.long
def test_200_routers_converge_through_partitions_and_restarts(seed):
    mesh = Mesh(seed, 200, chords=60)
    mesh.check()
    mesh.partition(set(mesh.names[:15]))
    mesh.check()
    for name in mesh.random.sample(mesh.names, 3):
        mesh.simulation.crash(name)
        mesh.simulation.run(mesh.random.randint(15, 150))
    mesh.heal()
    mesh.check()


@pytest.mark.parametrize("seed", range(8 * len(SEEDS)))
@pytest.mark.parametrize("releases", [RELEASES, RELEASES[-1:]], ids=["mixed", "newest"])
def test_routes_with_costs_converge(seed, releases):
    mesh = Mesh(seed, 14, chords=12, costs=(1, 1, 2, 3, 10), releases=releases)
    for _ in range(3):
        # Where a link cannot carry costs, the cheapest path cannot be known beyond it.
        mesh.check(cheapest=len(releases) == 1)
        mesh.partition(set(mesh.random.sample(mesh.names, 4)))
        mesh.simulation.crash(mesh.random.choice(mesh.names))
        mesh.check(cheapest=len(releases) == 1)
        mesh.heal()


def test_control_traffic_follows_the_links_and_not_the_paths():
    """A ring of 20 has two paths between two routers, and a full mesh has about 10**16."""
    per_link = []
    for chords in (0, 40, 170):
        mesh = Mesh(1, 20, chords)
        mesh.check()
        to_start = mesh.simulation.sent_bytes
        mesh.simulation.crash("r0")
        mesh.check()
        to_forget = mesh.simulation.sent_bytes - to_start
        per_link.append((to_start / len(mesh.costs), to_forget / len(mesh.costs)))
    for to_start, to_forget in per_link:
        assert to_start < 3 * per_link[0][0]
        assert to_forget < 3 * per_link[0][1]
