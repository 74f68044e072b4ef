import os
import sys
from pathlib import Path

from celery import Celery

from parleymq.admin import Admin
from testbed import amqp091
from testbed.processes import COMMAND, environment, parleymq
from testbed.waiting import eventually
from tests.support.shovels import (
    bodies,
    channel_of,
    fill,
    migrate,
    numbered,
    running,
    take,
    until,
    until_drained,
)

COUNT = int(os.environ.get("SOAK_SHOVEL_MESSAGES", "4000"))
SHOVELS = {
    f"{way}-{protocol}": (end, protocol)
    for way, end in (("in", "source"), ("out", "destination"))
    for protocol in ("amqp091", "amqp10")
}


def test_nothing_is_lost_when_either_side_is_killed(rabbitmq, router_process):
    def ends(end):
        return (rabbitmq, router_process) if end == "source" else (router_process, rabbitmq)

    def crash_midway(victim):
        with Admin(router_process.url) as admin:
            for name in SHOVELS:
                admin.set(f"/shovels/{name}", paused=False)
            for name in SHOVELS:
                until(admin, name, lambda shovel: shovel["moved"] > 20)
            moved = [row["moved"] for row in admin.list("/shovels")]
            victim.kill()
        assert min(moved) < COUNT / 2
        victim.start()

    with Admin(router_process.url) as admin:
        for name, (end, protocol) in SHOVELS.items():
            fill(ends(end)[0], f"{name}.a", numbered(COUNT))
            far = {f"{end}_url": rabbitmq.amqp_url, f"{end}_protocol": protocol}
            queues = {"source_queue": f"{name}.a", "destination_queue": f"{name}.b"}
            admin.create(f"/shovels/{name}", **far, **queues, prefetch=2, paused=True)
    crash_midway(router_process)
    crash_midway(rabbitmq)
    with Admin(router_process.url) as admin:
        for name in SHOVELS:
            before = admin.get(f"/shovels/{name}")["moved"]
            until(admin, name, lambda it, before=before: it["moved"] > before or it["drained"])
            admin.set(f"/shovels/{name}", prefetch=1000)
        for name, (end, _) in SHOVELS.items():
            until_drained(admin, name)
            arrived = bodies(take(ends(end)[1], f"{name}.b"))
            assert set(arrived) == set(numbered(COUNT)), name
    assert router_process.log().count("has no") >= len(SHOVELS)


def test_one_command_moves_the_matching_queues(rabbitmq, router):
    arguments = {"x-max-priority": 3, "x-dead-letter-exchange": "shop"}
    with channel_of(rabbitmq) as channel:
        channel.exchange_declare("shop", "topic", durable=True)
        channel.queue_declare("shop.a/b é", durable=True, arguments=arguments)
        channel.queue_bind("shop.a/b é", "shop", "new.*")
        channel.queue_declare("shop.private", exclusive=True)
        channel.confirm_delivery()
        channel.basic_publish("shop", "new.book", b"order")
        fill(rabbitmq, "shop.quorum", numbered(30), {"x-queue-type": "quorum"})
        fill(rabbitmq, "elsewhere", [b"stays"])
        command = migrate(rabbitmq, router, "--management-url", rabbitmq.http_url)
        command += ["--match", "shop.*"]
        planned = parleymq(*command, "--dry-run")
        with Admin(router.url) as admin:
            assert (admin.list("/queues"), admin.list("/shovels")) == ([], []), planned
        done = parleymq(*command, "--finish")
    assert planned.stdout.decode().splitlines() == [
        "skipped shop.private: it ends with its client",
        "would move shop.a/b é",
        "would move shop.quorum",
    ]
    assert done.stdout.endswith(b"the source is empty; messages moved: 31\n"), done
    with channel_of(router) as channel, Admin(router.url) as admin:
        channel.queue_declare("shop.a/b é", durable=True, arguments=arguments)
        channel.basic_publish("shop", "new.pen", b"routed here")
        assert admin.list("/shovels") == []
    routes = [(m.exchange, m.routing_key, body) for m, _, body in take(router, "shop.a/b é", 2)]
    assert routes == [("shop", "new.book", b"order"), ("shop", "new.pen", b"routed here")]
    assert bodies(take(router, "shop.quorum")) == numbered(30)
    assert bodies(take(rabbitmq, "elsewhere")) == [b"stays"]


def test_the_source_is_not_empty_while_a_consumer_holds_a_message(rabbitmq, router):
    fill(rabbitmq, "held", [b"one"])
    command = migrate(rabbitmq, router, "--queue", "held")
    with channel_of(rabbitmq) as channel:
        next(channel.consume("held"))
        early = parleymq(*command, "--timeout", "1.5")
    assert (early.returncode, b"other consumers" in early.stderr) == (1, True), early
    assert b"the source is empty" in parleymq(*command).stdout
    assert bodies(take(router, "held")) == [b"one"]


def test_a_delayed_task_comes_when_it_is_due_and_into_the_namesake_vhost(rabbitmq, router):
    rabbitmq.ctl("add_vhost", "late")
    rabbitmq.ctl("set_permissions", "-p", "late", "guest", ".*", ".*", ".*")
    delay = {
        "x-message-ttl": 64_000,
        "x-dead-letter-exchange": "",
        "x-dead-letter-routing-key": "q",
    }
    with Admin(router.url) as admin, amqp091.connect(rabbitmq.port, vhost="late") as old:
        admin.create("/vhosts/late")
        old.queue()
        old.publish(b"task", old.queue("celery_delayed_6", delay), expiration="4000")
        old.sync()
        command = migrate(rabbitmq, router, "--management-url", rabbitmq.http_url)
        command[1] += "/late"
        done = parleymq(*command, "--settle", "1.5")
    assert b"the source is empty; messages moved: 1" in done.stdout, done
    with amqp091.connect(router.port, vhost="late") as new:
        assert (new.drain(), new.drain("celery_delayed_6")) == ([b"task"], [])
    with Admin(f"{router.url}/late") as admin:
        assert [shovel["name"] for shovel in admin.list("/shovels")] == ["migrate.q"]


def test_the_command_waits_through_a_restart_of_the_router(rabbitmq, router_process, tmp_path):
    fill(rabbitmq, "slow", [b"one"])
    command, log = migrate(rabbitmq, router_process, "--queue", "slow"), tmp_path / "migrate"
    with amqp091.connect(rabbitmq.port) as holder:
        holder.consume("slow")
        with running([*COMMAND, *command], log) as moving:
            eventually(lambda: "other consumers" in log.read_text())
            router_process.crash_and_restart()
            holder.close()
            assert moving.wait(60) == 0, log.read_text()
    assert bodies(take(router_process, "slow")) == [b"one"]


def test_a_live_celery_application_moves_with_its_countdown_tasks(rabbitmq, router, tmp_path):
    notes = tmp_path / "notes"
    notes.touch()

    def worker(name, broker):
        variables = environment(
            CELERY_BROKER_URL=broker.amqp_url, NOTES=str(notes), BROKER_NAME=name
        )
        variables |= {"PYTHONPATH": str(Path(__file__).parent), "C_FORCE_ROOT": "1"}
        command = [sys.executable, "-m", "celery", "-A", "celery_tasks", "worker", "-P", "solo"]
        quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat", "-l", "info"]
        return running([*command, *quiet], tmp_path / name, env=variables)

    def send(broker, numbers, **options):
        with Celery(
            broker=broker.amqp_url, broker_transport_options={"confirm_publish": True}
        ) as app:
            route = {"exchange": "moving", "routing_key": "work", "queue": None}
            for number in numbers:
                app.send_task("note", (number, number % 2), **route, **options)

    def ran():
        return [line.split() for line in notes.read_text().splitlines()]

    command = migrate(
        rabbitmq, router, "--management-url", rabbitmq.http_url, "--match", "moving.*"
    )
    with worker("old", rabbitmq) as old, worker("new", router):
        eventually(lambda: all("ready" in (tmp_path / n).read_text() for n in ("old", "new")), 60)
        send(rabbitmq, range(10))
        eventually(lambda: len(ran()) == 10)
        send(rabbitmq, range(10, 30), countdown=5)
        # Half of the first ten came twice, for their retry.
        eventually(lambda: (tmp_path / "old").read_text().count("received") >= 35)
        with running([*COMMAND, *command], tmp_path / "migrate") as moving:
            send(rabbitmq, range(30, 40))
            old.kill()
            send(rabbitmq, range(40, 50))
            send(router, range(50, 60))
            assert moving.wait(60) == 0
        eventually(lambda: {int(note[0]) for note in ran()} == set(range(60)), 60)
    assert "the source is empty" in (tmp_path / "migrate").read_text()
    assert any(10 <= int(number) < 30 and where == "new" for number, where, *_ in ran())
    assert {tuple(note[-2:]) for note in ran() if int(note[0]) % 2 == 0} == {("moving", "work")}
