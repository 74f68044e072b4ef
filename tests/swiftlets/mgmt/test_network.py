import itertools
import signal

import pytest

import parleymq
from parleymq.admin import Admin
from parleymq.swiftlets.mgmt.swiftlet import ManagementSwiftlet
from testbed.managing import MANAGEMENT_VERSIONS, admin_command, admin_json, names, url_of
from testbed.processes import RouterProcess
from testbed.waiting import eventually
from tests.support.networks import Network

RELEASES = {"a": 750, "b": 400, "c": 610}


@pytest.fixture
def network(tmp_path):
    with Network(tmp_path) as routers:
        yield routers


def queues_of(router, url=None):
    with Admin(url or router.url) as admin:
        return names(admin.list("/queues"))


@pytest.mark.parametrize("pin", [None, MANAGEMENT_VERSIONS[0]])
def test_one_run_manages_a_chain_of_mixed_releases_from_any_entry(network, pin):
    network.chain(**RELEASES)
    options = [f"-Dswiftmq.mgmt.version={pin}"] if pin else []
    for entry, router in network.routers.items():
        creations = [f"sr {name}; cc /queues; new from-{entry}" for name in RELEASES]
        listed, *_ = admin_json(router, "; ".join(["ar", *creations]), *options)
        assert [(row["name"], row["release"], row["mgmt"]) for row in listed] == [
            (name, release, pin or max(v for v in MANAGEMENT_VERSIONS if v <= release))
            for name, release in RELEASES.items()
        ]
    for router in network.routers.values():
        assert queues_of(router) == ["from-a", "from-b", "from-c"]


def test_a_new_router_pushes_through_an_old_entry_and_large_values_pass(network):
    network.chain(old=400, new=0)
    document = {"queues": [{"name": f"q{n}", "arguments": {"x": "x" * 600}} for n in range(1000)]}
    with Admin(network.routers["old"].url) as admin:
        new = admin.router("new")
        updates = new.watch("/queues", ["ready"], interval=0.05, push=True)
        assert next(updates).rows == []
        assert new.import_definitions(document).changes == {"queues": 1000}
        assert any(len(update.rows) == 1000 for update in updates)
        assert len(new.export_definitions()["queues"]) == 1000


def test_a_dead_router_gives_an_error_and_leaves_the_others_usable(network, tmp_path):
    entry = network.start("a")
    network.start("b", "a")
    with (
        RouterProcess(tmp_path / "dead", "--name", "dead", "--connect", entry.url) as dead,
        Admin(entry.url, timeout=2) as admin,
    ):
        admin.wait_for("b")
        admin.wait_for("dead").create("/queues/before")
        dead.process.send_signal(signal.SIGSTOP)
        assert [(each.name, each.problem) for each in admin.routers()] == [
            ("a", ""),
            ("b", ""),
            ("dead", "router dead did not answer within 2 s"),
        ]
        done = admin_command(entry, "--timeout", 2, "-c", "all new /queues/q")
        assert (done.returncode, done.stderr.count(b"did not answer")) == (1, 1)
        assert names(admin.router("b").list("/queues")) == names(admin.list("/queues")) == ["q"]
        dead.kill()
        eventually(lambda: admin.router_names() == ["a", "b"])
        done = admin_command(entry, "-c", f"all export {tmp_path}/d.json")
        assert (done.returncode, done.stderr.count(b"dead: it is away")) == (1, 1)
        assert sorted(file.name for file in tmp_path.glob("d.*")) == ["d.a.json", "d.b.json"]
        with pytest.raises(parleymq.NotFound, match="no route to router 'dead'"):
            admin.router("dead").list("/queues")
        dead.start()
        assert names(admin.wait_for("dead").list("/queues")) == ["before"]


def test_why_link_down_and_the_network_as_entities(network):
    network.chain(a=0, b=0)
    network.routers["a"].stop()
    network.linked("b", "a", False)
    network.session("b").producer("q@a").send("waiting")
    with Admin(network.routers["b"].url) as admin:
        (cause,) = admin.why(admin.get("/backlogs/a")["queue"])
        assert cause.cause == "link down"
        assert admin.get("/routers/a")["reachable"] is False
        with pytest.raises(parleymq.PreconditionFailed, match="1 messages wait"):
            admin.run("/routers/a", "forget")
        admin.create("/links/spare", url=url_of(network.start("c"), "guest", "guest"), cost=3)
        admin.create("/routes/far", via="c")
        admin.wait_for("c")
        link = admin.get("/links/spare")
        assert (link["neighbour"], link["state"], link["cost"]) == ("c", "up", 3)
        assert "guest:guest" not in link["url"]
        assert names(admin.list("/routes")) == ["c/c", "far"]
        admin.delete("/routes/far")
        admin.delete("/links/spare")
        eventually(lambda: admin.router_names() == ["b"])


def test_listing_and_purging_pass_a_full_backlog(network, tmp_path):
    network.start("b")
    network.session("b").producer("q").send_many(["x"] * 5)
    network.start("b", store_reserve_bytes=2**60)
    network.start("a", "b", routing_backlog_messages=50)
    network.linked("a", "b")
    producer = network.session("a").producer("q@b")
    with pytest.raises(parleymq.QueueFull):
        for _ in itertools.count():
            producer.send(bytes(100_000))
    with Admin(network.routers["a"].url) as admin:
        assert [row["cause"] for row in admin.run("/backlogs/b", "why")] == [
            "held by the next router",
            "full",
        ]
        assert admin.router("b").list("/queues")[0]["ready"] == 5
        assert admin.router("b").purge("q") == 5


def test_versions_span_the_network_and_retire_spares_the_tools_own_way(network):
    network.chain(**RELEASES)
    with parleymq.connect(network.routers["c"].url, version=400):
        (rows,) = admin_json(network.routers["a"], "versions")
    using = {(row["router"], row["family"], row["version"]) for row in rows if row["in_use"]}
    assert using >= {("c", "smqp", 400), ("a", "smqpr", 400), ("c", "route", 400)}
    with Admin(network.routers["a"].url) as admin:
        with pytest.raises(parleymq.PreconditionFailed, match="connect to it directly"):
            admin.router("c").retire("smqpr", 400, force=True)
        assert admin.retire("smqpr", 400, force=True)
        eventually(lambda: admin.router_names() == ["a"])
        admin.restore("smqpr", 400)
        admin.wait_for("c")


class Carrier:
    """Makes the entry router one that misbehaves with what it carries."""

    def __init__(self, router, loopback=True):
        self.sent = []
        self.change = lambda to, payload: (to, payload)
        self.relay = router.kernel.get(ManagementSwiftlet).relay
        self._router, self._loopback = router, loopback
        self._send, self.relay.send_datagram = self.relay.send_datagram, self._carry

    def send_again(self, to, payloads):
        self._router.call(lambda _: [self._send(to, "mgmt", payload) for payload in payloads])

    def _carry(self, to, service, payload, ttl_ms, loopback):
        self.sent.append(payload)
        to, payload = self.change(to, payload)
        self._send(to, service, payload, ttl_ms, loopback and self._loopback)


@pytest.fixture
def guarded(network):
    """Three routers with one administrator. The links log in as another user, a mere router."""
    users = [{"name": "link", "password": "link", "tags": ["router"]}]
    options = {"config": {"auth": {"users": users}}, "admin_password": "pw"}
    entry = network.start("a", **options)
    for name in "bc":
        network.start(name, url_of(entry, "link", "link"), **options)
        network.linked("a", name)
    with Admin(url_of(entry, "admin", "pw")) as admin:
        yield admin, Carrier(entry)


def test_each_router_checks_the_administrator_itself(guarded):
    admin, _ = guarded
    admin.router("b").set("/users/admin", password="different")
    admin.login("b", "admin", "pw")
    with pytest.raises(parleymq.AccessRefused, match="wrong user name or password"):
        admin.router("b").create("/queues/q")
    admin.login("b", "link", "link")
    with pytest.raises(parleymq.AccessRefused, match="may not manage router b"):
        admin.router("b").create("/queues/q")
    admin.login("b", "admin", "different")
    assert admin.router("b").list("/queues") == []


def test_a_router_on_the_way_reads_nothing_and_cannot_replay(guarded, caplog):
    admin, carrier = guarded
    b = admin.router("b")
    b.create("/users/confidential", password="secret")
    b.create("/queues/confidential")
    recorded = list(carrier.sent)
    assert not any(word in b"".join(recorded) for word in (b"confidential", b"secret", b"SCRAM"))
    b.delete("/queues/confidential")
    carrier.send_again("b", recorded[-1:])
    eventually(lambda: "altered, repeated or lost" in caplog.text)
    carrier.send_again("b", [payload[:1] + bytes(16) + payload[17:] for payload in recorded])
    eventually(lambda: "login refused for user 'admin'" in caplog.text)
    assert b.list("/queues") == []


def test_a_router_on_the_way_cannot_alter_or_redirect(guarded):
    admin, carrier = guarded
    b = admin.router("b")
    carrier.change = lambda to, p: (to, p[:-1] + bytes([p[-1] ^ 1]) if len(p) > 1000 else p)
    with pytest.raises(parleymq.ParleyError, match="altered"):
        b.create("/queues/q", arguments={"long enough to be picked out": "x" * 1000})
    admin.login("b", "admin", "pw")

    def redirect(to, payload):
        listeners = carrier.relay.listeners
        listeners["c", payload[1:17]] = listeners.get((to, payload[1:17]), print)
        return "c", payload

    carrier.change = redirect
    with pytest.raises(parleymq.AccessRefused, match="'c' answered in place of 'b'"):
        b.create("/queues/q")
    carrier.change = lambda to, payload: (to, payload)
    assert b.list("/queues") == admin.router("c").list("/queues") == []


def test_guest_is_refused_unless_the_whole_way_is_loopback(network):
    network.chain(a=0, b=0)
    Carrier(network.routers["a"], loopback=False)
    refused = pytest.raises(parleymq.AccessRefused, match="only from loopback")
    with Admin(network.routers["a"].url) as admin, refused:
        admin.router("b").create("/queues/q")
    assert queues_of(network.routers["b"]) == []
