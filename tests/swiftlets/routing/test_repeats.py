"""A message that can reach its queue twice is flagged as redelivered the second time."""

import shutil

import pytest

from testbed.proxy import DOWN, Proxy
from testbed.waiting import eventually
from tests.support.networks import take


@pytest.mark.parametrize("middle", [400, 750])
def test_a_backlog_in_a_copied_folder_is_flagged_at_the_far_end(network, tmp_path, middle):
    network.chain(a=0, b=middle, c=0)
    network.routers["b"].stop()
    network.linked("a", "c", False)
    network.session("a").send("orders@c", "twice")
    shutil.copytree(tmp_path / "a", tmp_path / "copy")
    network.start("b", "a", release=middle)
    orders = network.session("c").consumer("orders")
    first = orders.receive(30)
    first.ack()
    network.start("a", data=tmp_path / "copy")
    network.session("a").send("orders@c", "new")
    messages = [first, orders.receive(30), orders.receive(30)]
    assert [(each.body, each.redelivered, each.fields) for each in messages] == [
        ("twice", False, {}),
        ("twice", True, {}),
        ("new", False, {}),
    ]


def test_what_a_forgotten_neighbour_had_not_confirmed_is_flagged(network):
    network.chain(c=0, b=0)
    proxy = network.enter_context(Proxy(network.routers["b"].port))
    network.start("a", proxy.url)
    network.linked("a", "c")
    proxy.stall(DOWN)
    network.session("a").send("orders@c", "twice")
    orders = network.session("c").consumer("orders")
    assert take(orders, 1) == ["twice"]
    network.routers["b"].stop()
    proxy.cut()
    network.routing("a", "add_link", "direct", network.routers["c"].url)
    eventually(lambda: network.view("a", "c").via == "c" and not network.view("a", "b").reachable)
    network.routing("a", "forget", "b")
    again = orders.receive(30)
    assert (again.body, again.redelivered) == ("twice", True)


def test_what_is_resent_to_a_router_with_an_emptied_folder_is_flagged(network, tmp_path):
    proxy = network.enter_context(Proxy(network.start("b").port))
    network.start("a", proxy.url, routing_redial_ms=50)
    network.linked("a", "b")
    proxy.stall(DOWN)
    network.session("a").send("orders@b", "twice")
    assert take(network.session("b").consumer("orders"), 1) == ["twice"]
    network.start("b", data=tmp_path / "empty")
    proxy.cut()
    proxy.resume()
    assert network.session("b").consumer("orders").receive(30).redelivered
