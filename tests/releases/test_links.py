"""A released router and today's are linked, whichever of them dials."""

import contextlib

import pytest

import parleymq
from parleymq.admin import Admin
from testbed.waiting import eventually
from tests.support.networks import take

pytestmark = [pytest.mark.long, pytest.mark.timeout(1200)]


def test_queues_topics_and_replies_cross_in_both_directions(packages, tmp_path):
    answering, dialling = packages
    with contextlib.ExitStack() as stack:
        a = stack.enter_context(answering.router(tmp_path / "a", "--name", "a"))
        b = stack.enter_context(dialling.router(tmp_path / "b", "--name", "b", "--connect", a.url))
        routers = {"a": a, "b": b}
        for here, there in ("ab", "ba"):
            with (
                Admin(routers[here].url) as admin,
                parleymq.connect(routers[here].url) as near,
                parleymq.connect(routers[there].url) as far,
            ):
                admin.wait_for(there)
                sender, receiver = near.session(), far.session()
                sender.producer(f"orders@{there}").send_many(range(200))
                assert take(receiver.consumer("orders"), 200) == list(range(200))

                prices = receiver.consumer(f"topic:{there}.*", selector="n > 1")
                eventually(lambda: admin.get(f"/routers/{there}")["subscriptions"])  # noqa: B023
                for n in range(4):
                    sender.send(f"topic:{there}.eu", n, properties={"n": n})
                assert take(prices, 2) == [2, 3]

                far.session().consumer("double", listener=lambda m: m.reply(2 * m.body))
                assert sender.request(f"double@{there}", 21).body == 42

        for (_, sending), (there, away) in (routers.items(), reversed(routers.items())):
            away.kill()
            with parleymq.connect(sending.url) as connection:
                connection.session().producer(f"late@{there}").send_many(range(50))
            with parleymq.connect(away.start().url) as connection:
                assert take(connection.session().consumer("late"), 50) == list(range(50))


def test_a_move_passes_a_released_router_and_ends_at_one(released, current, tmp_path):
    with (
        current.router(tmp_path / "a", "--name", "a") as a,
        released.router(tmp_path / "b", "--name", "b", "--connect", a.url) as b,
        current.router(tmp_path / "c", "--name", "c", "--connect", b.url),
        Admin(a.url) as admin,
        parleymq.connect(a.url) as connection,
    ):
        connection.session().producer("orders").send_many(range(4))
        for name in "bc":
            admin.wait_for(name).create("orders")
            assert admin.move("orders", f"orders@{name}", 2) == 2

        def bodies():
            return [[row["body"] for row in admin.router(name).view("orders")] for name in "abc"]

        eventually(lambda: bodies() == [[], [0, 1], [2, 3]])
        with pytest.raises(parleymq.NotFound, match="orders@c"):
            admin.router("b").move("orders", "orders@c")
        assert bodies() == [[], [0, 1], [2, 3]]
