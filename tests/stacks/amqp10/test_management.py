"""The `/management` node, for what RabbitMQ's own client does not ask of it."""

import pytest

from parleymq.stacks.amqp10.management_links import MAX_WAITING_RESPONSES
from parleymq.stacks.model.formats.amqp10.sections import (
    CORRELATION_ID,
    PROPERTIES,
    SUBJECT,
    VALUE,
    read_sections,
)
from parleymq.stacks.model.formats.amqp10.values import Described, Symbol, UInt
from testbed.amqp10 import condition, message, section


def request(method, path, body=None):
    return section(PROPERTIES, [7, None, path, method, "$me"]) + section(VALUE, body)


@pytest.fixture
def ask(peer):
    peer.receiver("/management", credit=1000)
    handle = peer.sender("/management")

    def ask(*parts):
        peer.transfer(handle, request(*parts), settled=True)
        response = read_sections(peer.expect("transfer")["payload"])
        assert response[PROPERTIES][CORRELATION_ID] == 7
        return int(response[PROPERTIES][SUBJECT]), response[VALUE]

    return ask


def test_the_router_names_an_exclusive_queue(connect, ask):
    status, queue = ask("POST", "/queues", {"exclusive": True})
    assert (status, queue["exclusive"], queue["name"][:8]) == (201, True, "amq.gen-")
    other = connect()
    other.fill(f"/queues/{queue['name']}", b"x")
    other.attach(True, f"/queues/{queue['name']}")
    assert condition(other.expect("detach")) == "amqp:resource-locked"


def test_arguments_apply_and_a_full_queue_rejects(peer, ask):
    arguments = {Symbol("x-max-length"): UInt(1), "x-overflow": Symbol("reject-publish")}
    assert [ask("PUT", "/queues/q", {"arguments": arguments})[0] for _ in range(2)] == [201, 200]
    handle = peer.sender("/queues/q")
    assert [peer.publish(handle, message(b"x")).name for _ in range(2)] == ["accepted", "rejected"]
    assert peer.publish(handle, message(b"x"))["error"]["info"] == {
        "queue": "q",
        "reason": "maxlen",
    }


def test_a_waiting_consumer_of_a_single_active_queue_can_drain(peer, ask):
    ask("PUT", "/queues/q", {"arguments": {"x-single-active-consumer": True}})
    peer.fill("/queues/q", b"for the first")
    first, second = (peer.receiver("/queues/q", name=name) for name in "12")
    assert (len(peer.drain(second)), len(peer.drain(first))) == (0, 1)


def test_deleting_a_queue_detaches_its_receivers(connect, ask):
    reader = connect()
    reader.fill("q", b"unsettled")
    reader.drain(reader.receiver("q"))
    assert ask("DELETE", "/queues/q") == (200, {"message_count": 0})
    assert condition(reader.expect("detach")) == "amqp:resource-deleted"


@pytest.mark.parametrize(
    ("parts", "status", "words"),
    [
        (("GET", "/queues/missing"), 404, "missing"),
        (("PUT", "/queues/amq.mine", {}), 403, "reserved"),
        (("PUT", "/queues/q", {"durabel": True}), 400, "durabel"),
        (("PUT", "/queues/q", {"durable": "yes"}), 400, "durable"),
        (("PUT", "/queues/q", [1]), 400, "map"),
        (("PUT", "/queues/q", {"arguments": {"a": Described(1, 2)}}), 400, "Described"),
        (("PUT", "/exchanges/amq.topic", {"type": "direct"}), 409, "type"),
        (("PUT", "/exchanges/x", {"type": "odd"}), 400, "odd"),
        (("POST", "/bindings", {"source": "amq.topic"}), 400, "destination_queue"),
        (("DELETE", "/bindings/nonsense"), 400, "src"),
        (("PATCH", "/"), 400, "PATCH"),
    ],
)
def test_a_bad_request_is_told_why(ask, parts, status, words):
    found, text = ask(*parts)
    assert found == status and words in text


def test_responses_that_nobody_takes_are_bounded(peer):
    handle, asked = peer.sender("/management"), request("GET", "/queues/q")
    assert condition(peer.publish(handle, asked)) == "amqp:precondition-failed"
    peer.receiver("/management")
    outcomes = [peer.publish(handle, asked).name for _ in range(MAX_WAITING_RESPONSES + 1)]
    assert outcomes == ["accepted"] * MAX_WAITING_RESPONSES + ["rejected"]


@pytest.mark.parametrize(("query", "body"), [("?if-empty=true", None), ("", {"if_empty": True})])
def test_a_condition_on_a_deletion_is_refused_and_not_dropped(peer, ask, query, body):
    peer.fill("q", b"kept")
    assert ask("DELETE", f"/queues/q{query}", body)[0] == 400
    assert peer.bodies("q") == [b"kept"]
