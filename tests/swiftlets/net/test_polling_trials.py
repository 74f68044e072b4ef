"""The router polls for traffic that gains by it, and for no other."""

import random

import pytest

from parleymq.swiftlets.net.polling_trials import PollingTrials

WORK_NS = 15_000


def steady(is_polling, chance):
    gap_ns = int(chance.expovariate(1 / 100_000))
    return gap_ns, gap_ns if is_polling else WORK_NS


def one_at_a_time(is_polling, chance):
    gap_ns = int((20_000 if is_polling else 40_000) * chance.uniform(0.8, 1.2))
    return gap_ns, gap_ns if is_polling else WORK_NS


def saturated(is_polling, chance):
    return WORK_NS, WORK_NS


class Router:
    def __init__(self):
        self.cpu_ns, self.chance = 0, random.Random(1)
        self.trials = PollingTrials(lambda: self.cpu_ns)

    def polled_share(self, traffic, reads):
        polled = 0
        for _ in range(reads):
            polled += self.trials.may_poll
            gap_ns, cpu_ns = traffic(self.trials.may_poll, self.chance)
            self.cpu_ns += cpu_ns
            self.trials.note_read(100, gap_ns)
        return polled / reads


@pytest.mark.parametrize(("traffic", "share"), [(steady, 0), (one_at_a_time, 1), (saturated, 1)])
def test_it_polls_nearly_always_or_nearly_never(traffic, share):
    assert Router().polled_share(traffic, 200_000) == pytest.approx(share, abs=0.03)


def test_it_follows_a_change_of_traffic_and_does_so_at_once_after_a_pause():
    router = Router()
    router.polled_share(one_at_a_time, 100_000)
    router.polled_share(steady, 40_000)
    assert router.polled_share(steady, 50_000) < 0.05
    router.trials.note_read(100, 10**9)
    assert router.polled_share(one_at_a_time, 5000) > 0.8
