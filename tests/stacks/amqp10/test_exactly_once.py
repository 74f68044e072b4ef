"""Receivers that settle second, and links that resume after a lost connection or a crash."""

import random

import pytest

import parleymq
from parleymq.swiftlets.kernel import time_share
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from parleymq.swiftlets.store.swiftlet import StoreSwiftlet
from testbed.amqp10 import ACCEPTED, RELEASED, body_of, condition, message
from testbed.waiting import eventually
from tests.support.small_budget import BUDGET

SECOND = {"snd_settle_mode": 0, "rcv_settle_mode": 1}
LASTING = {"durable": 2, "expiry_policy": "never"}


def test_the_router_settles_only_after_the_sender(connect, peer):
    handle = peer.sender("q", **SECOND)
    peer.transfer(handle, message(b"a"), delivery_tag=b"a")
    number = peer.transfer(handle, message(b"b"), delivery_tag=b"b")
    while (answer := peer.expect("disposition"))["first"] != number != answer["last"]:
        pass
    assert (answer["settled"], answer["state"]) == (False, ACCEPTED)
    peer.send("disposition", role=False, first=number, settled=True)
    peer.detach(handle, closed=False)
    resumed = connect().attach(False, "q", unsettled={b"a": None, b"b": None}, **SECOND)
    assert resumed["unsettled"] == {b"a": ACCEPTED}


def test_a_sender_that_resumes_after_a_crash_is_not_stored_twice(router_process, connect):
    peer = connect(router_process.port)
    peer.publish(peer.sender("q", **SECOND), message(b"once", True), delivery_tag=b"1")
    router_process.crash_and_restart()
    peer = connect(router_process.port)
    answer = peer.attach(False, "q", unsettled={b"1": None, b"2": None}, **SECOND)
    assert answer["unsettled"] == {b"1": ACCEPTED}
    resent = {"delivery_tag": b"1", "resume": True}
    assert peer.publish(answer["handle"], message(b"once", True), **resent) == ACCEPTED
    assert peer.publish(answer["handle"], message(b"new", True), delivery_tag=b"2") == ACCEPTED
    assert peer.bodies("q") == [b"once", b"new"]


def test_a_fresh_link_may_use_old_tags_again(connect):
    for body in (b"first run", b"second run"):
        peer = connect()
        peer.publish(peer.sender("q", **SECOND), message(body), delivery_tag=b"1")
    assert peer.bodies("q") == [b"first run", b"second run"]


def test_outcomes_that_do_not_fit_a_frame_are_marked_incomplete(connect, peer):
    handle = peer.sender("q", **SECOND)
    tags = [b"%032d" % number for number in range(40)]
    for tag in tags:
        peer.publish(handle, message(b"x"), delivery_tag=tag)
    answer = connect(max_frame_size=512).attach(False, "q", unsettled=dict.fromkeys(tags), **SECOND)
    assert answer["incomplete_unsettled"] and 0 < len(answer["unsettled"]) < 40


def test_a_receiver_resumes_each_kind_of_delivery(connect, peer):
    peer.fill("q", b"processed", b"in hand", b"lost on the way")
    old = connect()
    processed, in_hand, _ = old.drain(old.receiver("q", 0, LASTING, **SECOND))
    new = connect()
    theirs = {processed["delivery_tag"]: ACCEPTED, in_hand["delivery_tag"]: None}
    answer = new.attach(True, "q", LASTING, unsettled=theirs, **SECOND)
    assert condition(old.expect("detach")) == "amqp:link:stolen"
    assert answer["unsettled"] == {in_hand["delivery_tag"]: None}
    resumed, fresh = new.drain(answer["handle"])
    assert (body_of(resumed), resumed["resume"]) == (b"in hand", True)
    assert resumed["delivery_tag"] == in_hand["delivery_tag"]
    assert (body_of(fresh), fresh["resume"]) == (b"lost on the way", False)
    new.settle(resumed, settled=False, last=fresh["delivery_id"])
    assert new.expect("disposition")["settled"]
    new.detach(answer["handle"])
    assert peer.bodies("q") == []


def test_a_suspended_link_holds_its_messages_until_its_timeout(connect, peer):
    peer.fill("held", b"a")
    peer.fill("brief", b"b")
    gone = connect()
    gone.drain(gone.receiver("held", 0, {"timeout": 3600}, **SECOND))
    gone.drain(gone.receiver("brief", 0, {"timeout": 1}, **SECOND))
    gone.drop()
    assert eventually(lambda: peer.bodies("brief")) == [b"b"]
    assert peer.bodies("held") == []


def test_what_a_receiver_processed_is_not_delivered_again_after_a_crash(router_process, connect):
    peer = connect(router_process.port)
    peer.fill("q", b"processed", b"waiting", durable=True)
    processed, _ = peer.drain(peer.receiver("q", 0, LASTING, **SECOND))
    router_process.crash_and_restart()
    peer = connect(router_process.port)
    handle = peer.receiver(
        "q", 0, LASTING, unsettled={processed["delivery_tag"]: ACCEPTED}, **SECOND
    )
    assert list(map(body_of, peer.drain(handle))) == [b"waiting"]
    peer.detach(handle)
    assert peer.bodies("q") == [b"waiting"]


@pytest.mark.parametrize("seed", range(3))
def test_a_sender_that_loses_connections_at_random_is_stored_exactly_once(connect, peer, seed):
    chance = random.Random(seed)
    bodies = [b"%d" % number for number in range(60)]
    unsent, unsettled = list(bodies), {}
    while unsent or unsettled:
        sender = connect()
        answer = sender.attach(False, "q", unsettled=dict.fromkeys(unsettled), **SECOND)
        known = answer["unsettled"] or {}
        assert all(state == ACCEPTED for state in known.values())
        unsent = [body for body in unsettled if body not in known] + unsent
        size = chance.randrange(10)
        unsettled, unsent = dict.fromkeys(unsent[:size]), unsent[size:]
        frames = [sender.transfer_frame(0, message(body), delivery_tag=body) for body in unsettled]
        sent = b"".join(frames)
        sender.write(sent[: chance.randrange(2 * len(sent) + 1)])
        sender.drop()
    assert peer.bodies("q") == bodies


def test_no_new_delivery_follows_an_incomplete_map(connect, peer):
    handle = peer.sender("q", **SECOND)
    tags = [b"%032d" % number for number in range(20)]
    for tag in tags:
        peer.publish(handle, message(b"x"), delivery_tag=tag)
    other = connect(max_frame_size=512)
    answer = other.attach(False, "q", unsettled=dict.fromkeys(tags), **SECOND)
    other.transfer(answer["handle"], message(b"new"))
    assert condition(other.expect("detach")) == "amqp:illegal-state"
    assert other.drain(other.receiver("q", unsettled={}, incomplete_unsettled=True)) == []


def test_the_senders_own_outcome_is_echoed_and_settled(connect, peer):
    peer.publish(peer.sender("q", **SECOND), message(b"a"), delivery_tag=b"a")
    other = connect()
    handle = other.sender("q", unsettled={b"a": RELEASED}, **SECOND)
    other.transfer(handle, b"", delivery_tag=b"a", resume=True, state=RELEASED)
    answer = other.expect("disposition")
    assert (answer["settled"], answer["state"]) == (True, RELEASED)


def test_a_released_delivery_is_settled_before_its_tag_is_used_again(peer):
    peer.fill("q", b"a", durable=True)
    peer.receiver("q", credit=2, **SECOND)
    first = peer.expect("transfer")
    peer.settle(first, RELEASED, settled=False)
    assert peer.expect("disposition")["settled"]
    assert peer.expect("transfer")["delivery_tag"] == first["delivery_tag"]


def test_when_too_many_links_wait_to_be_resumed_new_ones_are_refused_and_none_is_forgotten(connect):
    with parleymq.Router(BUDGET) as router:
        peer = connect(router.port)
        for number in range(3000):
            answer = peer.attach(False, "q", name=str(number), **SECOND)
            if answer["target"] is None:
                break
            peer.publish(answer["handle"], message(b"once"), delivery_tag=b"1")
            peer.detach(answer["handle"], closed=False)
        options = {"name": "0", "unsettled": {b"1": None}} | SECOND
        assert connect(router.port).attach(False, "q", **options)["unsettled"] == {b"1": ACCEPTED}
        assert condition(peer.expect("detach")) == "amqp:resource-limit-exceeded"
        assert number > 2000


def test_a_message_that_waited_on_disk_is_stored_in_one_turn_with_its_outcome(connect, monkeypatch):
    for name in ("_LEAST_SECONDS", "_RESUMED_SECONDS", "_COST_PER_CHECK"):
        monkeypatch.setattr(time_share, name, 0)
    with parleymq.Router() as router:
        kernel, peer, outcomes = router.kernel, connect(router.port), []
        handle, payload = peer.sender("q", **SECOND), message(bytes(12 * 2**20), True)

        def look():
            if kernel.get(QueuesSwiftlet).host("/").queue("q").ready:
                outcomes.append(len(kernel.get(StoreSwiftlet).store.all("memo")))
            else:
                kernel.turn.call_later(0, look)

        router.call(lambda _: look())
        peer.transfer(handle, payload[:100_000], more=True)
        for at in range(100_000, len(payload), 100_000):
            part, more = payload[at : at + 100_000], at + 100_000 < len(payload)
            peer.send("transfer", handle=handle, payload=part, more=more)
        assert peer.expect("disposition")["state"] == ACCEPTED
        assert eventually(lambda: outcomes) == [1]
