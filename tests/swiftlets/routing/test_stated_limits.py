"""Limits in docs/networks.md, at their values and just past them."""

import pytest

import parleymq
from parleymq.swiftlets.kernel.kernel import StartError


def labelled(count, length):
    return {"labels": {f"l{number}": "x" * length for number in range(count)}}


def costing(cost):
    return {"links": [{"url": "smqp://127.0.0.1:1", "cost": cost}]}


def test_the_most_labels_reach_a_neighbour(network):
    network.start("a", config={"routing": labelled(32, 255)})
    network.start("b", "a")
    network.linked("a", "b")
    assert dict(network.view("b", "a").labels) == labelled(32, 255)["labels"]


@pytest.mark.parametrize(
    ("routing", "limit"),
    [(labelled(33, 1), 32), (labelled(1, 256), 255), (costing(0), 65535), (costing(65536), 65535)],
)
def test_settings_past_a_limit_are_refused(network, routing, limit):
    with pytest.raises(StartError, match=str(limit)):
        network.start("a", config={"routing": routing})


def test_a_remote_queues_name(network):
    network.start("a")
    network.start("b", "a")
    network.linked("a", "b")
    network.session("a").send("q" * 253 + "@b", "far")
    assert network.session("b").consumer("q" * 253).receive(30).body == "far"
    with pytest.raises(parleymq.LimitExceeded, match="255"):
        network.session("a").send("q" * 254 + "@b", "far")
