"""Confirmed messages that the active lacks, and copies that are damaged. With real processes."""

import json
import re

import pika
import pytest

import parleymq
from parleymq.admin import Admin
from testbed import mqtt, processes
from testbed.ha_group import EtcdServer, Group
from testbed.waiting import eventually
from testbed.web import Http
from tests.support.ha_load import contents

LARGE = bytes(range(256)) * 20_000


def send(url, queue, bodies):
    with parleymq.connect(url) as connection:
        connection.session().producer(queue).send_many(bodies)


def id_of(member):
    return json.loads((member.data / "ha-instance").read_text())["id"]


def metric(group, name, member):
    text = Http(f"http://127.0.0.1:{group.active().http_port}").ok("GET", "/metrics")
    return int(re.search(rf'parleymq_{name}{{id="{id_of(member)}"}} (\d+)', text)[1])


def row_of(group, member):
    return next(row for row in group.instances() if row["name"] == id_of(member))


def force(group, member, killing):
    for other in killing:
        other.kill()
    member.arguments += ["--ha-force", id_of(member)]
    member.start()
    assert group.active() is member


def recover(group, file):
    result = processes.parleymq("ha", "recover", file, "--url", group.url)
    return result.returncode, (result.stdout + result.stderr).decode()


def test_a_restored_etcd_elects_no_instance_that_had_left_the_set(tmp_path):
    bodies = [str(number) for number in range(110)]
    with EtcdServer(tmp_path / "etcd") as etcd, Group(tmp_path, etcd) as group:
        a, (b, c) = group.grow_to(3).active(), group.standbys()
        send(a.url, "orders", bodies[:10])
        etcd.save()
        c.pause()
        eventually(lambda: sum(row["in_sync"] for row in group.instances()) == 2)
        send(a.url, "orders", bodies[10:])
        a.kill()
        b.kill()
        etcd.restore()
        c.resume()
        eventually(lambda: "--ha-force" in c.log() or c.is_active(), 60)
        a.start()
        b.start()
        group.wait_for_copies(3)
        assert contents(group.url, "orders") == bodies


def confirm_a_tail(active):
    with Admin(active.url) as admin:
        admin.create("/vhosts/shop")
        admin.create("/exchanges/late", type="fanout")
    send(active.url, "orders", ["consumed", "second", LARGE, "third"])
    send(active.url, "bounded", ["two", "three"])
    with parleymq.connect(active.url) as connection:
        session = connection.session()
        with session.consumer("orders", selector="none IS NULL", prefetch=2) as consumer:
            _, consumed = consumer.receive(30), consumer.receive(30)
            consumed.ack()
        session.consumer("topic:news", durable="reader").close()
        session.producer("topic:news").send("headline")
    with pika.BlockingConnection(pika.URLParameters(f"{active.amqp_url}/shop")) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        for name in ("left", "right"):
            channel.queue_declare(name, durable=True, arguments={"x-max-priority": 5})
            channel.queue_bind(name, "amq.fanout")
        properties = pika.BasicProperties(delivery_mode=2, priority=3, headers={"kind": b"pdf"})
        channel.basic_publish("amq.fanout", "key", b"both", properties)


def test_what_a_forced_instance_lacks_is_set_aside_and_brought_back(new_group, tmp_path):
    group = new_group().grow_to(3)
    a, (b, c) = group.active(), group.standbys()
    with Admin(a.url) as admin:
        admin.create("/queues/bounded", max_length=3)
    send(a.url, "orders", ["first"])
    send(a.url, "bounded", ["one"])
    c.kill()
    confirm_a_tail(a)
    force(group, c, killing=(a, b))
    a.start()
    b.start()
    group.wait_for_copies(3)
    send(c.url, "bounded", ["new"])

    files = [file for member in (a, b) for file in member.data.glob("set-aside-*")]
    assert len(files) == 2
    assert "it has set aside 8 messages" in a.log()
    eventually(lambda: row_of(group, a)["set_aside"] == [files[0].name])
    assert [metric(group, "ha_set_aside_files", member) for member in (a, c)] == [1, 0]

    status, said = recover(group, files[0])
    assert status == 1
    assert "queue 'orders' in vhost '/': 3 brought back\n" in said
    assert "1 brought back, 1 not brought back: the queue is full" in said
    assert "1 not brought back: it belongs to a subscription" in said
    assert "not brought back: the definition of the exchange '/ late'" in said
    assert "the definition of the queue 'shop left'" not in said
    assert contents(group.url, "bounded") == ["one", "new", "two"]
    with parleymq.connect(group.url) as connection, Admin(c.url) as admin:
        connection.session().consumer("topic:news", durable="reader").close()
        admin.purge("bounded")
    for file in files:
        status, said = recover(group, file)
        assert (status, "the file can be removed" in said) == (0, True), said

    assert contents(group.url, "orders") == ["first", "second", LARGE, "third"]
    assert contents(group.url, "bounded") == ["three"]
    with parleymq.connect(group.url) as connection:
        reader = connection.session().consumer("topic:news", durable="reader")
        assert reader.receive(30).body == "headline"
    with pika.BlockingConnection(pika.URLParameters(f"{c.amqp_url}/shop")) as connection:
        for name in ("left", "right"):
            got, properties, body = connection.channel().basic_get(name)
            assert (got.exchange, got.routing_key, got.redelivered) == ("amq.fanout", "key", True)
            assert (properties.priority, properties.headers) == (3, {"kind": b"pdf"})
            assert (body, got.message_count) == (b"both", 0)

    for name, data in {"cut short": files[0].read_bytes()[:-3], "is not a file": b"?"}.items():
        (tmp_path / "bad").write_bytes(data)
        status, said = recover(group, tmp_path / "bad")
        assert (status, name in said, "Traceback" in said) == (1, True, False)
    files[0].unlink()
    eventually(lambda: metric(group, "ha_set_aside_files", a) == 0)


def test_retained_messages_are_named_and_left(new_group):
    group = new_group().grow_to(3)
    a, (b, c) = group.active(), group.standbys()
    c.kill()
    with mqtt.connect(a.port) as device:
        device.publish("state", b"on", qos=1, retain=True)
    force(group, c, killing=(a, b))
    a.start()
    group.wait_for_copies(2)
    (file,) = a.data.glob("set-aside-*")
    status, said = recover(group, file)
    assert status == 1
    assert "MQTT's retained messages in vhost '/': 0 brought back, 1 not brought back" in said


def test_what_is_brought_back_is_neither_filtered_out_nor_expired_with_its_queue(new_group):
    def subscribe(url, selector):
        with parleymq.connect(url) as connection:
            connection.session().consumer("topic:news", durable="r", selector=selector).close()

    group = new_group().grow_to(3)
    a, (b, c) = group.active(), group.standbys()
    with Admin(a.url) as admin:
        admin.create("/policies/long", pattern="^brief", definition={"expires": 600_000})
        c.kill()
        send(a.url, "brief.sent", ["one", "two"])
        admin.create("/queues/brief.moved")
        admin.move("brief.sent", "brief.moved", 1)
    subscribe(a.url, "none IS NULL")
    send(a.url, "topic:news", ["headline"])
    force(group, c, killing=(a, b))
    a.start()
    group.wait_for_copies(2)
    (file,) = a.data.glob("set-aside-*")
    subscribe(c.url, "none IS NOT NULL")

    status, said = recover(group, file)
    with Admin(c.url) as admin:
        admin.create("/queues/brief.unused")
        admin.create("/policies/short", pattern="^brief", definition={"expires": 50}, priority=1)
        eventually(lambda: "brief.unused" not in [row["name"] for row in admin.list("/queues")])
        counts = {r["name"]: r["ready"] for r in admin.list("/queues") if "brief" in r["name"]}
    assert (counts, status) == ({"brief.sent": 1, "brief.moved": 1}, 1)
    assert "1 not brought back: its selector" in said
    subscribe(c.url, "none IS NULL")
    assert recover(group, file)[0] == 0
    with parleymq.connect(c.url) as connection:
        reader = connection.session().consumer("topic:news", durable="r", selector="none IS NULL")
        assert reader.receive(30).body == "headline"


@pytest.mark.parametrize("is_running", [False, True], ids=["stopped", "then elected"])
def test_a_flipped_bit_in_a_standbys_copy_is_logged_and_counted(new_group, is_running):
    group = new_group().grow_to(2 if is_running else 3)
    active, damaged = group.active(), group.standbys()[0]
    for body in ("the flipped one", "after", "last"):
        send(group.url, "orders", [body])
    if not is_running:
        damaged.stop()
        group.wait_for_copies(2)
    segments = damaged.data.glob("*.segment")
    (segment,) = (path for path in segments if b"the flipped one" in path.read_bytes())
    with segment.open("r+b") as file:
        file.seek(file.read().index(b"the flipped one"))
        file.write(b"u")
    if is_running:
        with Admin(active.url) as admin:
            admin.run("/ha", "switchover")
        eventually(lambda: "steps down" in damaged.log() or not damaged.running, 60)
        assert damaged.running
    else:
        damaged.start()
    group.wait_for_copies(len(group.members))
    assert f"may be failing: {segment} is damaged at offset" in damaged.log()
    assert row_of(group, damaged)["damage_found"] == 1
    assert metric(group, "ha_damage_found_total", damaged) == 1
    assert contents(group.url, "orders") == ["the flipped one", "after", "last"]
    assert not list(damaged.data.glob("set-aside-*"))
