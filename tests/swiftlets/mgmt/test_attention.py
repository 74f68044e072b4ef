"""The history of depths and rates, and what needs attention."""

import itertools

import pytest

import parleymq
from parleymq.admin import Admin
from parleymq.swiftlets.mgmt.history import MAX_SUSPECTS
from parleymq.swiftlets.mgmt.series import COARSE_POINTS, FINE_POINTS, Series
from parleymq.swiftlets.mgmt.swiftlet import ManagementSwiftlet
from testbed.waiting import eventually
from tests.support.networks import Network


@pytest.fixture
def router():
    with parleymq.Router(mgmt_sample_ms=50, mgmt_stuck_ms=200) as started:
        yield started


def problems(admin):
    return {
        (row["problem"], row["see"]): row["detail"] for row in admin.run("/router", "attention")
    }


def publish(channel, queue, count, arguments=None):
    channel.queue_declare(queue, arguments=arguments)
    for _ in range(count):
        channel.basic_publish("", queue, b"x")
    channel.queue_declare(queue, passive=True)


def test_a_series_keeps_its_size_and_its_peaks():
    series = Series((7, 0, 0, 0), flat_samples=65, samples=100)
    assert (len(series.points(False)), len(series.points(True))) == (65, 1)
    for sample in range(101, 12_001):
        series.add((500 if sample == 11_980 else sample % 10, 1, sample % 2 * 4, 3), sample)
    fine, coarse = series.points(False), series.points(True)
    assert (len(fine), len(coarse)) == (FINE_POINTS, COARSE_POINTS)
    assert list(fine[-2]) == [9, 1, 4, 3]
    assert [list(point) for point in coarse[-2:]] == [[9, 1, 2, 3], [500, 1, 2, 3]]


@pytest.mark.parametrize("path", ["/queues/q", "/router"])
def test_the_history_is_there_before_anybody_asks(admin, channel, path):
    publish(channel, "q", 40)
    eventually(lambda: problems(admin))
    channel.queue_purge("q")
    eventually(lambda: admin.run(path, "history")[-1]["ready"] == 0)
    rows = admin.run(path, "history")
    assert max(row["ready"] for row in rows) == 40
    spans = itertools.pairwise(rows)
    taken = sum(b["in_per_second"] * (a["ago_ms"] - b["ago_ms"]) / 1000 for a, b in spans)
    assert round(taken) == 40


def test_a_queue_beyond_the_limit_gets_a_history_when_it_is_looked_at(router, admin, channel):
    router.kernel.get(ManagementSwiftlet).history.max_series = 3
    for number in range(25):
        publish(channel, f"q{number}", number + 1)
    eventually(lambda: problems(admin).get(("queue stuck", "/queues")) == "5 more queues are stuck")
    assert ("queue stuck", "/queues/q24") in problems(admin)
    for number in range(25):
        assert admin.run(f"/queues/q{number}", "history")[-1]["ready"] == number + 1
    assert router.call(lambda kernel: len(kernel.get(ManagementSwiftlet).history._series)) == 3


def test_a_consumer_that_never_acknowledges_is_named_until_it_does(admin, channel):
    publish(channel, "q", 50)
    channel.basic_consume("q", lambda *_: None, consumer_tag="hoarder")
    eventually(lambda: admin.why("q")[0].cause == "not acknowledging")
    (cause,) = admin.run("/queues/q", "why")
    assert cause["fault"]
    assert admin.get(cause["see"])["stack"].startswith("amqp091")
    detail = eventually(lambda: problems(admin).get(("queue stuck", "/queues/q")))
    assert "'hoarder'" in detail
    assert "holds 50 unacknowledged" in detail
    channel.basic_ack(50, multiple=True)
    eventually(lambda: problems(admin) == {})


def test_queues_that_are_there_to_wait_hide_no_stuck_one(admin, channel):
    waits = {"x-message-ttl": 3_600_000, "x-dead-letter-exchange": ""}
    for number in range(MAX_SUSPECTS + 1):
        publish(channel, f"wait{number}", 2, waits)
    publish(channel, "q", 1)
    eventually(lambda: ("queue stuck", "/queues/q") in problems(admin))
    assert len(problems(admin)) == 1


def test_a_queue_whose_messages_all_wait_for_a_retry_is_stuck(admin, channel):
    publish(channel, "q", 1, {"x-delayed-retry-type": "all", "x-delayed-retry-min": 3_600_000})
    channel.basic_reject(channel.basic_get("q")[0].delivery_tag)
    eventually(lambda: "for a retry" in problems(admin).get(("queue stuck", "/queues/q"), ""))


def test_a_queue_that_is_consumed_too_slowly_is_growing(admin, channel):
    def is_growing():
        publish(channel, "q", 3)
        channel.basic_get("q", auto_ack=True)
        return ("queue growing", "/queues/q") in problems(admin)

    while not is_growing():
        pass


def test_drops_and_failing_shovels_need_attention_in_any_vhost(admin):
    admin.create("/vhosts/shop")
    shop = admin.router(admin.name, "shop")
    shop.create("/queues/q", max_length=0)
    shop.run("/exchanges/amq.default", "publish", key="q")
    shop.create("/shovels/s", source_queue="mistyped", destination_queue="q")
    eventually(lambda: len(problems(admin)) == 2)
    found = problems(admin)
    assert "the queue was full" in found["queue dropping", "/queues/q"]
    assert "no queue 'mistyped'" in found["shovel failing", "/shovels/s"]
    assert {row["vhost"] for row in admin.run("/router", "attention")} == {"shop"}


def test_a_router_that_is_away_keeps_its_stacks_in_use_across_a_restart(tmp_path):
    with Network(tmp_path) as network:
        network.chain(a=750, old=400)
        eventually(lambda: network.view("a", "old").notice_stack)
        network.routers["old"].stop()
        with Admin(network.start("a").url) as admin:
            assert ("router away", "/routers/old") in problems(admin)
            for family in ("smqpr", "route", "notice"):
                with pytest.raises(parleymq.PreconditionFailed, match=r"router old \(away\)"):
                    admin.run(f"/stacks/{family}/400", "retire")
            admin.run("/routers/old", "forget")
            admin.run("/stacks/smqpr/400", "retire")
