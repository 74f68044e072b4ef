"""What an attach, a message or a request asks for is done, or refused with the reason."""

import pytest

from parleymq.stacks.model.formats.amqp10.sections import DATA, MESSAGE_ANNOTATIONS
from parleymq.stacks.model.formats.amqp10.values import Described, Symbol, ULong
from testbed.amqp10 import ACCEPTED, condition, section

EXCHANGE = "/exchanges/amq.direct/key"


def filtered(descriptor, value):
    return {"filter": {Symbol("f"): Described(descriptor, value)}}


def dynamic(name, value):
    return {"dynamic": True, "dynamic_node_properties": {Symbol(name): value}}


def copied_to(keys):
    return section(MESSAGE_ANNOTATIONS, {Symbol("x-cc"): keys}) + section(DATA, b"x")


@pytest.mark.parametrize(
    ("address", "source", "reason"),
    [
        ("q", filtered(Symbol("amqp:sql-filter"), "n = 1"), "is not a stream"),
        ("q", filtered(ULong(0x174), {"n": 1}), "is not a stream"),
        ("q", filtered(Symbol("rabbitmq:stream-offset-spec"), "last"), "is not a stream"),
        ("q", filtered(Symbol("com.microsoft:session-filter"), "s"), "filter 'f' is not supported"),
        ("q", {"filter": {Symbol("jms-selector"): "n = 1"}}, "must be a described value"),
        ("q", {"distribution_mode": "browse"}, "distribution-mode 'browse' is unknown"),
        ("q", dynamic("durable", True) | {"dynamic": False}, "is not dynamic"),
        ("topic:t", {"expiry_policy": "never"}, "ends with its link"),
        ("topic:t", {"durable": 2, "timeout": 60}, "ends with its link"),
        (EXCHANGE, {"durable": 2, "expiry_policy": "never"}, "ends with its link"),
        (EXCHANGE, {"capabilities": ["shared"]}, "shared or no-local"),
        (EXCHANGE, filtered(Symbol("apache.org:no-local-filter:list"), []), "shared or no-local"),
        (None, {"dynamic": True, "expiry_policy": "never"}, "ends with its link"),
        (None, dynamic("lifetime-policy", Described(ULong(0x2D), [])), "delete-on-close"),
        (None, dynamic("x-max-length", 1), "'x-max-length' is not supported"),
    ],
)
def test_a_source_that_cannot_be_honoured_is_refused(peer, session, address, source, reason):
    session.send("q", "")
    assert peer.attach(True, address, source)["source"] is None
    assert reason in peer.expect("detach")["error"]["description"]


def test_the_answer_states_only_what_holds(peer):
    asked = filtered(Symbol("example.com:colour"), "red") | {"durable": 2}
    source = peer.attach(True, "topic:t", asked)["source"]
    assert (source["filter"], source["durable"]) == (None, 0)
    assert peer.attach(True, None, dynamic("lifetime-policy", Described(ULong(0x2B), [])))["source"]


def test_x_cc_gives_more_routing_keys(peer):
    for queue in "abc":
        peer.fill(queue)
    handle = peer.sender("/queues/a")
    for payload in (copied_to(["b", "a"]), copied_to(["b", "a"]), section(DATA, b"x")):
        assert peer.publish(handle, payload) == ACCEPTED
    assert condition(peer.publish(handle, copied_to("b"))) == "amqp:precondition-failed"
    assert condition(peer.publish(peer.sender("a"), copied_to(["b"]))) == "amqp:not-implemented"
    assert [len(peer.bodies(queue)) for queue in "abc"] == [3, 2, 0]
