import collections
import time

import pytest
from pika.spec import Basic, Exchange, Queue

from testbed.amqp091 import refusal_of
from testbed.waiting import eventually


def exchange_is_gone(peer, name="x"):
    return refusal_of(peer.call, Exchange.Declare(exchange=name, passive=True)) == ("channel", 404)


def test_direct_routes_by_key_and_once_to_each_queue(peer):
    peer.exchange()
    peer.bind(peer.queue("a"), key="one")
    peer.bind("a", key="one", arguments={"another": "binding"})
    peer.bind(peer.queue("b"), key="two")
    for key in ("one", "two", "three"):
        peer.publish(key.encode(), key, "x")
    assert (peer.drain("a"), peer.drain("b")) == ([b"one"], [b"two"])


def test_fanout_ignores_keys_and_follows_unbinding(peer):
    peer.exchange(kind="fanout")
    peer.bind(peer.queue("a"), key="one")
    peer.bind(peer.queue("b"))
    peer.publish(b"1", "any", "x")
    peer.call(Queue.Unbind(queue="a", exchange="x", routing_key="one"))
    peer.publish(b"2", "any", "x")
    assert (peer.drain("a"), peer.drain("b")) == ([b"1"], [b"1", b"2"])


def test_topic_wildcards(peer):
    keys = ["", "a", "b", "a.b", "a.b.c", "a..c", "a.", "."]
    expected = {
        "#": keys,
        "*": ["a", "b"],
        "": [""],
        "a.*": ["a.b", "a."],
        "a.#": ["a", "a.b", "a.b.c", "a..c", "a."],
        "#.c": ["a.b.c", "a..c"],
        "a.*.c": ["a.b.c", "a..c"],
        "#.#.b.#": ["b", "a.b", "a.b.c"],
        "*.*": ["a.b", "a.", "."],
        "a*": [],
    }
    peer.exchange(kind="topic")
    for pattern in expected:
        peer.bind(peer.queue(f"q{pattern}"), key=pattern or "", arguments={"n": 1})
    for key in keys:
        peer.publish(key.encode(), key, "x")
    assert {p: [body.decode() for body in peer.drain(f"q{p}")] for p in expected} == expected


@pytest.mark.parametrize(
    ("binding", "expected"),
    [
        ({"a": 1, "b": "two"}, [b"both"]),
        ({"x-match": "any", "a": 1, "b": "two"}, [b"a", b"both"]),
        ({"x-match": "all", "x-c": 3}, [b"none", b"a", b"both", b"other", b"x"]),
        ({"x-match": "any", "x-c": 3}, []),
        ({"x-match": "all-with-x", "x-c": 3}, [b"x"]),
        ({"x-match": "any-with-x", "x-c": 3, "b": "two"}, [b"both", b"x"]),
        ({"a": None}, [b"a", b"both", b"other"]),
    ],
)
def test_headers(peer, binding, expected):
    peer.bind(peer.queue(), peer.exchange(kind="headers"), arguments=binding)
    peer.publish(b"none", exchange="x")
    peer.publish(b"a", exchange="x", headers={"a": 1})
    peer.publish(b"both", exchange="x", headers={"a": 1, "b": "two"})
    peer.publish(b"other", exchange="x", headers={"a": True})
    peer.publish(b"x", exchange="x", headers={"x-c": 3})
    assert peer.drain() == expected


def test_consistent_hash_keeps_a_key_together_and_follows_weights(peer):
    peer.exchange(kind="x-consistent-hash")
    peer.bind(peer.queue("light"), key="1")
    peer.bind(peer.queue("heavy"), key="3")
    for number in [*range(200)] * 2:
        peer.publish(b"%d" % number, f"key{number}", "x")
    light, heavy = (collections.Counter(peer.drain(name)) for name in ("light", "heavy"))
    assert set((light + heavy).values()) == {2}
    assert not light & heavy
    assert len(light) + len(heavy) == 200
    assert 25 < len(light) < 75


@pytest.mark.parametrize("arguments", [{"hash-header": "h"}, {"hash-property": "message_id"}])
def test_consistent_hash_of_something_else_than_the_key(peer, arguments):
    peer.exchange(kind="x-consistent-hash", arguments=arguments)
    for name in "ab":
        peer.bind(peer.queue(name), key="1")
    for number in range(40):
        peer.publish(b"same", f"key{number}", "x", headers={"h": "1"}, message_id="1")
        peer.publish(b"varied", "key", "x", headers={"h": f"{number}"}, message_id=f"{number}")
    held = [peer.drain(name) for name in "ab"]
    assert sorted(bodies.count(b"same") for bodies in held) == [0, 40]
    assert all(b"varied" in bodies for bodies in held)


def test_exchanges_bound_in_a_ring_deliver_once(peer):
    peer.exchange("x", "fanout")
    peer.exchange("inner", "topic", internal=True)
    peer.call(Exchange.Bind(destination="inner", source="x"))
    peer.call(Exchange.Bind(destination="x", source="inner", routing_key="#"))
    peer.bind(peer.queue(), "inner", "a.*")
    peer.publish(b"1", "a.b", "x")
    assert peer.take().method.exchange == "x"
    peer.call(Exchange.Unbind(destination="inner", source="x"))
    peer.publish(b"2", "a.b", "x")
    assert peer.drain() == []


def test_an_alternate_exchange_takes_what_matches_nothing(peer):
    peer.exchange(arguments={"alternate-exchange": "rest"})
    peer.bind(peer.queue(), key="known")
    peer.publish(b"returned", "unknown", "x", mandatory=True)
    assert peer.next(Basic.Return).body == b"returned"
    peer.bind(peer.queue("others"), peer.exchange("rest", "fanout"))
    peer.publish(b"1", "known", "x", mandatory=True)
    peer.publish(b"2", "unknown", "x", mandatory=True)
    assert (peer.drain(), peer.drain("others"), list(peer.events)) == ([b"1"], [b"2"], [])


def test_an_auto_delete_exchange_goes_with_its_last_binding(peer):
    peer.exchange(auto_delete=True)
    peer.bind(peer.queue("a"))
    peer.bind(peer.queue("b"))
    peer.call(Queue.Unbind(queue="a", exchange="x"))
    assert not exchange_is_gone(peer)
    peer.call(Queue.Delete(queue="b"))
    eventually(lambda: exchange_is_gone(peer))


def test_a_redeclared_exchange_has_no_old_bindings(peer):
    peer.bind(peer.queue(), peer.exchange(kind="fanout"))
    peer.publish(b"1", exchange="x")
    peer.call(Exchange.Delete(exchange="x"))
    peer.exchange(kind="fanout")
    peer.publish(b"2", exchange="x")
    peer.bind()
    peer.publish(b"3", exchange="x")
    assert peer.drain() == [b"1", b"3"]


def test_cc_and_bcc_add_keys_and_bcc_is_hidden(peer):
    for name in ("q", "copy", "blind"):
        peer.queue(name)
    peer.publish(b"1", headers={"CC": ["copy", "q"], "BCC": ["blind"]})
    for name in ("q", "copy", "blind"):
        message = peer.take(name)
        assert (message.method.routing_key, message.headers) == ("q", {"CC": ["copy", "q"]})
        assert peer.get(name) is None


def test_all_keys_travel_together(peer):
    peer.exchange(arguments={"alternate-exchange": "amq.fanout"})
    peer.bind(peer.queue("others"), "amq.fanout")
    peer.call(Exchange.Bind(destination=peer.exchange("next"), source="x", routing_key="copy"))
    peer.bind(peer.queue(), "next", "main")
    peer.publish(b"1", "main", "x", headers={"CC": ["copy"]})
    assert (peer.drain(), peer.drain("others")) == ([b"1"], [])


def test_delayed_messages_come_in_the_order_of_their_times(ours):
    ours.exchange(kind="x-delayed-message", arguments={"x-delayed-type": "topic"})
    ours.bind(ours.queue(), key="a.#")
    ours.consume(no_ack=True)
    began = time.time()
    for delay in (0, 900, 300):
        ours.publish(b"", "a.b", "x", headers={"x-delay": delay})
    assert [ours.next().headers["x-delay"] for _ in range(3)] == [0, -300, -900]
    assert time.time() - began >= 0.89


@pytest.mark.parametrize("arguments", [{}, {"x-delayed-type": "x-delayed-message"}])
def test_a_delaying_exchange_needs_a_type(ours, arguments):
    assert refusal_of(ours.exchange, "x", "x-delayed-message", arguments) == ("channel", 406)
