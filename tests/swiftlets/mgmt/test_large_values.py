"""Definitions and listings that are too large for one turn."""

import asyncio
import random

import pytest

import parleymq
from parleymq.admin import Admin
from parleymq.stacks.mgmt.engine.sealed import pack
from parleymq.stacks.model.ports.commands import DeclareQueue
from parleymq.swiftlets.kernel import slices
from parleymq.swiftlets.kernel.clock import LoopClock
from parleymq.swiftlets.kernel.scheduler import Scheduler
from parleymq.swiftlets.kernel.turn import Turn
from parleymq.swiftlets.mgmt import packing
from parleymq.swiftlets.queues.hosts.host import HostObserver
from parleymq.swiftlets.queues.swiftlet import QueuesSwiftlet
from testbed.managing import names, url_of
from testbed.processes import RouterProcess
from testbed.waiting import eventually
from testbed.web import Http, http_url

NAMES = [f"q{number}" for number in random.Random(1).sample(range(10**6), 2100)]
DOCUMENT = {
    "queues": [{"name": name} for name in NAMES],
    "bindings": [{"source": "amq.direct", "destination": name} for name in NAMES],
}
BOSS = {"name": "boss", "password": "in-the-clear", "tags": "administrator"}
DYING = """
import os
from parleymq.negotiation import hookimpl
from parleymq.swiftlets.mgmt.definitions import Section

def plan(plan, item):
    plan.steps.append(lambda: os.environ.get("DIE") and os._exit(1))

@hookimpl
def parleymq_entities():
    return [Section("fatal", 55, lambda call: [], plan)]
"""


def test_a_large_import_is_listed_and_exported_in_order(router, admin):
    assert admin.import_definitions(DOCUMENT).changes == {"queues": 2100, "bindings": 2100}
    api, exported = Http(http_url(router)), admin.export_definitions()
    assert names(admin.list("/queues")) == names(exported["queues"]) == sorted(NAMES)
    assert api.ok("GET", "/api/definitions")["bindings"] == exported["bindings"]
    assert names(api.ok("GET", "/api/definitions/%2F")["queues"]) == sorted(NAMES)
    assert names(api.ok("GET", "/api/queues")) == sorted(NAMES)
    assert names(api.ok("GET", "/api/queues?sort=name&sort_reverse=true")) == sorted(NAMES)[::-1]
    assert names(api.ok("GET", "/api/queues?page=3")["items"]) == sorted(NAMES)[200:300]
    assert len(api.ok("GET", "/api/bindings")) == 2 * len(NAMES)


def test_an_error_at_the_end_of_a_large_import_changes_nothing(admin):
    wrong = DOCUMENT | {"bindings": [*DOCUMENT["bindings"], {"source": "amq.direct"}]}
    with pytest.raises(parleymq.PreconditionFailed, match="nothing was imported"):
        admin.import_definitions(wrong)
    assert admin.list("/queues") == []


def test_a_queue_that_a_client_declares_meanwhile_stays(router, admin):
    class Rival(HostObserver):
        def queue_added(self, host, queue):
            if queue.name == NAMES[0]:
                host.add_queue(DeclareQueue(name=NAMES[-1], durable=False))

    router.call(lambda kernel: kernel.get(QueuesSwiftlet).shared.observers.append(Rival()))
    assert NAMES[-1] in admin.import_definitions(DOCUMENT).notes[0]
    assert admin.get(f"/queues/{NAMES[-1]}")["durable"] is False


def test_a_large_import_is_completed_after_a_crash(tmp_path):
    (tmp_path / "dying.py").write_text(DYING)
    env = {"PYTHONPATH": str(tmp_path), "DIE": "1"}
    with RouterProcess(tmp_path, "--plugin", "dying", env=env) as router:
        with Admin(router.url, timeout=60) as admin, pytest.raises(parleymq.ConnectionLost):
            admin.import_definitions(DOCUMENT | {"fatal": [{}], "users": [BOSS]})
        assert not any(b"in-the-clear" in file.read_bytes() for file in router.data.iterdir())
        del env["DIE"]
        api = Http(http_url(router.crash_and_restart()), "boss", "in-the-clear")
        eventually(lambda: api("GET", "/api/whoami").status == 200)
        with Admin(url_of(router, "boss", "in-the-clear"), timeout=60) as admin:
            eventually(lambda: len(admin.list("/bindings")) == len(NAMES))


def run_sliced(work, *arguments):
    async def run():
        return await work(Scheduler(Turn(LoopClock(asyncio.get_running_loop()))), *arguments)

    return asyncio.run(run())


@pytest.mark.parametrize("seed", range(20))
def test_values_in_slices_are_those_at_once(monkeypatch, seed):
    draw = random.Random(seed)

    def value(levels):
        size = draw.choice((0, 2, 300 if levels == 2 else 3))
        kind = draw.choice("lm" * levels + "s")
        if kind == "s":
            return draw.choice((None, 2**70, "é", b"\xff", 1.5))
        inner = [value(levels - 1) for _ in range(size)]
        return inner if kind == "l" else {str(key): each for key, each in enumerate(inner)}

    monkeypatch.setattr(packing, "_SMALL_BYTES", 8)
    made = {"made": value(4)}
    assert run_sliced(packing.packed, made) == pack(made)
    assert run_sliced(packing.unpacked, pack(made)) == made
    for broken in (pack(made)[:-1], pack(made) + b"\0"):
        with pytest.raises(parleymq.PreconditionFailed):
            run_sliced(packing.unpacked, broken)
    pairs = [(draw.randrange(50), place) for place in range(draw.randrange(7000))]
    assert run_sliced(slices.ordered, pairs, lambda pair: pair[0]) == sorted(pairs)
