"""What a shovel makes of a missing source, of QUEUE@ROUTER, and of a URL that was shown."""

import pytest

import parleymq
from parleymq.admin import Admin
from testbed.waiting import eventually
from tests.support.networks import Network, take


def test_a_missing_source_is_a_problem_until_it_is_made(admin, session):
    admin.create("/shovels/s", source_queue="ordres", destination_queue="out")
    eventually(lambda: "no queue 'ordres'" in admin.get("/shovels/s")["problem"])
    assert [row["name"] for row in admin.list("/queues")] == ["out"]
    session.send("ordres", "x")
    assert take(session.consumer("out"), 1) == ["x"]


def test_a_destination_may_be_on_another_router(tmp_path):
    with Network(tmp_path) as network:
        network.chain(a=750, b=750)
        admin = network.enter_context(Admin(network.routers["a"].url))
        network.session("a").send("in", "far")
        admin.create("/shovels/s", source_queue="in", destination_queue="q@b")
        assert take(network.session("b").consumer("q"), 1) == ["far"]
        admin.set("/shovels/s", destination_queue="q@nowhere")
        eventually(lambda: "no router 'nowhere'" in admin.get("/shovels/s")["problem"])
        assert not {"q@b", "q@nowhere"} & {row["name"] for row in admin.list("/queues")}
        admin.create("/queues/q@nowhere")
        network.session("a").send("in", "near")
        assert take(network.session("a").consumer("q@@nowhere"), 1) == ["near"]


def test_a_shown_url_keeps_its_password_only_for_the_same_host(admin, other):
    url = f"amqp://guest:guest@127.0.0.1:{other.port}"
    admin.create("/queues/in")
    admin.create("/shovels/s", source_queue="in", destination_queue="q", destination_url=url)
    shown = admin.get("/shovels/s")["shown_destination_url"]
    assert shown == url.replace(":guest@", ":(hidden)@")
    admin.set("/shovels/s", destination_url=f"{shown}?heartbeat=5")
    eventually(lambda: admin.get("/shovels/s")["state"] == "running")
    with pytest.raises(parleymq.PreconditionFailed, match="needs its password"):
        admin.set("/shovels/s", destination_url=shown.replace("127.0.0.1", "localhost"))
