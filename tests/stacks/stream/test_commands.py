import pytest

from parleymq.admin import Admin
from parleymq.stacks.stream.engine.codes import Code
from testbed import amqp091, stream
from testbed.stream import FIRST, NEXT, SINGLE

LONG = "r" * 257


def super_stream(name, count=2, **changes):
    partitions = [f"{name}-{at}" for at in range(count)]
    keys = [str(at) for at in range(count)]
    return {"name": name, "partitions": partitions, "binding_keys": keys} | changes


@pytest.mark.parametrize(
    "command",
    [
        *("declare_publisher", "query_publisher_sequence", "subscribe", "query_offset"),
        *("delete", "stream_stats", "resolve_offset_spec"),
    ],
)
def test_a_queue_is_no_stream(router, peer, command):
    with amqp091.connect(router.port) as other:
        other.queue("classic")
    for missing in ("missing", "classic"):
        assert peer.code(command, stream=missing, reference="r") is Code.STREAM_DOES_NOT_EXIST


@pytest.mark.parametrize(
    ("command", "fields", "code"),
    [
        ("create", {}, Code.STREAM_ALREADY_EXISTS),
        ("create", {"arguments": {"max-age": "1h"}}, Code.PRECONDITION_FAILED),
        ("create", {"stream": ""}, Code.PRECONDITION_FAILED),
        ("create", {"stream": "amq.s"}, Code.PRECONDITION_FAILED),
        ("create", {"stream": "s" * 300}, Code.PRECONDITION_FAILED),
        *(
            ("create", {"stream": "new", "arguments": {key: value}}, Code.PRECONDITION_FAILED)
            for key, value in {
                "max-age": "soon",
                "max-length-bytes": "much",
                "stream-filter-size-bytes": "15",
                "initial-cluster-size": "0",
                "queue-leader-locator": "near",
            }.items()
        ),
        ("declare_publisher", {}, Code.PRECONDITION_FAILED),
        ("declare_publisher", {"publisher": 1, "reference": LONG}, Code.PRECONDITION_FAILED),
        ("subscribe", {"properties": {"name": LONG}}, Code.PRECONDITION_FAILED),
        ("subscribe", {"properties": {"single-active-consumer": "true"}}, Code.PRECONDITION_FAILED),
        ("query_offset", {"reference": "r"}, Code.NO_OFFSET),
        ("partitions", {"super_stream": "missing"}, Code.STREAM_DOES_NOT_EXIST),
        ("route", {"super_stream": "missing"}, Code.STREAM_DOES_NOT_EXIST),
        ("delete_super_stream", {"name": "missing"}, Code.STREAM_DOES_NOT_EXIST),
    ],
)
def test_a_wrong_request_gets_its_code_and_the_connection_goes_on(
    peer, name, command, fields, code
):
    assert peer.code(command, **{"stream": name} | fields) is code
    peer.ok("subscribe", stream=name)
    assert peer.code("subscribe", stream=name) is Code.SUBSCRIPTION_ID_ALREADY_EXISTS


def test_credit_for_an_unknown_subscription_is_answered(peer):
    peer.send("credit", subscription=3, credit=1)
    code = Code.SUBSCRIPTION_ID_DOES_NOT_EXIST
    assert peer.expect("credit_response") == {"code": code, "subscription": 3}


def test_metadata_names_the_address_that_was_reached(router, peer, name):
    answer = peer.call("metadata", streams=[name, "missing"])
    assert answer["brokers"] == [(0, "127.0.0.1", router.port)]
    assert answer["streams"] == [(name, 1, 0, []), ("missing", 2, 0xFFFF, [])]


def test_stats_follow_the_stream(peer, name):
    assert set(dict(peer.ok("stream_stats", stream=name)["stats"]).values()) == {-1}
    peer.publish([b"a", b"b"])
    peer.publish([b"c", b"d"])
    stats = dict(peer.ok("stream_stats", stream=name)["stats"])
    wanted = ("first_chunk_id", "committed_chunk_id", "committed_offset")
    assert [stats[key] for key in wanted] == [0, 2, 3]


def test_a_super_stream_has_its_partitions_in_order_and_routes_by_key(peer):
    created = super_stream("orders", 12)
    peer.ok("create_super_stream", **created)
    assert peer.code("create_super_stream", **created) is Code.STREAM_ALREADY_EXISTS
    assert peer.ok("partitions", super_stream="orders")["streams"] == created["partitions"]
    assert peer.ok("route", super_stream="orders", key="11")["streams"] == ["orders-11"]
    assert peer.ok("route", super_stream="orders", key="12")["streams"] == []
    peer.ok("delete_super_stream", name="orders")
    assert peer.code("stream_stats", stream="orders-0") is Code.STREAM_DOES_NOT_EXIST


@pytest.mark.parametrize(
    "changes",
    [
        {"binding_keys": ["0"]},
        {"partitions": ["half-0", "half-0"]},
        {"partitions": ["half-0", "p" * 300]},
        {"arguments": {"max-age": "soon"}},
        {"count": 1001},
    ],
)
def test_a_refused_super_stream_leaves_nothing(peer, changes):
    refused = super_stream("half", **changes)
    assert peer.code("create_super_stream", **refused) is Code.PRECONDITION_FAILED
    assert peer.code("partitions", super_stream="half") is Code.STREAM_DOES_NOT_EXIST
    assert peer.code("stream_stats", stream="half-0") is Code.STREAM_DOES_NOT_EXIST


def answer_update(peer, active, start=(0, 0)):
    update = peer.expect("consumer_update")
    assert update["active"] == active
    peer.send("consumer_update_response", correlation=update["correlation"], code=1, start=start)


@pytest.mark.parametrize("ending", ["unsubscribe", "drop"])
def test_the_next_single_active_consumer_starts_where_it_says(connect, peer, name, ending):
    first, second = connect(), connect()
    for each in (first, second):
        each.ok("subscribe", stream=name, start=FIRST, credit=5, properties=SINGLE)
    answer_update(first, True)
    peer.publish([b"a" * 100_000])
    assert list(first.receive(1)) == [0]
    assert not second.has_heard("consumer_update") and not second.has_heard("deliver")
    first.ok("unsubscribe") if ending == "unsubscribe" else first.drop()
    peer.publish([b"b"])
    answer_update(second, True, (4, 1))
    assert second.receive(1) == {1: b"b"}


@pytest.mark.parametrize("ending", ["answer", "drop"])
def test_a_partition_moves_only_once_its_consumer_has_stepped_down(connect, peer, ending):
    peer.ok("create_super_stream", **super_stream(ending))
    first, second = connect(), connect()
    joining = {"stream": f"{ending}-1", "start": NEXT, "credit": 5}
    first.ok("subscribe", **joining, properties=SINGLE | {"super-stream": ending})
    answer_update(first, True)
    second.ok("subscribe", **joining, properties=SINGLE | {"super-stream": ending})
    assert peer.code("subscribe", **joining, properties=SINGLE) is Code.PRECONDITION_FAILED
    peer.ok("declare_publisher", stream=f"{ending}-1")
    peer.publish([b"a"])
    assert not second.has_heard("consumer_update") and not first.has_heard("deliver")
    answer_update(first, False) if ending == "answer" else first.drop()
    answer_update(second, True, FIRST)
    assert second.receive(1) == {0: b"a"}


def test_a_waiting_consumer_hears_of_a_deletion_and_is_not_activated(connect, peer, name):
    waiting = connect()
    for each in (peer, waiting):
        each.ok("subscribe", stream=name, properties=SINGLE)
    peer.ok("delete", stream=name)
    assert waiting.expect("metadata_update")["stream"] == name
    assert not waiting.has_heard("consumer_update")


NEEDED_RIGHTS = {
    "create": {"configure"},
    "declare_publisher": {"write"},
    "query_publisher_sequence": {"read", "write"},
    "subscribe": {"read"},
    "query_offset": {"read"},
    "stream_stats": {"read"},
    "resolve_offset_spec": {"read"},
    "partitions": {"read", "write"},
    "route": {"write"},
    "create_super_stream": set(),
    "delete_super_stream": set(),
    "delete": {"configure"},
}


@pytest.mark.parametrize("right", ["configure", "write", "read"])
def test_each_command_needs_its_right(router, peer, right):
    rights = {"configure": "", "write": "", "read": "", right: ".*"}
    with Admin(router.url) as admin:
        admin.import_definitions(
            {
                "users": [{"name": right, "password": "secret", "tags": []}],
                "permissions": [{"user": right, "vhost": "/", **rights}],
            }
        )
    peer.ok("create_super_stream", **super_stream(right))
    fields = super_stream(right) | {"stream": f"{right}-0", "super_stream": right, "reference": "r"}
    with stream.connect(router.port, right, "secret") as limited:
        limited.send("store_offset", **fields)
        code = limited.call("metadata", streams=[f"{right}-0"])["streams"][0][1]
        assert code == (Code.ACCESS_REFUSED if right == "configure" else Code.OK)
        assert peer.code("query_offset", **fields) is (
            Code.OK if right == "read" else Code.NO_OFFSET
        )
        codes = {command: limited.code(command, **fields) for command in NEEDED_RIGHTS}
    allowed = {command for command, code in codes.items() if code is not Code.ACCESS_REFUSED}
    assert allowed == {command for command, rights in NEEDED_RIGHTS.items() if right in rights}
