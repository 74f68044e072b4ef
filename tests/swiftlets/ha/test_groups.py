import functools
import socket
import threading

import pytest
import trustme

import parleymq
from parleymq.admin import Admin
from parleymq.swiftlets.kernel.kernel import StartError
from testbed.ha_group import http_status
from testbed.processes import RouterProcess
from testbed.stacks import REGISTRY
from testbed.waiting import eventually
from tests.support.ha_load import contents


def send(url, bodies):
    with parleymq.connect(url) as connection:
        connection.session().producer("orders").send_many(bodies)


def test_a_single_router_becomes_a_group_and_everything_carries_over(new_group):
    group = new_group()
    first = group.add()
    with RouterProcess(first.folder) as alone:
        send(alone.url, ["old", "acknowledged"])
    first.start()
    group.active()
    group.grow_to(2)
    with parleymq.connect(group.url) as connection:
        session = connection.session()
        session.consumer("topic:news.#", durable="reader").close()
        session.producer("topic:news.eu").send("headline")
        consumer = session.consumer("orders")
        assert consumer.receive(30).body == "old"
        consumer.receive(30).ack()
    second = group.members[1]
    eventually(lambda: http_status(f"http://127.0.0.1:{second.http_port}/health/ready") == 503)
    assert http_status(f"http://127.0.0.1:{second.http_port}/health/live") == 200
    for path in ("/", "/api/overview"):
        assert http_status(f"http://127.0.0.1:{second.http_port}{path}") == 503
    with socket.create_connection(("127.0.0.1", second.port), 30) as turned_away:
        assert turned_away.recv(1) == b""

    assert first.stop() == 0
    assert group.active() is second
    eventually(lambda: "only 1 of the 2 copies" in second.log())
    sender = threading.Thread(target=send, args=(second.url, ["new"]), daemon=True)
    sender.start()
    first.start()
    sender.join(60)
    assert contents(group.url, "orders") == ["old", "new"]
    with parleymq.connect(group.url) as connection:
        consumer = connection.session().consumer("topic:news.#", durable="reader")
        assert consumer.receive(30).body == "headline"

    first.kill()
    with pytest.raises(StartError, match="belongs to an HA group"):
        parleymq.Router(data=first.data).start()


def test_a_store_that_the_group_never_had_is_refused_untouched(new_group):
    group = new_group().grow_to(1)
    stranger = group.add()
    with RouterProcess(stranger.folder) as alone:
        send(alone.url, ["mine"])
    before = {path.name: path.read_bytes() for path in stranger.data.glob("*.segment")}
    assert stranger.start().process.wait(60) == 1
    assert "never had" in stranger.log()
    assert {path.name: path.read_bytes() for path in stranger.data.glob("*.segment")} == before


def test_a_paused_standby_is_left_behind_and_cannot_be_elected(new_group):
    group = new_group().grow_to(3)
    active, (behind, other) = group.active(), group.standbys()
    behind.pause()
    send(active.url, ["while it was paused"])
    active.kill()
    other.kill()
    behind.resume()
    eventually(lambda: "is not in sync" in behind.log())
    assert not behind.is_active()
    other.start()
    active.start()
    assert group.active() is not behind
    send(group.url, ["after"])
    assert contents(group.url, "orders") == ["while it was paused", "after"]


def test_a_flipped_bit_is_found_and_not_copied(new_group):
    group = new_group("--store-segment-bytes", 16384).grow_to(3)
    bodies = [b"%01000d" % number for number in range(300)]
    for start in range(0, len(bodies), 10):
        send(group.url, bodies[start : start + 10])
    damaged = group.active()
    for segment in damaged.data.glob("*.segment"):
        if (at := segment.read_bytes().find(bodies[280])) >= 0:
            with segment.open("r+b") as file:
                file.seek(at)
                file.write(b"1")
    with parleymq.connect(group.url) as connection:
        consumer = connection.session().consumer("orders")
        received = set()
        while len(received) < len(bodies):
            received.add(consumer.receive(60).body)
    assert received == set(bodies)
    assert "is damaged at offset" in damaged.log()
    group.wait_for_copies(3)


def test_tunnels_negotiate_alone_over_tls_with_a_secret(new_group, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "id")
    for name in ("secret", "wrong"):
        (tmp_path / name).write_text(f"the {name} one\n")
        (tmp_path / name).chmod(0o600)
    oldest, *_, newest = (stack.version for stack in REGISTRY.stacks("smqpha"))
    tls = ("--net-tls-certificate", tmp_path / "id", "--ha-tls-ca", tmp_path / "ca.pem")
    group = new_group(*tls, "--ha-secret-file", tmp_path / "secret")
    active = group.add().start()
    eventually(lambda: "is active" in active.log())
    intruder = group.add("--ha-secret-file", tmp_path / "wrong").start()
    group.add(f"-Dswiftmq.smqpha.log.version={oldest}").start()
    send(active.url, ["copied"])
    eventually(lambda: "the secret is wrong" in intruder.log())
    assert not list(intruder.data.glob("*.segment"))
    with Admin(active.url) as admin:
        (standby,) = (row for row in admin.list("/instances") if row["role"] == "standby")
        links = admin.list("/connections")
    assert standby["stacks"] == [
        f"smqpha {newest}",
        f"smqpha.log {oldest}",
        f"smqpha.state {newest}",
    ]
    assert {link["tls"] for link in links if link["stack"].startswith("smqpha")} == {True}


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"etcd": "http://127.0.0.1:1"}, "needs --ha-group"),
        ({"ha_min_copies": 3}, "--ha-min-copies needs --ha-group"),
        ({"ha_advertise": "127.0.0.1:1"}, "--ha-advertise needs --ha-group"),
        ({"ha_group": "g"}, "needs --etcd"),
        ({"ha_group": "g", "etcd": "ftp://127.0.0.1:1"}, "is not http"),
        ({"ha_group": "g", "etcd": "http://me:secret@127.0.0.1:1"}, "takes no login"),
        ({"ha_group": "g", "etcd": "127.0.0.1:1", "ha_etcd_user": "me"}, "need each other"),
        ({"ha_group": "g", "etcd": "127.0.0.1:1", "ha_etcd_ca": "gone.pem"}, "cannot.*gone.pem"),
        ({"ha_group": "g", "etcd": "127.0.0.1:1", "release": 510}, "has no smqpha stack"),
        ({"ha_group": "g", "etcd": "127.0.0.1:1", "bind": "0.0.0.0"}, "needs --ha-secret-file"),
    ],
)
def test_an_incomplete_set_up_is_refused(options, problem):
    with pytest.raises(StartError, match=problem):
        parleymq.Router(**options).start()


def test_a_plugins_tunnel_runs_where_both_sides_have_it(new_group):
    plugin = ("--plugin", "tests.support.greeting_tunnel")
    group = new_group()
    group.add(*plugin).start()
    group.active()
    having, lacking = group.add(*plugin).start(), group.add().start()
    group.wait_for_copies(3)
    eventually(lambda: "welcome over greeting 1" in having.log())
    stacks = {row["address"]: row["stacks"] for row in group.instances()}
    assert "greeting 1" in stacks[f"127.0.0.1:{having.port}"]
    assert "greeting 1" not in stacks[f"127.0.0.1:{lacking.port}"]


def test_a_switchover_keeps_counters_and_flags_nothing_that_was_never_delivered(new_group):
    group = new_group().grow_to(2)
    send(group.url, ["one", "two", "three"])
    with parleymq.connect(group.url) as connection:
        connection.session().consumer("orders", prefetch=1).receive(30).ack()
    former = group.active()
    with Admin(former.url) as admin:
        admin.run("/ha", "switchover")
    eventually(lambda: group.active() is not former)
    with Admin(group.active().url) as admin:
        queue = admin.get("/queues/orders")
    assert (queue["published"], queue["acknowledged"], queue["ready"]) == (3, 1, 2)
    with parleymq.connect(group.url) as connection:
        assert not list(connection.session().browse("orders"))[-1].redelivered


def test_a_failover_keeps_counters(new_group):
    group = new_group().grow_to(3)
    send(group.url, ["one", "two", "three"])
    with parleymq.connect(group.url) as connection:
        connection.session().consumer("orders", prefetch=1).receive(30).ack()
    former = group.active()
    # Figures are shared each second, so a new standby's show that the counters have gone out.
    group.grow_to(4)
    with Admin(former.url) as admin:
        rows = functools.partial(admin.list, "/instances")
        eventually(lambda: sum(bool(row["free_bytes"]) for row in rows(["free_bytes"])) == 3)
    group.members[3].stop()
    former.kill()
    with Admin(group.active().url) as admin:
        queue = admin.get("/queues/orders")
    assert (queue["published"], queue["acknowledged"], queue["ready"]) == (3, 1, 2)


def test_an_active_that_stops_slowly_leaves_its_standby_in_the_set(new_group):
    group = new_group("--ha-min-copies", 1)
    active = group.add("--plugin", "tests.support.slow_stop").start()
    group.active()
    (standby,) = group.grow_to(2).standbys()
    assert active.stop() == 0
    assert group.active() is standby


def test_a_standby_turns_clients_away_on_an_extra_port_and_serves_it_once_active(new_group):
    group = new_group("--extra-port", 0).grow_to(2)
    (standby,) = group.standbys()
    url = standby.ready_line.split()[-1]
    port = int(url.rpartition(":")[2])
    assert port not in (standby.port, standby.http_port)
    with socket.create_connection(("127.0.0.1", port), 30) as client:
        assert client.recv(1) == b""
    group.active().stop()
    eventually(standby.is_active, 60)
    parleymq.connect(url).close()


def test_an_instance_that_stands_by_removes_the_scratch_files_of_its_last_run(new_group):
    group = new_group()
    group.add().start()
    group.active()
    standby = group.add()
    left = standby.data / "scratch" / "1.scratch"
    left.parent.mkdir(parents=True)
    left.write_text("from before a crash")
    standby.start()
    group.wait_for_copies(2)
    assert not left.exists()
