import gzip
import struct

import pytest

from parleymq.stacks.stream.engine.codes import Code
from parleymq.swiftlets.broker.swiftlet import BrokerSwiftlet
from testbed import stream
from testbed.stream import FIRST, LAST, NEXT, entry, messages_in, publish_frame

PLAIN = entry(b"a") + entry(b"b")


def batch(kind=0x90, count=2, plain_bytes=10):
    data = gzip.compress(PLAIN, mtime=0)
    return struct.pack(">BHII", kind, count, plain_bytes, len(data)) + data


def read_all(peer, name, count):
    peer.ok("subscribe", subscription=9, stream=name, start=FIRST, credit=10)
    return peer.receive(count)


def test_frames_of_any_size_and_cut_are_stored_in_order(peer, name):
    messages = [b"", b"a", b"b" * 3000, b"c" * 900_000, b"d"]
    frames = b"".join(publish_frame(0, [entry(m)], at) for at, m in enumerate(messages))
    for at in range(0, 60, 7):
        peer.socket.sendall(frames[at : at + 7])
    peer.socket.sendall(frames[63:])
    assert peer.confirmed(5) == [0, 1, 2, 3, 4]
    assert read_all(peer, name, 5) == dict(enumerate(messages))


def test_a_large_frame_is_stored_in_chunks_of_the_stated_size(peer, name):
    peer.publish([b"x" * 100_000] * 10)
    peer.ok("subscribe", stream=name, start=FIRST, credit=5)
    assert [peer.expect("deliver")["entries"] for _ in range(5)] == [2] * 5


def test_more_messages_than_a_chunk_can_count_come_in_one_frame(peer, name):
    for _ in range(2):
        peer.publish([b""] * 66_000)
    assert len(read_all(peer, name, 132_000)) == 132_000


def test_a_publish_frame_may_be_over_the_agreed_size(peer, name):
    peer.publish([b"x" * 1000] * 3000)
    assert len(read_all(peer, name, 3000)) == 3000


def test_chunks_grow_with_their_stream(peer, name):
    peer.publish([b"a"] * 1000)
    peer.ok("subscribe", stream=name, start=FIRST, credit=4)
    assert [peer.expect("deliver")["entries"] for _ in range(4)] == [128, 128, 256, 488]
    assert peer.ok("resolve_offset_spec", stream=name, start=LAST)["start"][1] == 512


def test_a_named_publisher_s_repeats_are_confirmed_and_stored_once(connect, peer, name):
    for each in (peer, other := connect()):
        each.ok("declare_publisher", publisher=1, reference="p", stream=name)
    assert peer.ok("query_publisher_sequence", reference="p", stream=name)["sequence"] == 0
    peer.publish([b"0", b"1"], 0, publisher=1)
    other.publish([b"1", b"2"], 1, publisher=1)
    peer.publish([b"2"], 2, publisher=1)
    peer.publish([b"last"], 2**64 - 1, publisher=1)
    assert other.ok("query_publisher_sequence", reference="p", stream=name)["sequence"] == 2**64 - 1
    assert list(read_all(peer, name, 4).values()) == [b"0", b"1", b"2", b"last"]


def test_messages_sequences_and_offsets_outlive_a_kill(router_process):
    with stream.connect(router_process.port) as peer:
        peer.ok("create", stream="s")
        peer.ok("declare_publisher", reference="p", stream="s")
        peer.publish([b"a", b"b"])
        peer.send("store_offset", reference="c", stream="s", offset=1)
        peer.ok("close")
    with stream.connect(router_process.crash_and_restart().port) as peer:
        peer.ok("declare_publisher", reference="p", stream="s")
        peer.publish([b"b", b"c"], 2)
        assert peer.ok("query_offset", reference="c", stream="s")["offset"] == 1
        assert read_all(peer, "s", 3) == {0: b"a", 1: b"b", 2: b"c"}


def test_a_sub_entry_batch_takes_an_offset_for_each_message(peer, name):
    peer.socket.sendall(publish_frame(0, [batch(), entry(b"c")]))
    assert peer.confirmed(2) == [1, 2]
    peer.ok("subscribe", stream=name, start=FIRST, credit=1)
    chunk = peer.expect("deliver")
    assert (chunk["entries"], chunk["records"], chunk["data"]) == (2, 3, batch() + entry(b"c"))


@pytest.mark.parametrize(
    "wrong", [{"kind": 0xD0}, {"count": 0}, {"count": 3}, {"plain_bytes": 2**31}], ids=str
)
def test_an_impossible_batch_is_refused_with_the_rest_of_its_frame(peer, name, wrong):
    peer.socket.sendall(publish_frame(0, [entry(b"a"), batch(**wrong), entry(b"c")]))
    assert peer.refused() == [(2, Code.PRECONDITION_FAILED), (3, Code.PRECONDITION_FAILED)]
    assert peer.confirmed(1) == [1]
    assert read_all(peer, name, 1) == {0: b"a"}


def test_an_unknown_publisher_is_told_of_each_message(peer):
    peer.socket.sendall(publish_frame(5, [entry(b"a"), batch()]))
    assert peer.refused() == [(at, Code.PUBLISHER_DOES_NOT_EXIST) for at in (1, 2)]


def test_a_block_holds_publishes_and_what_follows_them_but_not_consumers(router, peer, name):
    def block(reason):
        router.call(lambda k: k.turn.call(k.get(BrokerSwiftlet).block_publishers, reason))

    peer.publish([b"a"])
    block("the disk is full")
    try:
        peer.socket.sendall(publish_frame(0, [entry(b"b")], 2))
        peer.send("delete_publisher")
        assert read_all(peer, name, 1) == {0: b"a"}
        assert not peer.has_heard("publish_confirm")
    finally:
        block("")
    assert peer.confirmed(1) == [2]
    assert peer.expect("delete_publisher_response")["code"] == Code.OK
    assert peer.receive(1) == {1: b"b"}


@pytest.mark.parametrize(
    ("start", "offset"), [(FIRST, 0), (LAST, 1), (NEXT, 2), ((4, 1), 1), ((4, 99), 2), ((5, 1), 0)]
)
def test_a_subscription_starts_where_its_start_resolves_to(peer, name, start, offset):
    peer.publish([b"a" * 100_000])
    peer.publish([b"b" * 100_000])
    assert peer.ok("resolve_offset_spec", stream=name, start=start)["start"] == (4, offset)
    peer.ok("subscribe", stream=name, start=start, credit=1)
    peer.publish([b"c"])
    assert peer.expect("deliver")["offset"] == offset


def test_a_credit_pays_for_one_chunk(peer, name):
    peer.ok("exchange_command_versions", commands=[(8, 1, 2)])
    peer.ok("subscribe", stream=name, start=NEXT, credit=1)
    peer.publish([b"a"])
    assert messages_in(peer.expect("deliver")) == {0: b"a"}
    peer.publish([b"b"])
    assert not peer.has_heard("deliver")
    peer.send("credit", credit=1)
    chunk = peer.expect("deliver")
    assert (messages_in(chunk), chunk["committed_chunk"]) == ({1: b"b"}, 1)


def test_a_subscriber_that_does_not_read_gets_everything_later(connect, peer, name):
    slow = connect()
    slow.ok("subscribe", stream=name, start=NEXT, credit=60_000)
    for _ in range(30):
        peer.publish([b"x" * 1_000_000])
    assert list(slow.receive(30)) == list(range(30))


@pytest.mark.parametrize(("unfiltered", "wanted"), [("false", [1, 3]), ("true", [1, 2, 3])])
def test_chunks_without_a_wanted_filter_value_are_skipped(peer, name, unfiltered, wanted):
    for value in (b"red", b"blue", None, b"blue"):
        peer.publish([b"m"], filter_values=value and [value])
    properties = {"filter.0": "blue", "match-unfiltered": unfiltered}
    peer.ok("subscribe", stream=name, start=FIRST, credit=10, properties=properties)
    assert list(peer.receive(len(wanted))) == wanted


def test_deleting_a_stream_tells_each_connection_once(connect, peer, name):
    for number in (0, 1):
        peer.ok("subscribe", subscription=number, stream=name, start=NEXT)
    connect().ok("delete", stream=name)
    assert peer.expect("metadata_update") == {"code": Code.STREAM_NOT_AVAILABLE, "stream": name}
    assert not peer.has_heard("metadata_update")
    assert peer.code("delete_publisher") is Code.PUBLISHER_DOES_NOT_EXIST
    assert peer.code("unsubscribe") is Code.SUBSCRIPTION_ID_DOES_NOT_EXIST
