"""Windows, credit, transfers of several frames, outcomes, and the names of links."""

import random

import pytest

from parleymq.stacks.amqp10.incoming_link import CREDIT
from parleymq.stacks.amqp10.performatives import make
from parleymq.stacks.model.formats.amqp10.sections import (
    DELIVERY_COUNT,
    HEADER,
    MESSAGE_ANNOTATIONS,
    read_sections,
)
from parleymq.stacks.model.formats.amqp10.values import UInt
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from testbed import amqp091
from testbed.amqp10 import ACCEPTED, RELEASED, SERIAL, body_of, condition, frame, message
from testbed.waiting import eventually


def delivery_count(transfer):
    header = read_sections(transfer["payload"]).get(HEADER)
    return (header and header[DELIVERY_COUNT]) or 0


def test_credit_bounds_deliveries_and_counts_those_on_their_way(peer):
    peer.fill("q", *(b"%d" % n for n in range(10)))
    handle = peer.receiver("q", credit=2)
    assert [body_of(peer.expect("transfer")) for _ in range(2)] == [b"0", b"1"]
    peer.flow(handle, 3, delivery_count=0)
    assert body_of(peer.expect("transfer")) == b"2"
    peer.flow(handle, 0, echo=True)
    flow = peer.expect("flow")
    assert (flow["delivery_count"], flow["link_credit"], flow["available"]) == (3, 0, 7)


@pytest.mark.parametrize(("credit", "sent"), [(0, 0), (2, 2), (3, 3), (50, 3)])
def test_drain_uses_up_the_credit(peer, credit, sent):
    peer.fill("q", b"a", b"b", b"c")
    handle = peer.receiver("q")
    assert len(peer.drain(handle, credit)) == sent
    assert peer.received[handle] == credit
    peer.fill("q", b"no credit for this")


def test_the_session_window_stops_a_delivery_between_two_frames(connect, peer):
    body = random.Random(1).randbytes(5000)
    peer.fill("q", body, b"next")
    small = connect(window=3, max_frame_size=512)
    small.receiver("q", credit=2)
    frames = []
    while not frames or frames[-1]["delivery_id"] == 0:
        if frames and len(frames) % 3 == 0:
            small.flow(incoming_window=0, echo=True)
            small.expect("flow")
            small.flow()
        frames.append(small.expect("transfer"))
    assert b"".join(f["payload"] for f in frames) == message(body) + message(b"next")
    assert small.largest_frame <= 512


def test_a_link_that_detaches_in_mid_delivery_leaves_the_session_usable(connect, peer):
    peer.fill("q", bytes(5000))
    small = connect(window=1, max_frame_size=512)
    handle = small.receiver("q", credit=1)
    assert small.expect("transfer")["more"]
    small.detach(handle)
    small.window = 100
    small.flow()
    small.sync()
    assert peer.bodies("q") == [bytes(5000)]


@pytest.mark.parametrize("seed", range(3))
def test_links_interleave_their_frames_and_may_abort(peer, seed):
    chance = random.Random(seed)
    handles = {peer.sender(f"q{n}"): f"q{n}" for n in range(3)}
    kept, unfinished = {handle: [] for handle in handles}, {}
    for _ in range(200):
        handle = chance.choice(list(handles))
        if handle not in unfinished:
            body = chance.randbytes(chance.randrange(300))
            peer.transfer(handle, b"", more=True, settled=True)
            unfinished[handle] = body, message(body)
            continue
        body, rest = unfinished.pop(handle)
        size = chance.randrange(200)
        aborted, more = chance.random() < 0.15, size < len(rest)
        peer.send("transfer", handle=handle, payload=rest[:size], more=more, aborted=aborted)
        if more and not aborted:
            unfinished[handle] = body, rest[size:]
        elif not aborted:
            kept[handle].append(body)
    assert {handle: peer.bodies(queue) for handle, queue in handles.items()} == kept


def test_ids_wrap_and_confirms_come_as_ranges(connect):
    peer = connect(first_id=SERIAL - 1)
    handle = peer.sender("q")
    peer.write(b"".join(peer.transfer_frame(handle, message(b"x")) for _ in range(4)))
    answers = [peer.expect("disposition") for _ in range(2)]
    assert [(a["first"], a["last"]) for a in answers] == [(SERIAL - 1, SERIAL), (0, 1)]


def test_credit_is_renewed_for_a_sender_that_settles_first(peer):
    handle = peer.sender("q", snd_settle_mode=1)
    for _ in range(3):
        burst = [
            peer.transfer_frame(handle, message(b"x"), settled=True) for _ in range(CREDIT // 2 + 1)
        ]
        peer.write(b"".join(burst))
        assert peer.expect("flow")["link_credit"] == CREDIT
    assert len(peer.bodies("q")) == 3 * len(burst)


@pytest.mark.parametrize(
    ("state", "count"),
    [
        (RELEASED, 0),
        (make("modified"), 0),
        (make("modified", delivery_failed=True), 1),
        (None, 1),
    ],
)
def test_outcomes_that_return_a_message_keep_its_place(peer, state, count):
    peer.fill("q", b"first", b"second")
    handle = peer.receiver("q", credit=1)
    peer.settle(peer.expect("transfer"), state)
    again, _ = peer.drain(handle)
    assert (body_of(again), delivery_count(again)) == (b"first", count)


@pytest.mark.parametrize("state", [make("rejected"), make("modified", undeliverable_here=True)])
def test_outcomes_that_refuse_a_message_make_it_a_dead_letter(router, peer, state):
    peer.fill("q", b"bad")
    handle = peer.receiver("q", credit=1)
    peer.settle(peer.expect("transfer"), state)
    assert peer.drain(handle) == []
    assert eventually(lambda: peer.bodies("dead-letters")) == [b"bad"]


def test_a_message_that_is_undeliverable_here_is_never_dropped(router, peer):
    with amqp091.connect(router.port) as declarer:
        declarer.queue("plain", durable=True)
    peer.fill("/queues/plain", b"for another")
    for address in ("/queues/plain", "dead-letters"):
        handle = peer.receiver(address, credit=1)
        peer.settle(peer.expect("transfer"), make("modified", undeliverable_here=True))
        peer.detach(handle)
    assert peer.bodies("/queues/plain") == []
    assert peer.bodies("dead-letters") == [b"for another"]


@pytest.mark.parametrize("sender", ["1.0", "native"])
def test_a_modified_message_carries_the_receivers_annotations(peer, session, sender):
    peer.fill("q", b"a") if sender == "1.0" else session.producer("q").send(b"a")
    handle = peer.receiver("q")
    for notes in ({"x-why": "busy", "x-try": UInt(1)}, {"x-try": UInt(2), "reserved": 1}):
        peer.settle(*peer.drain(handle), make("modified", message_annotations=notes))
    (again,) = peer.drain(handle)
    assert read_sections(again["payload"])[MESSAGE_ANNOTATIONS] == {"x-why": "busy", "x-try": 2}


def test_settling_without_an_outcome_applies_the_default(peer):
    peer.fill("q", b"a")
    handle = peer.receiver("q", 1, {"default_outcome": ACCEPTED})
    transfer = peer.expect("transfer")
    peer.settle(transfer, make("received", section_number=0, section_offset=0), settled=False)
    peer.settle(transfer, None)
    peer.detach(handle)
    assert peer.bodies("q") == []


def test_a_range_spans_links_and_a_detach_returns_only_its_own(peer):
    peer.fill("a", b"a1", b"a2")
    peer.fill("b", b"b1", b"b2")
    one, two = peer.receiver("a"), peer.receiver("b")
    first, _, _, last = [peer.drain(handle, 1)[0] for handle in (one, two, one, two)]
    peer.settle(first, last=first["delivery_id"] + 1)
    peer.detach(one)
    assert (peer.bodies("a"), peer.bodies("b")) == ([b"a2"], [])
    peer.settle(last)
    peer.detach(two)
    assert peer.bodies("b") == []


@pytest.mark.parametrize("ending", ["drop", "end", "close"])
def test_what_is_unsettled_comes_back(connect, peer, ending):
    peer.fill("q", b"a", b"b")
    holder = connect()
    holder.drain(holder.receiver("q"))
    holder.drop() if ending == "drop" else holder.send(ending)
    peer.receiver("q", credit=2)
    again = [peer.expect("transfer") for _ in range(2)]
    assert [(body_of(t), delivery_count(t)) for t in again] == [(b"a", 1), (b"b", 1)]


def test_at_most_once_is_settled_when_sent(connect, peer):
    peer.fill("q", b"a")
    handle = peer.receiver("q", credit=1, snd_settle_mode=1)
    assert peer.expect("transfer")["settled"]
    peer.detach(handle)
    assert peer.bodies("q") == []


def test_a_message_over_the_receivers_limit_detaches_it_and_stays(peer):
    peer.fill("q", bytes(2000))
    peer.receiver("q", credit=5, max_message_size=1000)
    assert condition(peer.expect("detach")) == "amqp:link:message-size-exceeded"
    assert peer.bodies("q") == [bytes(2000)]


@pytest.mark.parametrize("name", ["", "orders", "3f2a-ß"])
def test_only_source_target_and_name_together_must_be_unique(connect, peer, name):
    first = peer.receiver("a", name=name)
    peer.receiver("b", name=name)
    peer.sender("a", name=name)
    peer.receiver("a", name=name + "2")
    connect().receiver("a", name=name)
    peer.sync()
    peer.send("attach", name=name, handle=9, role=True, source=make("source", address="a"))
    stolen = peer.expect("detach")
    assert (stolen["handle"], condition(stolen)) == (first, "amqp:link:stolen")
    assert peer.expect("attach")["name"] == name


def test_a_higher_priority_is_served_first(peer):
    peer.receiver("q", credit=5, name="low")
    high = peer.receiver("q", credit=5, name="high", properties={"rabbitmq:priority": 5})
    sender = peer.sender("q")
    for _ in range(2):
        peer.transfer(sender, message(b"x"), settled=True)
        assert peer.expect("transfer")["handle"] == high


def test_blocked_publishers_wait_while_their_connection_still_drains(router, peer):
    def block(reason):
        router.call(
            lambda kernel: kernel.turn.call(kernel.get(BrokerSwiftlet).block_publishers, reason)
        )

    peer.fill("old", b"drained")
    handle = peer.sender("q")
    block("the disk is nearly full")
    first = peer.transfer(handle, message(b"1"))
    peer.transfer(handle, message(b"2"))
    assert (peer.bodies("old"), peer.bodies("q")) == ([b"drained"], [])
    block("")
    answer = peer.expect("disposition")
    assert (answer["first"], answer["last"], answer["state"]) == (first, first + 1, ACCEPTED)
    assert peer.bodies("q") == [b"1", b"2"]


@pytest.mark.parametrize(
    ("address", "asked", "mode"),
    [("q", None, "move"), ("q", "copy", "copy"), ("topic:t", "move", "copy")],
)
def test_a_source_states_its_distribution_mode(peer, address, asked, mode):
    answer = peer.attach(True, address, {"distribution_mode": asked})
    assert answer["source"]["distribution_mode"] == mode


def test_a_flow_sets_the_next_incoming_id(peer):
    peer.send("flow", incoming_window=9, next_outgoing_id=77, outgoing_window=9, echo=True)
    assert peer.expect("flow")["next_incoming_id"] == 77


def test_nothing_follows_a_close(peer):
    handle = peer.receiver("q")
    windows = {"incoming_window": 9, "next_outgoing_id": 0, "outgoing_window": 9}
    drain = frame("flow", handle=handle, link_credit=1, drain=True, **windows)
    peer.write(drain + frame("open", container_id="again"))
    *_, last = iter(peer.read, None)
    assert last.name == "close"


def test_annotations_survive_a_crash_in_their_own_queue_alone(router_process, connect):
    peer = connect(router_process.port)
    lasting = {"durable": 2, "expiry_policy": "never"}
    handles = [peer.receiver("topic:t", 0, lasting, name=name) for name in "ab"]
    peer.fill("topic:t", b"shared", durable=True)
    peer.settle(*peer.drain(handles[0]), make("modified", message_annotations={"x-opt-tries": 1}))
    peer.detach(handles[0], closed=False)
    peer = connect(router_process.crash_and_restart().port)
    again = [peer.drain(peer.receiver("topic:t", 0, lasting, name=name))[0] for name in "ab"]
    notes = [read_sections(one["payload"]).get(MESSAGE_ANNOTATIONS) for one in again]
    assert notes == [{"x-opt-tries": 1}, None]


def test_many_unsettled_deliveries_come_back_in_order(connect, peer):
    bodies, sender = [b"%d" % number for number in range(500)], peer.sender("q")
    peer.write(b"".join(peer.transfer_frame(sender, message(b), settled=True) for b in bodies))
    handle = peer.receiver("q")
    assert len(peer.drain(handle)) == len(bodies)
    peer.detach(handle)
    handle = peer.receiver("q", len(bodies), name="again")
    assert [body_of(peer.expect("transfer")) for _ in bodies] == bodies
