"""The time to live of messages that are bound to a neighbour, and wait for its link."""

import time

import pytest

from parleymq.swiftlets.kernel.clock import Clock
from testbed.proxy import UP, Proxy
from testbed.waiting import eventually
from tests.support.networks import take


@pytest.fixture
def proxy(network):
    proxy = network.enter_context(Proxy(network.start("b").port))
    network.start("a", proxy.url, routing_redial_ms=50)
    network.linked("a", "b")
    return proxy


def send_into_a_cut(network, proxy, **ttls):
    proxy.stall(UP)
    session = network.session("a")
    for body, ttl in ttls.items():
        session.send("orders@b", body, ttl=ttl)
    eventually(lambda: network.backlog("a", "b").unconfirmed == len(ttls))
    proxy.refusing = True
    proxy.cut()
    network.linked("a", "b", False)
    proxy.resume()


def test_one_that_expires_meanwhile_is_not_delivered(network, proxy):
    orders = network.session("b").consumer("orders", prefetch=9)
    send_into_a_cut(network, proxy, lasting=600, stale=1)
    expired_at = time.time() + 1
    eventually(lambda: time.time() > expired_at)
    proxy.refusing = False
    network.session("a").send("orders@b", "last")
    assert take(orders, 2) == ["lasting", "last"]
    assert network.host("a", lambda host: host.queue("amq.backlog.b").counters.dropped) == 1


def test_a_step_of_the_senders_clock_takes_nothing_from_it(network, proxy):
    def step_an_hour(kernel):
        kernel.turn.clock = AnHourAhead(kernel.turn.clock)

    send_into_a_cut(network, proxy, lasting=600)
    network.routers["a"].call(step_an_hour)
    proxy.refusing = False
    message = network.session("b").consumer("orders").receive(30)
    assert message.expires_at > time.time() + 500


class AnHourAhead(Clock):
    def __init__(self, clock):
        self._clock = clock

    def now_ms(self):
        return self._clock.now_ms() + 3_600_000

    def monotonic_ms(self):
        return self._clock.monotonic_ms()

    def call_later(self, delay_ms, callback):
        return self._clock.call_later(delay_ms, callback)

    def offload(self, worker, job, done):
        self._clock.offload(worker, job, done)

    def close(self):
        self._clock.close()
