"""A real Prometheus scrapes a group and a single router, with the rules that are shipped.

Only their durations are shortened. Each alert is brought about by what it warns of.
"""

import contextlib
import json
import math
import os
import re
import resource
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pika
import pytest
import trustme

import parleymq
from parleymq.admin import Admin
from parleymq.stacks.kit.tls import client_context
from testbed import programs
from testbed.ha_group import EtcdServer, Group
from testbed.prometheus import Prometheus
from testbed.waiting import eventually
from testbed.web import Http, http_url
from tests.support.hanging_disk import HangingRouter
from tests.support.reloading import Volume, issue

ROOT = Path(__file__).parents[2]
RULES = ROOT / "deploy" / "monitoring" / "alerts.yml"
DASHBOARD = json.loads((RULES.parent / "dashboard.json").read_text())
ALERTS = set(re.findall(r"- alert: (\w+)", RULES.read_text()))
OF_THE_MACHINE = {"DiskFillsUp", "SlowSyncs"}
"""Other programs on the machine can cause these."""
USERS = """
[auth]
users = [
  {name = "guest", password = "guest", tags = ["administrator"]},
  {name = "prometheus", password = "secret", tags = ["monitoring"]},
]
"""


def hurried(rules):
    rules = re.sub(r"for: \d+m", "for: 1s", rules)
    rules = re.sub(r"\[\d+m\]", "[3s]", rules)
    return re.sub(r"> \d+ \* (60|3600)\b", "> 2", rules)


class Site(contextlib.ExitStack):
    """The group `west` has a link over TLS to the single router `east`."""

    def start(self, folder):
        programs.require("prometheus")
        self.folder, self.authority, self.fired = folder, trustme.CA(), set()
        (folder / "users.toml").write_text(USERS)
        users = ["--config", folder / "users.toml"]
        files = issue(self.authority) | {"ca.crt": self.authority.cert_pem.bytes()}
        self.volume = volume = Volume(folder / "tls", files)
        self.east = east = HangingRouter(folder / "east")
        east.arguments += [*users, "--name", "east", "--net-tls-certificate", volume / "tls.crt"]
        east.arguments += ["--net-tls-key", volume / "tls.key"]
        self.enter_context(east)
        self.etcd = self.enter_context(EtcdServer(folder / "etcd"))
        options = [*users, "--name", "west", "--backup-folder", folder / "backups"]
        options += ["--backup-every-seconds", 2, "--backup-keep", 1]
        options += ["--connect", f"smqps://127.0.0.1:{east.port}?ca_file={volume / 'ca.crt'}"]
        self.west = self.enter_context(Group(folder, self.etcd, *options, proxied=True)).grow_to(3)
        members = [f"127.0.0.1:{member.http_port}" for member in self.west.members]
        secure = {"router_name": "east", "__scheme__": "https"}
        job = {
            "job_name": "parleymq",
            "basic_auth": {"username": "prometheus", "password": "secret"},
            # Otherwise an expired certificate would end the scrapes that report it.
            "tls_config": {"insecure_skip_verify": True},
            "static_configs": [
                {"targets": members, "labels": {"router_name": "west"}},
                {"targets": [http_url(east).removeprefix("https://")], "labels": secure},
            ],
        }
        rules = hurried(RULES.read_text())
        self.prometheus = self.enter_context(Prometheus(folder / "prometheus", job, rules))
        eventually(lambda: self.prometheus.query("up") == [1] * 4, 60)

    def firing(self, router):
        alerts = [a for a in self.prometheus.firing() if a["labels"]["router_name"] == router]
        for alert in alerts:
            assert not re.search(r"  |^ | $|<no value>|error", alert["annotations"]["summary"])
        return {alert["labels"]["alertname"] for alert in alerts}

    def expect(self, router, *alerts, cause=lambda: time.sleep(0.1)):
        """Keep up the cause until each of these has fired."""
        missing, deadline = set(alerts), time.monotonic() + 90
        while missing := missing - self.firing(router):
            assert time.monotonic() < deadline, f"{missing} did not fire"
            cause()
        self.fired |= set(alerts)


def send(url, queue, *bodies):
    with parleymq.connect(url) as connection:
        connection.session().producer(queue).send_many(bodies)


def healthy_routers_fire_nothing_and_fill_the_dashboard(site):
    def has_data(expression):
        session.send("healthy", "body")
        consumer.receive(30).ack()
        for name, value in {"$router": "west", "$vhost": ".*", "$__rate_interval": "3s"}.items():
            expression = expression.replace(name, value)
        values = site.prometheus.query(expression.removesuffix(" or vector(0)"))
        return values and all(map(math.isfinite, values))

    with parleymq.connect(site.west.url) as connection:
        session = connection.session()
        consumer = session.consumer("healthy")
        for panel in DASHBOARD["panels"]:
            for target in panel.get("targets", ()):
                eventually(lambda: has_data(target["expr"]))  # noqa: B023
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        match = {"match[]": series.replace("$router", "west")}
        assert site.prometheus.ask(f"label/{label}/values", **match)
    eventually(lambda: site.firing("west") | site.firing("east") <= OF_THE_MACHINE)


def applications_misbehave(site):
    east, tls = site.east, client_context(site.volume / "ca.crt", None, None)
    stranger = Http(http_url(east), "mistyped", tls=tls)

    def cause():
        channel.basic_publish("", "no such queue", b"")
        channel.basic_publish("", "short", b"")
        channel.basic_nack(channel.basic_get("poison")[0].delivery_tag)
        assert stranger("GET", "/api/whoami").status == 401

    with pika.BlockingConnection(pika.URLParameters(east.amqp_url)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare("short", durable=True, arguments={"x-max-length": 1})
        for queue in ("forgotten", "poison", "stuck"):
            channel.queue_declare(queue, durable=True)
            channel.basic_publish("", queue, b"")
        channel.basic_consume("stuck", lambda *delivery: None)
        alerts = ("QueueWithoutConsumer", "MessagesWaitLong", "NothingAcknowledged", "LoginsFail")
        losses = ("ManyRedeliveries", "MessagesUnroutable", "MessagesDropped")
        site.expect("east", *alerts, *losses, cause=cause)


def upkeep_is_neglected(site):
    with Admin(site.east.url) as admin:
        admin.backup(site.folder / "only-once.tar")
    (site.folder / "backups").rename(site.folder / "unmounted")
    (site.folder / "backups").touch()
    site.volume.update(issue(site.authority, days=(-30, 8 / 86_400)))
    site.expect("east", "CertificateExpiring")
    site.volume.update({"tls.key": b""})
    site.expect("east", "CertificateExpired", "ReloadFails", "BackupOverdue")
    site.expect("west", "BackupFails", "BackupOverdue")


def the_machine_runs_short(site):
    east, growth = site.east, shutil.disk_usage(site.folder).free // 4000
    began = time.monotonic()

    def cause():
        os.posix_fallocate(filler.fileno(), 0, 1 + int(growth * (time.monotonic() - began)))
        with east.hanging():
            sent = thread.submit(session.send, "slow", "body")
            east.await_sync()
            time.sleep(0.4)
        sent.result()

    with contextlib.ExitStack() as held, ThreadPoolExecutor(1) as thread:
        filler = held.enter_context(open(site.folder / "filler", "wb"))
        held.callback(os.unlink, filler.name)
        resource.prlimit(east.process.pid, resource.RLIMIT_NOFILE, (100, 100))
        while len(os.listdir(f"/proc/{east.process.pid}/fd")) < 80:
            session = held.enter_context(parleymq.connect(east.url)).session()
        session.send("slow", "first")
        site.expect("east", "FilesRunOut", "SlowSyncs", "DiskFillsUp", cause=cause)
    east.kill()
    site.expect("east", "RouterDown")
    site.expect("west", "LinkDown")


def the_group_falls_apart(site):
    group = site.west
    a, (b, c) = group.active(), group.standbys()
    for body in ("the flipped one", "after", "last"):
        send(a.url, "orders", body)
    c.stop()
    site.expect("west", "InstanceDown")
    (segment,) = (path for path in c.data.glob("*.segment") if b"flipped" in path.read_bytes())
    with segment.open("r+b") as file:
        file.seek(file.read().index(b"flipped"))
        file.write(b"F")
    c.start()
    site.expect("west", "CopyDamaged")
    group.wait_for_copies(3)

    c.kill()
    send(a.url, "orders", "c lacks this one")
    b.kill()
    site.expect("west", "NoStandbyInSync", "PublishersBlocked")
    a.kill()
    c.arguments += ["--ha-force", json.loads((c.data / "ha-instance").read_text())["id"]]
    c.start()
    assert group.active() is c
    a.start()
    site.expect("west", "MessagesSetAside")

    group.wait_for_copies(2)
    send(c.url, "orders", *[bytes(2**16)] * 768)
    c.from_peers.bytes_per_second = 500_000
    b.start()
    site.expect("west", "ReplicationLags", "StandbyOutOfSync")
    site.etcd.kill()
    site.expect("west", "NoActiveInstance")


@pytest.mark.long
@pytest.mark.timeout(600)
def test_each_alert_fires_by_its_cause_and_each_query_returns_data(tmp_path):
    with Site() as site:
        site.start(tmp_path)
        healthy_routers_fire_nothing_and_fill_the_dashboard(site)
        applications_misbehave(site)
        upkeep_is_neglected(site)
        the_machine_runs_short(site)
        the_group_falls_apart(site)
    assert site.fired == ALERTS


def test_the_rules_and_the_metrics_pass_promtool():
    promtool = programs.require("promtool")
    subprocess.run([promtool, "check", "rules", RULES], check=True)
    with parleymq.Router() as router:
        send(router.url, "orders", "body")
        text = Http(http_url(router)).ok("GET", "/metrics")
    subprocess.run([promtool, "check", "metrics"], input=text, text=True, check=True)


def test_the_docs_name_each_alert_and_each_metric(router):
    page = (ROOT / "docs" / "monitoring.md").read_text()
    text = Http(http_url(router)).ok("GET", "/metrics")
    metrics = set(re.findall(r"# TYPE parleymq_(\w+)", text))
    assert not (ALERTS | metrics) - set(re.findall(r"`(\w+)`", page))
    used = re.findall(r"parleymq_(\w+?)(?:_bucket)?\b", RULES.read_text() + json.dumps(DASHBOARD))
    assert set(used) <= metrics
