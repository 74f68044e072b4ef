"""Tools that were written for RabbitMQ's HTTP API, unchanged."""

import subprocess
import sys

import celery
from amqpstorm.management import ManagementApi

from testbed.ports import free_ports
from testbed.processes import environment
from testbed.waiting import eventually
from testbed.web import Http, http_url


def test_amqpstorm(router):
    api = ManagementApi(http_url(router), "guest", "guest")
    api.http_client.session.trust_env = False
    assert api.aliveness_test("/") == {"status": "ok"}
    api.virtual_host.create("v")
    api.queue.declare("q", "v", durable=True)
    api.exchange.declare("x", "topic", "v")
    api.queue.bind("q", "x", "a.*", "v")
    assert api.basic.publish("hello", "a.b", "x", "v") == {"routed": True}
    assert [(q["name"], q["messages"]) for q in api.queue.list("v", page_size=1)] == [("q", 1)]
    assert [got.body for got in api.basic.get("q", "v")] == ["hello"]
    api.queue.unbind("q", "x", "a.*", "v")
    assert len(api.queue.bindings("q", "v")) == 1
    api.queue.purge("q", "v")
    api.queue.delete("q", "v")
    api.exchange.delete("x", "v")
    assert api.overview()["object_totals"]["queues"] == 0
    assert [node["running"] for node in api.nodes()] == [True]
    api.user.create("root", "secret", "administrator")


def test_flower_shows_the_length_of_a_queue(router, tmp_path):
    with celery.Celery(broker=router.amqp_url, set_as_current=False) as app:
        for _ in range(3):
            app.send_task("add")
    [port] = free_ports(1)
    broker_api = http_url(router).replace("://", "://guest:guest@") + "/api/"
    command = [sys.executable, "-m", "celery", "--broker", router.amqp_url, "flower"]
    command += ["--address=127.0.0.1", f"--port={port}", f"--broker-api={broker_api}"]

    def lengths():
        try:
            answer = Http(f"http://127.0.0.1:{port}", "").ok("GET", "/api/queues/length")
        except ConnectionError:
            return None
        return [(queue["name"], queue["messages"]) for queue in answer["active_queues"]]

    variables = environment(FLOWER_UNAUTHENTICATED_API="true")
    with subprocess.Popen(command, env=variables, cwd=tmp_path) as flower:
        try:
            eventually(lambda: lengths() == [("celery", 3)], 60)
        finally:
            flower.kill()
