"""Acknowledgements, transactions, replies, and what survives a crash."""

import select

import pytest

import parleymq
from parleymq.swiftlets.store.disk import Disk
from testbed import stomp
from testbed.managing import admin_command
from testbed.processes import RouterProcess
from testbed.stomp import encode
from testbed.waiting import eventually
from testbed.web import Http, http_url


def left(session, name):
    return [message.body for message in session.browse(name)]


def subscribed(peer, session, name, bodies, **headers):
    """Return the `ack` header of each message."""
    session.producer(name).send_many(list(bodies))
    peer.send("SUBSCRIBE", id=name, destination=f"/queue/{name}", **headers)
    return [peer.next().headers["ack"] for _ in bodies]


@pytest.mark.parametrize(("mode", "kept"), [("client", ["c"]), ("client-individual", ["a", "c"])])
def test_an_ack_covers_only_its_own_subscription(peer, session, name, mode, kept):
    subscribed(peer, session, name + "-other", "x", ack=mode)
    peer.send("ACK", id=subscribed(peer, session, name, "abc", ack=mode)[1])
    peer.call("DISCONNECT")
    assert (left(session, name), left(session, name + "-other")) == (kept, ["x"])


def test_a_nack_gives_a_message_back_or_dead_letters_it(peer, session, name):
    dead = session.consumer(f"topic:{name}")
    headers = {"ack": "client", "x_dead_letter_exchange": "amq.topic"}
    peer.call("SUBSCRIBE", destination=f"/queue/{name}", **headers)
    session.send(name, "a")
    peer.send("NACK", id=peer.next().headers["ack"])
    again = peer.next().headers
    assert again["redelivered"] == "true"
    peer.send("NACK", id=again["ack"], requeue="false")
    assert dead.receive(30).body == "a"


def test_a_message_can_be_acknowledged_after_its_unsubscribe(peer, session, name):
    ids = subscribed(peer, session, name, "ab", ack="client-individual")
    peer.send("UNSUBSCRIBE", id=name)
    peer.send("ACK", id=ids[0])
    peer.call("DISCONNECT")
    assert left(session, name) == ["b"]


def test_an_id_from_an_earlier_connection_acknowledges_nothing(router, session, name):
    with stomp.connect(router.port) as first:
        [stale] = subscribed(first, session, name, "a", ack="client")
    with stomp.connect(router.port) as second:
        second.send("SUBSCRIBE", id=name, destination=f"/queue/{name}", ack="client")
        second.next()
        second.send("ACK", id=stale)
        second.call("DISCONNECT")
    assert left(session, name) == ["a"]


def test_why_and_the_metrics_know_a_subscriber(router, peer, session, name):
    subscribed(peer, session, name, "a", ack="client", prefetch_count=1)
    peer.call("SEND", destination=f"/queue/{name}")
    why = admin_command(router, "-c", f"why /queues/{name}").stdout.decode()
    assert f"consumer {name!r} of 'guest'" in why
    assert "prefetch full" in why
    assert (
        'parleymq_connections{stack="stomp",version="12"}'
        in Http(http_url(router))("GET", "/metrics").value
    )


def test_a_subscriber_of_negative_priority_gets_only_what_the_others_cannot_take(peer, name):
    queue = {"destination": f"/queue/{name}", "ack": "client"}
    peer.call("SUBSCRIBE", id="spare", x_priority=-1, **queue)
    peer.call("SUBSCRIBE", id="usual", prefetch_count=2, **queue)
    for _ in range(3):
        peer.call("SEND", destination=queue["destination"])
    assert [peer.next().headers["subscription"] for _ in range(3)] == ["usual", "usual", "spare"]


def test_a_selector_on_a_topic(peer, name):
    peer.call("SUBSCRIBE", destination=f"/topic/{name}.*", selector="region = 'eu'")
    for region in ("us", "eu"):
        peer.send("SEND", destination=f"/topic/{name}.a", region=region)
    assert peer.next().headers["region"] == "eu"


@pytest.mark.parametrize("count", [3, 5000])
@pytest.mark.parametrize("end", ["COMMIT", "ABORT", "BEGIN"])
def test_a_transaction_has_its_sends_and_acks_or_neither(peer, session, name, end, count):
    ids = subscribed(peer, session, name, "a" * count, ack="client")
    frames = [
        encode("BEGIN", transaction="t"),
        encode("SEND", {"destination": f"/queue/{name}-out", "transaction": "t"}, b"sent"),
        encode("ACK", id=ids[-2], transaction="t"),
        encode("UNSUBSCRIBE", id=name),
        encode("NACK", id=ids[-1], transaction="t"),
        encode(end, transaction="another" if end == "BEGIN" else "t"),
        encode("SEND", {"destination": f"/queue/{name}-out"}, b"after"),
    ]
    peer.socket.sendall(b"".join(frames))
    peer.call("DISCONNECT")
    expected = (1, [b"sent", b"after"]) if end == "COMMIT" else (count, [b"after"])
    assert (len(left(session, name)), left(session, f"{name}-out")) == expected


def test_an_aborted_ack_can_be_made_again(peer, session, name):
    [id] = subscribed(peer, session, name, "a", ack="client")
    for command, headers in (("BEGIN", {}), ("ACK", {"id": id}), ("ABORT", {})):
        peer.send(command, headers, transaction="t")
    peer.send("ACK", id=id)
    peer.call("DISCONNECT")
    assert left(session, name) == []


@pytest.mark.parametrize("is_transacted", [False, True])
def test_a_full_queue_refuses_with_an_error(peer, session, name, is_transacted):
    queue = {"destination": f"/queue/{name}", "x-max-length": 1, "x-overflow": "reject-publish"}
    peer.call("SEND", queue, b"first")
    if is_transacted:
        peer.send("BEGIN", transaction="t")
        peer.send("SEND", queue, transaction="t")
    peer.send(
        *(("COMMIT", {"transaction": "t"}) if is_transacted else ("SEND", queue)), receipt="r"
    )
    assert "is full" in peer.error()
    assert left(session, name) == [b"first"]


def test_headers_ask_for_retries_groups_and_duplicate_detection(router, peer, name):
    arguments = {
        "x-delayed-retry-type": "all",
        "x-delayed-retry-min": 500,
        "x-delayed-retry-max": 900,
        "x-message-groups": True,
        "x-message-deduplication": True,
        "x-deduplication-window": 60_000,
    }
    headers = {key: str(value).lower() for key, value in arguments.items()}
    for _ in range(2):
        peer.call("SEND", headers, destination=f"/queue/{name}", amqp_message_id="same")
    queue = Http(http_url(router)).ok("GET", f"/api/queues/%2F/{name}")
    assert (queue["arguments"], queue["messages"]) == (arguments, 1)


def test_a_deleted_queue_ends_its_subscriber_and_comes_back_as_described(router, peer, name):
    http, path = Http(http_url(router)), f"/api/queues/%2F/{name}"
    for _ in range(2):
        peer.call("SEND", destination=f"/queue/{name}", x_max_length=7)
        assert http.ok("GET", path)["arguments"] == {"x-max-length": 7}
        with stomp.connect(router.port) as subscriber:
            subscriber.send("SUBSCRIBE", destination=f"/amq/queue/{name}")
            subscriber.next()
            http("DELETE", path)
            assert name in subscriber.error()


@pytest.mark.parametrize("reply_to", ["/temp-queue/r", "/queue/a%2Fb@@c", "/topic/replies"])
def test_a_native_client_replies(peer, session, name, reply_to):
    if "temp" not in reply_to:
        peer.call("SUBSCRIBE", id=reply_to, destination=reply_to)
    peer.send("SEND", destination=f"/queue/{name}", reply_to=reply_to)
    session.send(session.consumer(name).receive(30).reply_to, "answer")
    assert peer.next().headers["subscription"] == reply_to


def test_a_reply_to_a_requester_that_has_left_is_dropped(router, peer, name):
    peer.call("SUBSCRIBE", destination=f"/queue/{name}")
    with parleymq.connect(router.url) as connection:
        session = connection.session()
        temporary = session.temporary_queue()
        session.send(name, "question", reply_to=temporary)
        reply_to = peer.next().headers["reply-to"]
        peer.send("SEND", {"destination": reply_to}, b"answer")
        assert session.consumer(temporary).receive(30).body == b"answer"
    http = Http(http_url(router))
    eventually(lambda: "amq.temporary" not in http.send("GET", "/api/queues").value)
    peer.call("SEND", destination=reply_to)


def test_sends_wait_while_publishers_are_blocked_and_acks_do_not(peer, session, name, monkeypatch):
    session.producer(name).send_many(["a", "b"])
    peer.send("SUBSCRIBE", destination=f"/queue/{name}", ack="client", prefetch_count=1)
    first = peer.next().headers["ack"]
    with monkeypatch.context() as patches:
        patches.setattr(Disk, "space", lambda disk: (0, 2**40))
        eventually(lambda: session._core.conversation.blocked_by)
        peer.send("SEND", {"destination": f"/queue/{name}-late"}, b"late", receipt=1)
        peer.send("ACK", id=first, receipt=2)
        assert peer.next().body == b"b"
        assert not select.select([peer.socket], [], [], 0.1)[0]
    assert [peer.next("RECEIPT").headers["receipt-id"] for _ in "12"] == ["1", "2"]
    assert left(session, f"{name}-late") == [b"late"]


def test_bodies_larger_than_the_memory_budget_with_a_length_and_without():
    body = bytes(range(1, 256)) * 40_000
    with parleymq.Router(memory_bytes=8 * 2**20) as router, stomp.connect(router.port) as peer:
        peer.send("BEGIN", transaction="t")
        queue = {"destination": "/queue/q", "transaction": "t"}
        peer.send("SEND", queue, body)
        peer.send("SEND", queue, b"\0" + body, content_length=len(body) + 1)
        peer.send("SEND", queue, b"last")
        peer.send("COMMIT", transaction="t")
        peer.call("SUBSCRIBE", destination="/queue/q")
        assert [peer.next().body for _ in range(3)] == [body, b"\0" + body, b"last"]


def test_what_has_a_receipt_survives_a_crash(router_process):
    durable = {"id": 1, "destination": "/topic/t", "durable": "true", "auto-delete": "false"}
    with stomp.connect(router_process.port) as peer:
        peer.call("SUBSCRIBE", durable, ack="client-individual")
        for body in (b"acknowledged", b"kept"):
            peer.call("SEND", {"destination": "/topic/t"}, body)
        peer.call("ACK", id=peer.next().headers["ack"])
        router_process.crash_and_restart()
    with stomp.connect(router_process.port) as peer:
        peer.send("SUBSCRIBE", durable)
        assert peer.next().body == b"kept"


def test_a_router_says_to_uninstall_the_old_example(tmp_path):
    (tmp_path / "parleymq_stomp.py").write_text("raise RuntimeError('it must not be loaded')")
    (info := tmp_path / "parleymq_stomp-0.1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: parleymq-stomp\nVersion: 0.1.0\n")
    (info / "entry_points.txt").write_text("[parleymq]\nstomp = parleymq_stomp\n")
    path = {"PYTHONPATH": str(tmp_path)}
    with RouterProcess(tmp_path / "router", env=path) as router, stomp.connect(router.port):
        assert "pip uninstall parleymq-stomp" in router.log()
