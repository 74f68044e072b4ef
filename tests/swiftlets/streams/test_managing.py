"""What the admin tool, the HTTP API, the metrics and a shovel make of a stream."""

import pytest

import parleymq
from parleymq.admin import Admin
from parleymq.stacks.model.errors import NotFound, PreconditionFailed, ProtocolError
from testbed import processes, stream
from testbed.waiting import eventually
from testbed.web import Http, http_url


@pytest.fixture
def router():
    with parleymq.Router(metrics_rabbitmq_names=True) as running:
        yield running


@pytest.fixture
def admin(router, session):
    with Admin(router.url) as connected:
        connected.create("/streams/s", max_age="48h")
        for n in range(10):
            session.send("s", f"m{n}", properties={"n": n})
        yield connected


@pytest.fixture
def readers(router, session, admin):
    """One is away, one holds two messages, and of two single active ones the first has read all."""
    admin.run("/streams/s", "store_offset", consumer="away", offset=2)
    consumer = session.consumer("stream:s?from=8&name=holder")
    assert [consumer.receive(10).body for _ in range(2)] == ["m8", "m9"]
    with stream.connect(router.port) as peer:
        for number in range(2):
            options = {"start": stream.FIRST, "credit": 100, "properties": stream.SINGLE}
            peer.ok("subscribe", subscription=number, stream="s", **options)
        update = peer.expect("consumer_update")
        answer = {"correlation": update["correlation"], "code": 1, "start": stream.FIRST}
        peer.send("consumer_update_response", **answer)
        peer.receive(10)
        yield


def test_the_tree_shows_each_consumers_lag(admin, readers):
    rows = admin.list("/stream_consumers")
    assert [(row["name"], row["state"], row["lag"], row["stored_offset"]) for row in rows] == [
        ("s/app", "active", 0, None),
        ("s/app#2", "standby", 0, None),
        ("s/away", "away", 7, 2),
        ("s/holder", "active", 2, 7),
    ]
    assert admin.get("/stream_consumers/s/holder")["user"] == "guest"
    assert [row["lag"] for row in admin.run("/streams/s", "consumers")] == [2, 0, 0, 7]
    found = admin.get("/streams/s")
    fields = ("messages", "first_offset", "last_offset", "consumers", "largest_lag", "max_age")
    assert [found[field] for field in fields] == [10, 0, 9, 3, 7, "2D"]


def test_the_http_api_shows_lags_and_offsets(router, readers):
    http = Http(http_url(router))
    rows = http.ok("GET", "/api/stream/consumers/%2F")
    found = [(row["properties"]["name"], row["active"], row["offset_lag"]) for row in rows]
    assert found == [("app", True, 0), ("app", False, 0), ("holder", True, 2)]
    offsets = {"offsets": {"away": 2, "holder": 7}}
    assert http.ok("GET", "/api/stream/%2F/s/tracking?type=offset") == offsets
    assert http("GET", "/api/stream/%2F/none/tracking").status == 404
    assert [row["protocol"] for row in http.ok("GET", "/api/stream/connections")] == ["stream"]
    queue = http.ok("GET", "/api/queues/%2F/s")
    assert queue["readers"] == {queue["leader"]: 3}


def test_the_metrics_show_lags_and_no_backlog(router, readers):
    def scrape(path):
        return Http(http_url(router)).send("GET", path).value.splitlines()

    lines = scrape("/metrics")
    assert {
        'parleymq_stream_consumer_lag{vhost="/",stream="s",consumer="away"} 7',
        'parleymq_stream_consumer_lag{vhost="/",stream="s",consumer="holder"} 2',
        'parleymq_largest_stream_consumer_lag{vhost="/"} 7',
        'parleymq_stream_end_offset{vhost="/",stream="s"} 10',
        'parleymq_messages_in_streams{vhost="/"} 10',
        'parleymq_messages_ready{vhost="/"} 0',
        "rabbitmq_stream_consumer_max_offset_lag 2",
    } <= set(lines)
    assert not [line for line in lines if 'queue="s"' in line]
    per_object = 'rabbitmq_stream_consumer_max_offset_lag{vhost="/",queue="s"} 2'
    assert per_object in scrape("/metrics/per-object")


def test_only_the_offset_of_a_consumer_that_is_away_can_be_changed(session, admin, readers):
    with pytest.raises(PreconditionFailed, match="is connected"):
        admin.run("/streams/s", "store_offset", consumer="holder", offset=0)
    with pytest.raises(PreconditionFailed, match="is connected"):
        admin.delete("/stream_consumers/s/holder")
    with pytest.raises(PreconditionFailed, match="from -1 to 9"):
        admin.run("/streams/s", "store_offset", consumer="away", offset=10)
    admin.delete("/stream_consumers/s/away")
    assert session.consumer("stream:s?from=first&name=away").receive(10).body == "m0"


def test_the_sequence_of_a_publisher_that_is_away_can_be_forgotten(router, admin):
    with stream.connect(router.port) as peer:
        peer.ok("declare_publisher", stream="s", reference="old")
        peer.publish([b"a"], first_id=7)
        with pytest.raises(PreconditionFailed, match="is connected"):
            admin.run("/streams/s", "forget_publisher", publisher="old")
        peer.ok("delete_publisher")
        assert admin.run("/streams/s", "publishers") == [{"name": "old", "sequence": 7}]
        admin.run("/streams/s", "forget_publisher", publisher="old")
        assert peer.ok("query_publisher_sequence", stream="s", reference="old")["sequence"] == 0
    with pytest.raises(NotFound):
        admin.run("/streams/s", "forget_publisher", publisher="old")


def test_a_stream_is_viewed_from_any_place(admin):
    def bodies(path="/streams/s", **options):
        return [row["body"] for row in admin.run(path, "view", **options)]

    assert bodies("/queues/s", count=2) == ["m0", "m1"]
    assert bodies(start="7") == bodies(selector="n > 6") == ["m7", "m8", "m9"]
    assert bodies(start="next") == bodies(count=0) == []
    ref = admin.view("s")[4]["ref"]
    assert admin.run("/queues/s", "forms", ref=ref)[0]["body"] == "m4"
    with pytest.raises(NotFound):
        bodies("/queues/s", ref="4-0")
    with pytest.raises(PreconditionFailed, match="from=soon"):
        bodies(start="soon")
    assert [cause["fault"] for cause in admin.run("/queues/s", "why")] == [False]


def test_a_view_goes_through_large_messages(session, admin):
    session.producer("s").send_many([bytes(400_000)] * 12)
    assert len(admin.run("/streams/s", "view", count=100)) == 22


@pytest.mark.parametrize(
    "values",
    [
        {"chunks": "text"},
        {"chunks": [[-1, 0, b""]]},
        {"chunks": [[2**52, 0, b"\0\0\0\1a"]]},
        {"chunks": [[0, 0, b"\0\0\0\1a"], [1, 0, b"\0\0\0\2a"]]},
        {"offsets": {"n": "1"}},
    ],
)
def test_a_malformed_load_is_refused_whole(admin, values):
    admin.create("/streams/new")
    with pytest.raises((PreconditionFailed, ProtocolError)):
        admin.run("/streams/new", "load", source="a", **values)
    assert admin.get("/streams/new")["messages"] == 0


def test_a_shovel_resumes_in_its_stream(session, admin):
    arguments = {"x-stream-offset": 8}
    admin.create(
        "/shovels/x", source_queue="s", destination_queue="q", consumer_arguments=arguments
    )
    consumer = session.consumer("q")
    assert [consumer.receive(10).body for _ in range(2)] == ["m8", "m9"]
    eventually(lambda: admin.get("/shovels/x")["drained"])
    admin.set("/shovels/x", paused=True)
    session.send("s", "meanwhile")
    admin.set("/shovels/x", paused=False)
    assert consumer.receive(10).body == "meanwhile"


def test_the_command_replays_and_resumes(router, admin):
    def receive(address, count):
        return processes.parleymq("receive", address, "--count", count, "--url", router.url).stdout

    assert receive("stream:s?from=1h&name=n", "2") == b"m0\nm1\n"
    assert receive("stream:s?name=n", "1") == b"m2\n"


def test_why_and_history_take_a_streams_path(admin):
    assert [each.cause for each in admin.why("/streams/s")] == ["stream"]
    assert eventually(lambda: admin.run("/streams/s", "history"))[-1]["ready"] <= 10


@pytest.mark.parametrize("is_changed", [False, True])
def test_a_deleted_shovel_leaves_no_offset_to_its_namesake(admin, is_changed):
    first = {"x-stream-offset": "first"}
    for moved in (10, 20):
        admin.create(
            "/shovels/x", source_queue="s", destination_queue="q", consumer_arguments=first
        )
        eventually(lambda moved=moved: admin.get("/queues/q")["ready"] == moved)
        if is_changed:
            admin.set("/shovels/x", source_queue="another")
        admin.delete("/shovels/x")
        assert admin.list("/stream_consumers") == []
