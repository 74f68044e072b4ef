import json

import pytest

from parleymq.stacks.model.ports.foreign import ForeignStack
from testbed import amqp091
from testbed.ports import free_ports
from testbed.processes import parleymq
from testbed.stacks import REGISTRY, VERSIONS

FOREIGN = [
    stack.family
    for family in REGISTRY.families()
    for stack in REGISTRY.stacks(family, ForeignStack)
    if stack.connect is not None
]


def perf(*arguments):
    done = parleymq("perf", "--json", "--seconds", "0.3", *arguments)
    assert (done.returncode, done.stderr) == (0, b"")
    return json.loads(done.stdout)


@pytest.mark.parametrize("version", [VERSIONS[0], VERSIONS[-1]])
def test_a_native_run_counts_only_its_own_messages_and_leaves_none(router, session, version):
    session.producer("parleymq-perf.run.0").send_many([b"\0" * 8, "left behind"] * 50)
    report = perf("--url", router.url, f"-Dswiftmq.smqp.version={version}", "--rate", "100")
    assert report["stack"] == f"smqp {version}"
    assert 0 < report["messages"] <= 31
    assert session.consumer("parleymq-perf.run.0").receive(timeout=0.05) is None


@pytest.mark.parametrize("family", FOREIGN)
def test_a_foreign_run_deletes_its_queues(router, family):
    report = perf("--url", router.amqp_url, "--stack", family, "--pairs", "2", "--size", "3000")
    assert report["stack"] == family
    assert report["messages"] > 0
    assert 0 < report["latency_us"]["p50"] <= report["latency_us"]["max"]
    with amqp091.connect(router.port) as peer:
        assert not peer.exists("parleymq-perf.run.1")


def test_it_prints_for_people(router):
    done = parleymq("perf", "--url", router.amqp_url, "--seconds", "0.1", "--transient")
    assert b"messages/s" in done.stdout


def test_failures_are_one_line(router):
    for arguments, cause in (
        (["--url", f"amqp://127.0.0.1:{free_ports(1)[0]}"], b"cannot reach"),
        (["--url", router.amqp_url.replace(":guest", ":wrong")], b"ACCESS_REFUSED"),
        (["--url", router.url, "--stack", "other"], b"--stack must be one of"),
    ):
        done = parleymq("perf", *arguments)
        assert done.returncode
        assert cause in done.stderr
        assert done.stderr.count(b"\n") == 1, done.stderr
