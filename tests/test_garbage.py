"""What ends in a router is freed with the garbage collector off. `cli/collector.py` says why."""

import contextlib
import socket
import ssl

import pytest
import trustme
from pika.spec import Basic, Channel, Exchange, Queue, Tx

import parleymq
from parleymq import naming
from parleymq.admin import Admin
from parleymq.negotiation import Hello
from parleymq.stacks.amqp10.performatives import make
from parleymq.stacks.smqp.engine.features import RECONNECT
from testbed import amqp091, amqp10, mqtt, stomp, stream
from testbed.ha_group import EtcdServer, Group
from testbed.processes import RouterProcess
from testbed.proxy import Proxy
from testbed.stacks import REGISTRY, versions_with
from testbed.waiting import eventually
from testbed.web import TAKE, Http, http_url, message
from tests.stacks.amqp10.test_exactly_once import LASTING, SECOND
from tests.stacks.amqp10.test_management import request
from tests.stacks.amqp10.test_transactions import Controller
from tests.support.garbage import PLUGIN, all_freed

SHORT_WINDOW = ("--jms-reconnect-window-ms", 1000)
endings = pytest.mark.parametrize("ending", ["close", "drop"])


def versions(family):
    return pytest.mark.parametrize("version", [s.version for s in REGISTRY.stacks(family)])


@pytest.fixture(scope="module")
def router(tmp_path_factory):
    with RouterProcess(tmp_path_factory.mktemp("router"), *PLUGIN, *SHORT_WINDOW) as running:
        with amqp091.connect(running.port) as peer:
            peer.queue("q")
            peer.queue("DLQ")
        yield running


@pytest.fixture(autouse=True)
def empty_queue(router):
    with amqp091.connect(router.port) as peer:
        peer.call(Queue.Purge(queue="q"))


def test_every_family_that_has_connections_is_tested_here():
    carried = {"route", "notice", "smqpha.log", "smqpha.state"}
    tested = {"smqp", "amqp091", "amqp10", "mgmt", "jndi", "smqpr", "smqpha", "stream"}
    tested |= {"mqtt", "stomp"}
    assert set(REGISTRY.families()) == tested | carried


def use_natively(connection):
    """Returns the sessions, which still have unsettled messages and an open transaction."""
    session, transacted = connection.session(), connection.session(transacted=True)
    temporary = session.temporary_queue()
    for destination in ("q", "topic:news", temporary):
        consumer = session.consumer(destination, selector="n > 0")
        session.producer(destination).send_many(["a", "b", "c"], properties={"n": 1})
        consumer.receive(30).ack()
        consumer.receive(30).release()
        assert consumer.receive(30)
        if destination == "q":
            consumer.close()
    assert session.browse("q").receive(30)
    session.consumer("topic:news", durable="reader").close()
    session.unsubscribe("reader")
    with pytest.raises(parleymq.ParleyError):
        session.consumer("q", selector="not a selector (")
    with pytest.raises(parleymq.ParleyError):
        session.send("q", "x", properties={1: 2})
    transacted.send("q", "x", properties={1: 2})
    with pytest.raises(parleymq.ParleyError):
        transacted.commit()
    consumer = transacted.consumer("q")
    for end in (transacted.commit, transacted.rollback, lambda: None):
        transacted.send("q", "x")
        assert consumer.receive(30)
        end()
    transacted.send("q", "x", properties={1: 2})
    return session, transacted, temporary


@versions("smqp")
@endings
def test_a_native_connection(router, version, ending):
    with Proxy(router.port) as proxy, all_freed(router):
        connection = parleymq.connect(proxy.url, version=version, reconnect=ending == "close")
        use_natively(connection)
        if ending == "drop":
            proxy.cut()
        with contextlib.suppress(ConnectionError):
            connection.close()


def test_native_sessions_on_a_connection_that_stays(router):
    with parleymq.connect(router.url) as connection, all_freed(router):
        session, transacted, temporary = use_natively(connection)
        session.close()
        transacted.close()
        connection.session().delete_temporary(temporary)


@pytest.mark.parametrize("version", versions_with(RECONNECT))
@pytest.mark.parametrize("ending", ["resumed", "expired"])
def test_a_resumable_session(router, version, ending):
    with Proxy(router.port) as proxy, all_freed(router):
        connection = parleymq.connect(
            proxy.url, version=version, reconnect=30 if ending == "resumed" else 1
        )
        session, _, _ = use_natively(connection)
        proxy.refusing = ending == "expired"
        proxy.cut()
        if ending == "resumed":
            session.send("topic:news", "again")
        with contextlib.suppress(ConnectionError):
            connection.close()


def use_amqp091(peer):
    """Returns the queues that end with the connection."""
    peer.confirm()
    own = [peer.queue("", {"x-message-ttl": 600_000}, exclusive=True)]
    peer.bind(own[0], "amq.topic", "k.#")
    peer.call(Basic.Qos(prefetch_count=1, global_qos=True))
    peer.consume("amq.rabbitmq.reply-to", no_ack=True)
    peer.publish(b"x", "nowhere", mandatory=True, reply_to="amq.rabbitmq.reply-to")
    for queue in (own[0], peer.queue("", auto_delete=True)):
        peer.fill(b"a", b"b", b"c", key=queue, delivery_mode=2)
        assert peer.take(queue, no_ack=False)
        peer.consume(queue)
    assert peer.next()
    peer.channel = 2
    peer.call(Channel.Open())
    peer.consume("q")
    assert amqp091.refusal_of(peer.status, "missing")
    peer.call(Tx.Select())
    for end in (Tx.Commit, Tx.Rollback, Tx.Select):
        peer.fill(b"a", b"b", b"c", delivery_mode=2)
        if end is not Tx.Commit:
            peer.send(Basic.Ack(peer.take(no_ack=False).tag))
        peer.call(end())
    return own


@endings
def test_an_amqp091_connection(router, ending):
    with all_freed(router):
        peer = amqp091.connect(router.port)
        use_amqp091(peer)
        getattr(peer, ending)()


def test_amqp091_channels_on_a_connection_that_stays(router):
    with amqp091.connect(router.port) as peer, all_freed(router):
        own = use_amqp091(peer)
        for peer.channel in (1, 2):
            peer.reopen()
        for queue in own:
            peer.call(Queue.Delete(queue=queue))


def use_amqp10(peer):
    peer.receiver("/management", credit=10)
    manager = peer.sender("/management")
    for path in ("/queues/q", "/queues/missing"):
        peer.transfer(manager, request("GET", path), settled=True)
        peer.expect("transfer")
    peer.fill("q", *[b"x"] * 6, durable=True)
    peer.publish(peer.sender("q", name="exact", **SECOND), amqp10.message(b"x", True))
    peer.drain(peer.receiver("q", 0, LASTING | {"timeout": 1}, name="exact", **SECOND), 1)
    peer.receiver(None, 1, {"dynamic": True}, name="temporary")
    peer.attach(True, "/queues/missing")
    peer.expect("detach")
    controller, sender = Controller(peer), peer.sender("q")
    held = peer.drain(peer.receiver("q"), 4)
    for transfer, end in zip(held, ("commit", "roll back", "spoil", "leave"), strict=True):
        state = controller.declare()
        peer.settle(transfer, state.replace(outcome=amqp10.ACCEPTED))
        peer.publish(sender, amqp10.message(b"x"), state=state)
        if end in ("spoil", "leave"):
            peer.publish(sender, b"\x00\x53\x75\x45", state=state)
        if end != "leave":
            controller.discharge(state, fail=end == "roll back")


def say_last(peer, performative):
    peer.send(performative)
    while peer.read().name != performative:
        pass


@endings
def test_an_amqp10_connection(router, ending):
    with all_freed(router):
        peer = amqp10.Peer(router.port, login=("guest", "guest"))
        use_amqp10(peer)
        if ending == "close":
            say_last(peer, "close")
        peer.drop()


@pytest.mark.parametrize("ending", ["links", "session"])
def test_amqp10_links_and_sessions_on_a_connection_that_stays(router, ending):
    peer = amqp10.Peer(router.port)
    with all_freed(router):
        use_amqp10(peer)
        if ending == "session":
            say_last(peer, "end")
        else:
            for handle in peer.received:
                peer.send("detach", handle=handle, closed=True, error=make("error", condition="x"))
    peer.drop()


def manage(managed):
    managed.create("/queues/made")
    managed.run("/exchanges/amq.default", "publish", key="made", body="x")
    assert managed.view("made")
    assert managed.move("made", "q") == 1
    assert next(managed.watch("/queues", ["ready"], interval=0.05)).rows
    with pytest.raises(parleymq.NotFound):
        managed.get("/queues/missing")
    managed.delete("/queues/made")


@versions("mgmt")
@endings
def test_a_management_connection(router, version, ending):
    with Proxy(router.port) as proxy, all_freed(router), Admin(proxy.url, version=version) as admin:
        manage(admin)
        if ending == "drop":
            proxy.cut()


@versions("jndi")
def test_a_naming_connection(router, version):
    with all_freed(router), naming.Context(router.url, version=version) as context:
        assert context.lookup("q")
        with pytest.raises(parleymq.ParleyError):
            context.lookup("missing")


@versions("smqpr")
def test_links_between_routers_and_relayed_management(router, tmp_path, version):
    def visit(other):
        with Admin(other.url) as admin:
            manage(admin.wait_for("router1"))
        with parleymq.connect(other.url) as there, parleymq.connect(router.url) as here:
            consumer = here.session().consumer("q")
            here.session().consumer("topic:news")
            there.session().send("q@router1", "x")
            consumer.receive(30).ack()

    options = ("--name", "other", "--release", version, "--connect")
    with (
        Proxy(router.port) as proxy,
        RouterProcess(tmp_path, *PLUGIN, *options, proxy.url) as other,
    ):
        visit(other)
        with all_freed(router), all_freed(other):
            proxy.cut()
            eventually(lambda: len(proxy.conversations) > 1)
            visit(other)


@versions("smqpha")
def test_links_between_ha_instances(tmp_path, version):
    with (
        EtcdServer(tmp_path / "etcd") as etcd,
        Group(tmp_path, etcd, *PLUGIN, "--release", version, proxied=True) as group,
    ):
        active, (standby,) = group.grow_to(2).active(), group.standbys()
        links = active.from_peers.conversations
        with all_freed(active), all_freed(standby):
            before = len(links)
            active.from_peers.cut()
            eventually(lambda: len(links) > before)
            with amqp091.connect(active.port) as peer:
                peer.call(Queue.Delete(queue=peer.queue()))
            group.wait_for_copies(2)


@pytest.mark.parametrize("ending", ["delete", "close", "drop"])
def test_a_stream_connection(router, ending):
    with all_freed(router):
        with stream.connect(router.port) as peer:
            peer.ok("create", stream="s")
            peer.ok("declare_publisher", reference="p", stream="s")
            peer.publish([b"a", b"b"])
            peer.ok("resolve_offset_spec", stream="s", start=stream.FIRST)
            peer.ok("subscribe", stream="s", start=stream.FIRST, credit=1)
            assert peer.receive(2)
            for number in (1, 2):
                peer.ok("subscribe", subscription=number, stream="s", properties=stream.SINGLE)
            if ending != "drop":
                peer.ok(ending, stream="s")
        with stream.connect(router.port) as peer:
            peer.call("delete", stream="s")


def test_those_who_take_a_streams_messages_one_by_one(router):
    with all_freed(router), Admin(router.url) as admin:
        with parleymq.connect(router.url) as connection:
            session = connection.session()
            session.producer("stream:s").send_many(["a", "b", "c"])
            for query in ("from=first", "from=first&name=n"):
                consumer = session.consumer(f"stream:s?{query}")
                consumer.receive(30).ack()
                assert consumer.receive(30).body == "b"
            assert len(admin.view("s")) == len(admin.list("/stream_consumers")) + 1
        admin.delete("/streams/s")


@pytest.mark.parametrize("ending", ["DISCONNECT", "NONSENSE", "drop"])
def test_a_stomp_connection(router, ending):
    with all_freed(router), stomp.connect(router.port) as peer:
        for destination in ("/queue/q", "/topic/news", "/exchange/amq.fanout"):
            peer.call("SUBSCRIBE", destination=destination, ack="client")
            for _ in range(3):
                peer.send("SEND", destination=destination, reply_to="/temp-queue/r")
            held = [peer.next().headers["ack"] for _ in range(3)]
        for id, end in zip(held, ("COMMIT", "ABORT", ""), strict=True):
            peer.send("BEGIN", transaction="t")
            peer.send("SEND", destination="/topic/none", transaction="t")
            peer.call("ACK", id=id, transaction="t")
            if end:
                peer.call(end, transaction="t")
        peer.call("UNSUBSCRIBE", destination="/topic/news")
        if ending != "drop":
            peer.send(ending)
            peer.file.read()


@versions("mqtt")
@pytest.mark.parametrize("ending", ["disconnect", "cut"])
def test_an_mqtt_connection(router, version, ending):
    def use(persistent):
        will = {"topic": "gone", "payload": b"x", "qos": 1}
        with mqtt.connect(router.port, "c", version, persistent, will=will) as client:
            client.publish("a/b", b"x", qos=2, retain=True)
            client.subscribe("a/#", "$share/group/b")
            for topic, qos in (("a/c", 0), ("a/c", 2), ("b", 1)):
                client.publish(topic, b"x", qos)
            assert client.pending()
            client.publish("a/b", b"", qos=1, retain=True)
            getattr(client, ending)()

    use(False)
    with all_freed(router):
        for persistent in (True, True, False):
            use(persistent)


@pytest.mark.parametrize("protocol", ["", "amqp091", "amqp10"])
def test_a_shovel_and_the_connections_that_it_makes(router, protocol):
    def move_one():
        peer.publish(b"x", "from")
        assert peer.take("q")

    with Proxy(router.port) as proxy, all_freed(router):
        options = {"source_queue": "from", "destination_queue": "q"}
        for end in ("source", "destination") if protocol else ():
            options |= {f"{end}_url": proxy.amqp_url, f"{end}_protocol": protocol}
        with Admin(router.url) as admin, amqp091.connect(router.port) as peer:
            peer.queue("from")
            admin.create("/shovels/made", **options)
            move_one()
            proxy.cut()
            move_one()
            eventually(lambda: admin.get("/shovels/made")["state"] == "running")
            admin.delete("/shovels/made")
            peer.call(Queue.Delete(queue="from"))


def test_connections_that_are_refused_or_silent(tmp_path):
    openings = [b"", b"nonsense", amqp091.HEADER, amqp10.SASL, amqp10.AMQP + bytes(8)]
    for family in ("smqp", "mgmt", "smqpr", "unknown"):
        hello = Hello(family, (750,)).encode()
        openings += [hello, hello + b"\0\0\0\1\xc1", Hello(family, (1,)).encode()]
    with RouterProcess(tmp_path, *PLUGIN, "--net-handshake-ms", 500) as router, all_freed(router):
        peers = [socket.create_connection(("127.0.0.1", router.port), 30) for _ in openings]
        for peer, opening in zip(peers, openings, strict=True):
            peer.sendall(opening)
        for peer in peers:
            with peer, contextlib.suppress(ConnectionError):
                while peer.recv(4096):
                    pass


def test_logins_that_fail(router):
    with all_freed(router):
        for connect in (parleymq.connect, Admin):
            with pytest.raises(parleymq.AccessRefused):
                connect(router.url.replace("//", "//guest:wrong@"))
        with pytest.raises(parleymq.ParleyError):
            parleymq.connect(f"{router.url}/missing")
        with amqp091.Peer(router.port) as peer:
            assert amqp091.refusal_of(peer.greet().log_in, response=b"\0guest\0wrong")
        with amqp091.Peer(router.port) as peer:
            assert amqp091.refusal_of(peer.greet().log_in().open, "missing")
        peer = amqp10.Socket(router.port)
        peer.write(amqp10.SASL)
        peer.send("sasl-init", mechanism="PLAIN", initial_response=b"\0guest\0wrong")
        while peer.read():
            pass
        peer.drop()


def define(peer):
    """Queues of every kind and exchanges of every type, with messages in them."""
    dead = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "q"}
    rules = [
        {"x-max-priority": 3, "x-expires": 600_000, "x-message-ttl": 600_000},
        {"x-queue-type": "quorum", "x-single-active-consumer": True},
        {"x-max-length": 1, **dead},
    ]
    queues = [peer.queue(f"made{number}", each) for number, each in enumerate(rules)]
    exchanges = [peer.exchange(kind, kind) for kind in ("direct", "fanout", "topic", "headers")]
    exchanges.append(peer.exchange("late", "x-delayed-message", {"x-delayed-type": "topic"}))
    for exchange in exchanges:
        peer.call(Exchange.Bind(destination=exchange, source="topic", routing_key="a.b"))
        for queue in queues:
            peer.bind(queue, exchange, "a.b")
        peer.publish(b"x", "a.b", exchange, delivery_mode=2, headers={"x-delay": 600_000})
    for queue in queues:
        peer.consume(queue)
    assert peer.next()
    return queues, exchanges


def test_deleted_queues_and_exchanges(router):
    with all_freed(router), amqp091.connect(router.port) as peer:
        queues, exchanges = define(peer)
        with parleymq.connect(router.url) as connection:
            connection.session().send(queues[0], "later", delay=600)
        for queue in queues:
            peer.call(Queue.Delete(queue=queue))
        for exchange in exchanges:
            peer.call(Exchange.Delete(exchange=exchange))


def test_a_deleted_vhost(router):
    with all_freed(router), Admin(router.url) as admin:
        admin.create("/vhosts/made")
        with amqp091.connect(router.port, vhost="made") as peer:
            define(peer)
            with parleymq.connect(f"{router.url}/made") as connection:
                connection.session().consumer("topic:news", durable="reader")
            admin.delete("/vhosts/made")


def use_http(http):
    http.ok("PUT", "/api/queues/%2F/made", {})
    http.ok("POST", "/api/exchanges/%2F/amq.default/publish", message("made"))
    assert http.ok("POST", "/api/queues/%2F/made/get", TAKE)
    http.ok("DELETE", "/api/queues/%2F/made")
    for path in ("/api/overview", "/api/queues", "/metrics", "/", "/health/ready"):
        http.ok("GET", path)
    for path in ("/api/queues/%2F/missing", "/missing"):
        assert http("GET", path).status == 404
    assert http("PUT", "/api/queues/%2F/made", b"{").status == 400


def test_http_connections(router):
    http = Http(http_url(router))
    use_http(http)
    with all_freed(router):
        use_http(http)
        assert Http(http.url, password="wrong")("GET", "/api/overview").status == 401


def test_tls_connections(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    certificate = tmp_path / "router.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
    with RouterProcess(tmp_path, *PLUGIN, "--net-tls-certificate", certificate) as router:
        http = Http(http_url(router), tls=context)
        use_http(http)
        with all_freed(router):
            use_http(http)
            for is_closed in (False, True):
                peer = amqp10.Peer(router.port, tls=context)
                if is_closed:
                    say_last(peer, "close")
                peer.drop()
            with pytest.raises(ssl.SSLError):
                amqp10.Peer(router.port, tls=ssl.create_default_context())


@pytest.mark.parametrize("queues", [1, 300])
def test_imports_of_definitions(router, queues):
    names = [f"imported{number}" for number in range(queues)]
    definitions = {
        "users": [{"name": "admin", "password": "secret", "tags": ["administrator"]}],
        "queues": [{"name": name, "vhost": "/", "durable": True} for name in names],
    }
    with all_freed(router), Admin(router.url) as admin:
        with pytest.raises(parleymq.ParleyError, match="nothing was imported"):
            admin.import_definitions(definitions | {"exchanges": [{"name": 1}]})
        admin.import_definitions(definitions, dry_run=True)
        admin.import_definitions({"queues": definitions["queues"]})
        admin.export_definitions()
        for name in names:
            admin.delete(f"/queues/{name}")


@pytest.mark.parametrize("max_bytes", [1024, 2**20])
def test_a_trace_that_ends_before_its_connections(router, max_bytes):
    with all_freed(router), Admin(router.url) as admin:
        admin.create("/traces/made", max_bytes=max_bytes)
        with amqp091.connect(router.port) as peer, parleymq.connect(router.url) as connection:
            use_natively(connection)
            other = amqp10.Peer(router.port)
            peer.status("q")
            admin.run("/traces/made", "stop")
            admin.delete("/traces/made")
            other.drop()


def test_dials_that_fail_during_a_trace(router):
    with socket.socket() as deaf, all_freed(router), Admin(router.url) as admin:
        deaf.bind(("127.0.0.1", 0))
        url = f"amqp://127.0.0.1:{deaf.getsockname()[1]}"
        admin.create("/traces/made")
        admin.create("/shovels/made", source_queue="q", destination_queue="q", destination_url=url)
        eventually(lambda: admin.get("/shovels/made")["state"] == "retrying")
        admin.delete("/shovels/made")
        admin.delete("/traces/made")


def test_the_explorer_managing_another_router(router, tmp_path):
    http, login = Http(http_url(router), ""), {"user": "guest", "password": "guest"}

    def visit():
        def ask(operation, path, values):
            body = {"router": "other", "operation": operation, "path": path, "values": values}
            return http("POST", "/explorer/ask", body, session).value

        answer = http("POST", "/explorer/login", login)
        cookie = answer.headers["Set-Cookie"].split(";")[0]
        session = {"Cookie": cookie, "X-Explorer-Proof": answer.value["result"]}
        eventually(lambda: "result" in ask("get", "/router", {}))
        assert ask("get", "/queues/missing", {})["status"] == 404
        assert "wrong" in ask("login", "/", login | {"password": "wrong"})["reason"]
        http("POST", "/explorer/logout", {}, session)

    with RouterProcess(tmp_path, "--name", "other", "--connect", router.url):
        visit()
        with all_freed(router):
            visit()
