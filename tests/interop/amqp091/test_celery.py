"""Real Celery workers, on classic queues and on quorum queues with delays in the broker."""

import contextlib
import json
import subprocess
import sys
import time
import uuid

import pytest

import parleymq
from testbed import amqp091
from testbed.processes import RouterProcess
from testbed.stacks import VERSIONS
from testbed.waiting import eventually
from tests.interop.amqp091 import celery_tasks

WAIT = 60


class Cluster(contextlib.ExitStack):
    def __init__(self, folder, queue_type):
        super().__init__()
        self.queue_type = queue_type
        self.router = self.enter_context(RouterProcess(folder))
        self.app = self.enter_context(celery_tasks.make_app(self.router.amqp_url, queue_type))
        self.workers = {}

    def add_worker(self, name):
        options = ["-n", name, "-E", "--pool", "threads", "-c", "1", "--without-mingle"]
        command = [sys.executable, celery_tasks.__file__, self.router.amqp_url, self.queue_type]
        worker = self.enter_context(subprocess.Popen([*command, *options]))
        self.callback(worker.kill)
        self.workers[worker.pid] = name, worker

    def ping(self):
        return self.app.control.inspect(limit=len(self.workers), timeout=1).ping() or {}

    def send(self, name, *arguments, **options):
        return self.app.tasks[name].apply_async(arguments, **options)


@pytest.fixture(scope="module", params=["classic", "quorum"])
def cluster(request, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("celery"), request.param) as running:
        for name in ("one@host.example", "two@host.example"):
            running.add_worker(name)
        eventually(lambda: len(running.ping()) == 2, 100)
        yield running
    assert "Traceback" not in running.router.log()


def test_every_worker_answers_a_ping(cluster):
    expected = {name: {"ok": "pong"} for name, _ in cluster.workers.values()}
    eventually(lambda: cluster.ping() == expected)


def test_tasks_return_results(cluster):
    results = [cluster.send("add", number, 1) for number in range(10)]
    assert [result.get(WAIT) for result in results] == list(range(1, 11))


def test_a_countdown_is_kept_and_starves_nothing(cluster):
    for _ in range(5):
        cluster.send("clock", countdown=1000)
    began = time.time()
    later = cluster.send("clock", countdown=1)
    assert cluster.send("add", 1, 1).get(WAIT) == 2
    assert later.get(WAIT) >= began + 1
    if cluster.queue_type == "quorum":
        with amqp091.connect(cluster.router.port) as peer:
            assert peer.status("celery_delayed_9").message_count == 5


def test_a_task_is_retried(cluster):
    assert cluster.send("stumble").get(WAIT) == 2


def test_workers_send_events(cluster):
    def note(event):
        receiver.should_stop = event["result"] == "42"

    with cluster.app.connection() as connection:
        receiver = cluster.app.events.Receiver(connection, {"task-succeeded": note})
        receiver.on_consume_ready = lambda *_, **__: cluster.send("add", 40, 2)
        receiver.capture(timeout=WAIT)
    assert receiver.should_stop


@pytest.mark.parametrize("version", [VERSIONS[0], VERSIONS[-1]])
def test_a_native_client_can_ask_a_worker(cluster, version):
    with parleymq.connect(cluster.router.url, version=version) as connection:
        session, task_id = connection.session(), str(uuid.uuid4())
        results = session.consumer(f"results{version}")
        session.producer("jobs").send(
            json.dumps([[version, 1], {}, {}]),
            properties={"task": "add", "id": task_id},
            content_type="application/json",
            content_encoding="utf-8",
            correlation_id=task_id,
            reply_to=f"results{version}",
        )
        result = results.receive(timeout=WAIT)
        assert result.correlation_id == task_id
        assert json.loads(result.body)["result"] == version + 1


def test_a_late_acknowledged_task_outlives_its_worker(cluster, tmp_path):
    marker = tmp_path / "pid"
    result = cluster.send("hang_once", str(marker))
    _, victim = cluster.workers.pop(int(eventually(lambda: marker.exists() and marker.read_text())))
    victim.kill()
    assert result.get(WAIT) in cluster.workers
