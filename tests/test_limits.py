"""Each row of docs/limits.md, at its value and just past it.

A router here is a process with capped memory and CPU time, and a bystander who must not notice.
"""

import contextlib
import functools
import re
import socket
from pathlib import Path
from unittest import mock

import pytest
from pika.spec import Basic, Channel, Tx

import parleymq
from parleymq.admin import Admin
from parleymq.naming import Alias, Context
from parleymq.negotiation.hello import MAGIC
from parleymq.stacks.smqp.engine.send_window import Receipt, SendWindow
from parleymq.swiftlets.auth.thread_pool import ThreadPool
from parleymq.swiftlets.jms.resumable_sessions import ResumableSessions
from parleymq.swiftlets.store.disk import Disk
from parleymq.testing.conformance.samples import encode
from testbed import amqp091, amqp10
from testbed.processes import parleymq as command
from testbed.waiting import eventually
from testbed.web import EVERYTHING, Http, http_url
from tests.support.capped import capped, watched
from tests.support.issuer import running_issuer
from tests.support.raw_client import RawClient, persistent
from tests.support.store_rig import StoreRig
from tests.support.stream_rig import Reader, StreamRig, Writer

KIB = 2**10
MIB = 2**20


SMALL = {
    "net-max-connections": 20,
    "net-handshake-ms": 2000,
    "http-max-connections": 4,
    "queues-memory-bytes": 4 * MIB,
    "routing-backlog-messages": 3,
    "metrics-queues": 2,
    "queues-retry-step-ms": 1,
}
TRIED = set()


def tries(*rows):
    TRIED.update(rows)
    return lambda test: test


@pytest.fixture(scope="module")
def routers(tmp_path_factory):
    with (
        capped(tmp_path_factory.mktemp("default"), {}) as default,
        capped(tmp_path_factory.mktemp("small"), SMALL) as small,
    ):
        yield default, small


@pytest.fixture
def router(routers):
    """With the default settings."""
    with watched(routers[0]) as found:
        yield found


@pytest.fixture
def small(routers):
    with watched(routers[1]) as found:
        yield found


@pytest.fixture
def admin(router):
    with Admin(router.url, timeout=60) as tool:
        yield tool


@pytest.fixture
def api(router):
    return Http(http_url(router))


def connected(cleanup, port):
    return cleanup.enter_context(socket.create_connection(("127.0.0.1", port), 30))


def http_port(router):
    return int(http_url(router).rpartition(":")[2])


def written_until_it_waits(client, data, most):
    """How much the router and the sockets take before a write stalls."""
    client.socket.settimeout(1)
    written, view = 0, memoryview(data)
    with contextlib.suppress(TimeoutError):
        while written < most:
            written += client.socket.send(view[written % len(data) :])
    return written


def test_every_row_has_a_case():
    page = (Path(__file__).parents[1] / "docs" / "limits.md").read_text()
    rows = re.findall(r"^\| (.+?) \|", re.sub(r"\[(.+?)\]\(.+?\)", r"\1", page), re.MULTILINE)
    assert set(rows) - {"What", "---"} == TRIED


@tries("Connections")
def test_connections(small):
    with contextlib.ExitStack() as cleanup:
        for _ in range(19):
            last = cleanup.enter_context(amqp091.connect(small.port))
        assert connected(cleanup, small.port).recv(1) == b""
        last.sync()
    assert "the limit of 20 connections" in small.log()
    eventually(lambda: len(Http(http_url(small)).ok("GET", "/api/connections")) == 1)


@tries("Time for the hello and login", "Time for a body")
def test_slow_peers(small):
    with contextlib.ExitStack() as cleanup:
        greeter, poster = connected(cleanup, small.port), connected(cleanup, http_port(small))
        greeter.sendall(MAGIC)
        poster.sendall(
            b"POST /explorer/login HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{"
        )
        assert greeter.recv(1) == b""
        assert poster.recv(100).startswith(b"HTTP/1.1 408")


@tries("Silence")
def test_silence(router, session):
    session.send("silent", "held")
    with RawClient(router.port) as client:
        client.log_in(heartbeat_ms=1000)
        client.send("open_session", id=1, session=1)
        client.send("open_consumer", id=2, session=1, consumer=1, destination="silent")
        client.send("credit", consumer=1, count=1, bytes=MIB)
        assert b"held" in client.read_to_end()
    assert session.consumer("silent").receive(30).body == "held"


@tries("A hello, or a frame before the login")
def test_what_comes_before_the_login(router):
    too_long = (16 * KIB + 1).to_bytes(4)
    with RawClient(router.port) as client:
        client.write(MAGIC + too_long)
        assert b"16384" in client.read_to_end()
    with RawClient(router.port) as client:
        client.greet().write(too_long)
        assert "16384" in client.expect("closed").fields["reason"]
    with amqp091.Peer(router.port) as peer, pytest.raises(amqp091.Refusal, match="16384"):
        peer.greet().socket.sendall(b"\1\0\0" + too_long)
        peer.read()


@tries("A message of a SCRAM login")
@pytest.mark.parametrize(("size", "answer"), [(KIB, "challenge"), (KIB + 1, "closed")])
def test_a_scram_message(router, size, answer):
    with RawClient(router.port) as client:
        response = b"n,,n=guest,r=".ljust(size, b"x")
        client.greet().send("connect", vhost="/", mechanism="SCRAM-SHA-256", response=response)
        client.expect(answer)


@tries("An access token")
def test_a_token(tmp_path):
    with running_issuer() as issuer:
        (tmp_path / "password").write_text("guest")
        settings = {"oauth-issuer": issuer.url, "oauth-audience": "mq"}
        settings |= {"admin-user": "guest", "admin-password-file": tmp_path / "password"}
        with capped(tmp_path, settings) as router, watched(router):
            for size, reason in ((14 * KIB, "is malformed"), (14 * KIB + 1, "over the limit")):
                api = Http(http_url(router), "x", "eyJx.x.".ljust(size, "x"))
                assert reason in api("GET", "/api/whoami").value["reason"]


@tries("A login's wait for a busy directory")
@pytest.mark.parametrize(("busy_ms", "result"), [(30_000, "checked"), (30_001, None)])
def test_the_wait_for_a_directory(busy_ms, result):
    rig, results = StoreRig(), []
    pool = ThreadPool(rig.turn, "directory", 1)
    pool.run("host", lambda: rig.clock.advance(busy_ms), lambda *_: None)
    pool.run("host", lambda: "checked", lambda result, error: results.append(result))
    while rig.clock.step():
        pass
    assert results == [result]


@tries("A password")
def test_a_password(tmp_path):
    with capped(tmp_path, {}) as router, watched(router):
        put = functools.partial(Http(http_url(router)), "PUT", "/api/users/root")
        assert put({"password": "é" * 1025, "tags": "administrator"}).status == 400
        assert put({"password": "é" * 1024, "tags": "administrator"}).status == 201


@tries("An AMQP 1.0 frame")
def test_an_amqp10_frame(router):
    with contextlib.closing(amqp10.Peer(router.port).socket) as raw:
        raw.sendall((MIB + 1).to_bytes(4) + b"\2\0\0\0")
        assert b"framing-error" in raw.recv(1000)


@tries("Nesting in a native frame")
def test_nesting(router):
    with RawClient(router.port) as client:
        client.log_in()
        frame = b"\x91" * 1025 + b"\0"
        client.write(len(frame).to_bytes(4) + frame)
        client.expect("closed")


@tries("Sessions on a connection")
def test_sessions(router):
    with parleymq.connect(router.url) as connection:
        sessions = [connection.session() for _ in range(2047)]
        with pytest.raises(parleymq.LimitExceeded, match="2047 sessions"):
            connection.session()
        sessions[0].close()
        connection.session()


@tries("Producers, consumers, and temporary destinations on a connection")
@pytest.mark.parametrize("kind", ["producer", "consumer", "temporary"])
def test_what_a_connection_opens(router, kind):
    def request(number):
        fields = {"session": 1, kind: number, "destination": f"many{number % 256}"}
        if kind == "temporary":
            return encode(client.codec, "create_temporary", {"id": number, "topic": False}, [], 0)
        return encode(client.codec, f"open_{kind}", {"id": number, **fields}, [], 0)

    with RawClient(router.port) as client:
        client.log_in()
        client.ask("open_session", session=1)
        for first in range(1, 65536, 4369):
            client.write(b"".join(map(request, range(first, first + 4369))))
            for _ in range(4369):
                client.expect("ok")
        client.write(request(65536))
        assert f"65535 {kind[:-1]}" in client.expect("error").fields["reason"]


@tries("A native frame")
def test_a_frame(router):
    with RawClient(router.port) as client:
        client.log_in()
        client.write((65 * MIB + 1).to_bytes(4))
        assert f"over the limit of {65 * MIB}" in client.expect("closed").fields["reason"]


@tries("Body and properties together")
def test_a_message(session):
    session.send("large", bytes(64 * MIB - KIB))
    session.consumer("large").receive(60).ack()
    with pytest.raises(parleymq.LimitExceeded, match=str(64 * MIB)):
        session.send("q", bytes(64 * MIB + 1))
    with pytest.raises(Exception, match=f"max_message_bytes must be at most {512 * MIB}"):
        parleymq.Router(net_max_message_bytes=512 * MIB + 1).start()


@tries("The name of a queue, topic, user or virtual host")
def test_names_are_measured_in_bytes(tmp_path):
    with (
        capped(tmp_path, {}) as router,
        watched(router),
        parleymq.connect(router.url) as connection,
        Admin(router.url, timeout=30) as admin,
    ):
        session = connection.session()
        for use in (
            session.producer,
            lambda name: session.consumer(f"topic:{name}"),
            lambda name: session.send(f"topic:{name}", "x"),
            lambda name: admin.create(f"/vhosts/{name}"),
            lambda name: admin.create(f"/users/{name}", password="pw", tags=["administrator"]),
        ):
            with pytest.raises(parleymq.LimitExceeded):
                use("é" * 128)
            use("é" * 127 + "e")


@tries("Priority")
def test_priorities(session):
    for priority in (0, 9):
        session.send("q", "x", priority=priority)
    for priority in (-1, 10):
        with pytest.raises(ValueError, match="priority"):
            session.send("q", "x", priority=priority)


@tries("A transaction")
def test_a_transaction(router):
    with parleymq.connect(router.url) as connection:
        session, body = connection.session(transacted=True), bytes(MIB - 512)
        session.producer("q").send_many([body] * 256)
        with pytest.raises(parleymq.LimitExceeded, match=str(256 * MIB)):
            session.send("q", bytes(65536))
        session.rollback()


@tries("Open transactions")
def test_transactions_of_many_channels(router):
    """Together they are more than the router's memory is capped at."""
    with amqp091.connect(router.port) as peer:
        for peer.channel in range(2, 6):
            peer.call(Channel.Open())
            peer.call(Tx.Select())
            for _ in range(200):
                peer.publish(bytes(MIB), "nowhere")
        peer.call(Tx.Commit())
    eventually(lambda: not list(router.data.glob("scratch/*")))


@tries("Half-received messages")
def test_half_received_bodies(router):
    """Together they are more than the router's memory is capped at."""
    with amqp091.connect(router.port) as peer:
        for channel in range(2, 28):
            peer.call(Channel.Open(), channel)
            peer.send(Basic.Publish(routing_key="nowhere"), channel)
            peer.socket.sendall(amqp091.content_frame(64 * MIB, channel=channel))
            peer.socket.sendall(amqp091.frame(3, channel, bytes(64 * KIB)) * 512)
        peer.sync()
        assert sum(file.stat().st_size for file in router.data.glob("scratch/*")) > 800 * MIB
    eventually(lambda: not list(router.data.glob("scratch/*")))


@tries("Unread output of all connections")
def test_output_of_many_connections(router):
    with contextlib.ExitStack() as stack:
        peer, *sleepers = [stack.enter_context(amqp091.connect(router.port)) for _ in range(4)]
        for sleeper in sleepers:
            queue = sleeper.queue("", durable=False, exclusive=True)
            sleeper.consume(queue, no_ack=True)
            peer.publish(bytes(30 * MIB), queue)
        eventually(lambda: list(router.data.glob("scratch/*")))
        assert [len(sleeper.next().body) for sleeper in sleepers] == [30 * MIB] * 3


@tries("A commit of more than 256 KiB")
def test_a_commit():
    """In this process, whose disk can be made to look small."""
    with (
        mock.patch.object(Disk, "space", return_value=(4 * MIB, 8 * MIB)),
        parleymq.Router() as router,
        parleymq.connect(router.url) as connection,
    ):
        session = connection.session(transacted=True)
        session.send("q", bytes(2 * MIB + 1))
        with pytest.raises(parleymq.LimitExceeded, match="half of the free disk space"):
            session.commit()
        session.send("q", bytes(2 * MIB - KIB))
        session.commit()


@tries("Failed deliveries, in a queue made by its bare name")
def test_failed_deliveries(small):
    with parleymq.connect(small.url) as connection:
        session = connection.session()
        session.send("failing", "poison")
        consumer = session.consumer("failing")
        for count in range(1, 22):
            message = consumer.receive(30)
            assert message.delivery_count == count
            message.release()
        assert session.consumer("dead-letters").receive(30).body == "poison"


@tries("A selector")
@pytest.mark.parametrize(
    "selector",
    [lambda more: "a = '".ljust(16383 + more) + "'", lambda more: "NOT " * (98 + more) + "a = 1"],
)
def test_selectors(session, selector):
    session.consumer("selected", selector=selector(0)).close()
    with pytest.raises(parleymq.ParleyError, match="limit"):
        session.consumer("selected", selector=selector(1))


@tries("Aliases in a row")
def test_aliases(router):
    with Context(router.url) as names:
        names.bind("alias0", "q")
        for number in range(1, 17):
            names.bind(f"alias{number}", Alias(f"alias{number - 1}"))
        assert names.lookup("alias16") == "q"
        with pytest.raises(parleymq.ParleyError, match="16"):
            names.bind("alias17", Alias("alias16"))
            names.lookup("alias17")


@tries("A line for `parleymq send`")
def test_a_line_for_send(router):
    done = command("send", "q", "--url", router.url, stdin=b"x" * (128 * MIB + 1))
    assert b"it has over 134217728 characters" in done.stderr


@tries("A connection's unconfirmed sends")
@pytest.mark.parametrize(("count", "size"), [(16384, 0), (8, MIB)])
def test_unconfirmed_sends(count, size):
    ledger, message = SendWindow(), persistent(bytes(size))
    for _ in range(count):
        assert ledger.has_room()
        ledger.add(message, Receipt(1))
    assert not ledger.has_room()


@tries("A consumer's prefetch")
@pytest.mark.parametrize(("size", "count", "most"), [(0, 60_000, 8192), (256 * KIB, 200, 33)])
def test_prefetch(session, admin, size, count, most):
    session.producer("fetched").send_many([bytes(size)] * count)
    with session.consumer("fetched") as consumer:
        for _ in range(count // 2):
            consumer.receive(30).ack()
        assert admin.get("/queues/fetched")["ready"] >= count // 2 - most
    admin.delete("/queues/fetched")


@tries("Output that a peer has not read")
def test_unread_output(router, session, admin):
    session.producer("unread").send_many([bytes(64 * KIB)] * 512)
    with RawClient(router.port) as client:
        client.log_in()
        client.ask("open_session", session=1)
        client.ask("open_consumer", session=1, consumer=1, destination="unread")
        client.send("credit", consumer=1, count=512, bytes=64 * MIB)
        eventually(lambda: "socket not read" in [each.cause for each in admin.why("unread")])
        assert admin.get("/queues/unread")["ready"] > 256
        # Each is refused, with a reason that repeats the name.
        asking = encode(client.codec, "unsubscribe", {"id": 9, "name": "n" * 200}, [], 0)
        assert written_until_it_waits(client, asking * 1000, 96 * MIB) < 96 * MIB
    admin.delete("/queues/unread")


@tries("Messages in memory, all queues together")
def test_messages_in_memory(small):
    before = small.memory_bytes("RssAnon")
    with parleymq.connect(small.url) as connection:
        for number in range(128):
            connection.session().send(f"deep{number % 4}", bytes(MIB), persistent=False)
    assert small.memory_bytes("RssAnon") - before < 64 * MIB


@tries("Free disk space", "Sends held for a blocked connection")
def test_a_disk_that_is_nearly_full(tmp_path):
    with (
        capped(tmp_path, {"store-reserve-bytes": 2**50}) as router,
        amqp091.connect(router.port) as bystander,
        RawClient(router.port) as client,
    ):
        client.log_in()
        client.send("open_session", id=1, session=1)
        client.send("open_producer", id=2, session=1, producer=1, destination="q")
        fields = {"producer": 1, "sequence": 1}
        send = encode(client.codec, "send", fields, [persistent(bytes(MIB))], 0)
        client.write(send * 31)
        assert written_until_it_waits(client, send, 64 * MIB) < 64 * MIB
        assert bystander.status("q").message_count == 0


@tries("Messages that wait for another router")
def test_a_backlog(small):
    with parleymq.connect(small.url) as connection:
        producer = connection.session().producer("q@far")
        producer.send_many(["1", "2", "3"])
        with pytest.raises(parleymq.QueueFull):
            producer.send("4")


@tries("Changes not yet written")
def test_changes_not_yet_written():
    rig = StoreRig()
    rig.store.log.seal()
    for size, reason in ((32 * MIB - 1024, ""), (1024, "the disk is behind")):
        with rig.one_turn():
            rig.add(bytes(size), 1)
            rig.store.after_sync(lambda: None)
        assert rig.blocked == reason


@tries("Chunks read ahead for consumers of streams")
def test_chunks_that_are_read_ahead():
    rig = StreamRig(segment_bytes=8 * MIB, budget_bytes=64 * MIB)
    rig.stream()
    account, writer = rig.budgets.memory.streams, Writer(rig)
    stalled = [Reader(rig, credit=0)]
    for _ in range(64):
        writer.send(bytes(100 * KIB))
    assert 3 * MIB < account.used_bytes < 4 * MIB + 200 * KIB
    stalled += [Reader(rig, credit=1) for _ in range(30)]
    rig.settle()
    assert account.limit_bytes == 8 * MIB and account.used_bytes < 8 * MIB + 31 * 101 * KIB
    for reader in stalled:
        reader.grant(64)
    rig.settle()
    assert {len(reader.messages) for reader in stalled} == {64}


@tries("Chunks that AMQP and SMQP consumers of streams are in the middle of")
def test_chunks_that_are_half_delivered():
    rig = StreamRig(segment_bytes=8 * MIB, budget_bytes=64 * MIB)
    rig.stream()
    Writer(rig).send(*[bytes(KIB)] * 500)
    inboxes = [rig.consume("stream:s?from=first", prefetch=1) for _ in range(100)]
    rig.settle()
    assert [len(inbox.seen) for inbox in inboxes] == [1] * 100
    assert 4 * MIB < rig.budgets.memory.streams.used_bytes < 17 * MIB


@tries("Clients that the router waits for to reconnect")
def test_clients_that_are_waited_for():
    rig = StoreRig()
    for number in range(10_001):
        rig.store.put("reconnect", str(number), {})
    ResumableSessions(rig.turn, rig.store, 1000)
    assert set(rig.store.all("reconnect")) == set(map(str, range(1, 10_001)))


@tries("A request or reply of the admin tool")
def test_a_request_of_the_tool(admin):
    admin.import_definitions({"queues": [], "note": "x" * (32 * MIB - KIB)})
    with pytest.raises(parleymq.LimitExceeded, match=str(32 * MIB)):
        admin.import_definitions({"queues": [], "note": "x" * 32 * MIB})


@tries("Nesting in a management request")
def test_nesting_in_a_request(admin, api):
    def nested(levels):
        return {"a": nested(levels - 1)} if levels > 1 else 0

    assert api("PUT", "/api/queues/%2F/nested", nested(64)).status == 201
    assert "limit of 64" in api("PUT", "/api/queues/%2F/nested", nested(65)).value["reason"]
    with pytest.raises(parleymq.PreconditionFailed, match="limit of 64"):
        admin.create("/queues/deeper", arguments=nested(64))


@tries("Maps and lists in a management request")
def test_containers_in_a_request(admin, api):
    document = {"queues": [], "note": [[[]] * 1023] * 1024}
    assert api("POST", "/api/definitions", document).status == 413
    with pytest.raises(parleymq.LimitExceeded, match="maps and lists"):
        admin.import_definitions(document)
    api.ok("POST", "/api/definitions", document | {"note": document["note"][1:]})


@tries("Requests, and watches, at once in one conversation")
def test_watches(admin):
    watches = [admin.watch("/vhosts", ["queues"], interval=60, push=True) for _ in range(33)]
    for watch in watches[:32]:
        next(watch)
    with pytest.raises(parleymq.LimitExceeded, match="32"):
        next(watches[32])
    for watch in watches:
        watch.close()


@tries("The pattern of `--match`")
def test_a_match(admin):
    assert admin.list("/vhosts", match="?" * 1024) == []
    with pytest.raises(parleymq.LimitExceeded, match="1024"):
        admin.list("/vhosts", match="?" * 1025)


@tries("The pattern of a permission or policy", "A search for such a pattern in one name")
def test_patterns(tmp_path):
    with capped(tmp_path, {}) as router:
        Http(http_url(router)).ok("PUT", "/api/users/u", {"password": "p", "tags": "administrator"})
        api = Http(http_url(router), "u", "p")

        def permit(pattern):
            return api("PUT", "/api/permissions/%2F/u", EVERYTHING | {"configure": pattern})

        for pattern, more in (("(?#".ljust(32767) + ")", "a"), ("(a)" * 255, "(a)")):
            assert permit(pattern).status < 300
            assert "over the limit" in permit(pattern + more).value["reason"]
        permit("^(a+)+$|!")
        with amqp091.Peer(router.port) as peer:
            peer.greet().log_in(response=b"\0u\0p").open().queue("aaa!")
            with pytest.raises(amqp091.Refusal, match="ACCESS_REFUSED"):
                peer.queue("a" * 254 + "!")
        assert "match limit exceeded" in router.log()


@tries("Messages that `view` and `take` show")
def test_viewing(session, admin):
    session.producer("viewed").send_many([bytes(MIB)] * 17)
    assert len(admin.view("viewed", 10_000)) == 17
    for options in ({"count": 10_001}, {"count": 17, "body_bytes": MIB}):
        with pytest.raises(parleymq.LimitExceeded):
            admin.view("viewed", **options)
    assert len(admin.run("/queues/viewed", "take", count=17, then="acknowledge")) == 16


@tries("Traces that a router keeps")
def test_traces(admin):
    for number in range(16):
        admin.create(f"/traces/t{number}", user="nobody")
    with pytest.raises(parleymq.LimitExceeded, match="16"):
        admin.create("/traces/more", user="nobody")
    for number in range(16):
        admin.delete(f"/traces/t{number}")


@tries("HTTP connections")
def test_idle_http_connections_make_room(small):
    with contextlib.ExitStack() as cleanup:
        idle = [connected(cleanup, http_port(small)) for _ in range(4)]
        Http(http_url(small)).ok("GET", "/health/ready")
        assert idle[0].recv(1) == b""
        idle[3].sendall(b"GET /health/live HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert idle[3].recv(100).startswith(b"HTTP/1.1 200")


@tries("Headers")
def test_headers(router, api):
    for headers, status in (
        ({f"X-{number}": "x" for number in range(56)}, 200),
        ({f"X-{number}": "x" for number in range(65)}, 400),
        ({"X": "x" * 8100}, 200),
        ({"X": "x" * 8191}, 400),
    ):
        assert api.send("GET", "/health/live", None, headers).status == status
    assert "xxxxxxxx" not in router.log(), "a header may be secret"


@tries("A request's body")
@pytest.mark.parametrize(
    ("path", "most"), [("/api/definitions", 32 * MIB), ("/explorer/login", 18 * KIB)]
)
def test_bodies(api, path, most):
    body = b'{"queues": [], "user": "guest", "password": "guest"}'.ljust(most)
    assert api("POST", path, body).status < 300
    assert api("POST", path, b"", {"Content-Length": str(most + 1)}).status == 413


@tries("A page of a listing")
def test_pages(api):
    assert api("GET", "/api/queues?page=1&page_size=500").status == 200
    assert api("GET", "/api/queues?page=1&page_size=501").status == 400


@tries("A `use_regex` search")
def test_a_pattern_that_never_ends(api):
    api.ok("PUT", f"/api/queues/%2F/{'a' * 60}b")
    refusal = api("GET", "/api/queues?name=^(a*)*$&use_regex=true")
    assert "too many steps" in refusal.value["reason"]


@tries("Explorer sessions of one user")
def test_explorer_sessions(api):
    def log_in():
        answer = api("POST", "/explorer/login", {"user": "guest", "password": "guest"})
        cookie = answer.headers["Set-Cookie"].split(";")[0]
        return {"Cookie": cookie, "X-Explorer-Proof": answer.value["result"]}

    first, second, *_ = (log_in() for _ in range(33))
    assert "logged_out" in api("POST", "/explorer/ask", {"operation": "session"}, first).value
    assert "result" in api("POST", "/explorer/ask", {"operation": "session"}, second).value


@tries("Queues with series in `/metrics`")
def test_series(small):
    api = Http(http_url(small))
    for name in "abc":
        api.ok("PUT", f"/api/queues/%2F/{name}")
    assert api.ok("GET", "/metrics").count("parleymq_queue_consumers{") == 2


@tries("Lines of one kind that a peer can cause")
def test_the_log(small):
    stranger = Http(http_url(small), "guest", "wrong")
    for _ in range(21):
        assert stranger("GET", "/api/whoami").status == 401
    assert small.log().count("HTTP login refused") == 20
