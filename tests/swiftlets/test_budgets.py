import pytest
from pika.spec import Queue

import parleymq
from parleymq.admin import Admin
from parleymq.swiftlets.kernel.budgets import MemoryBudget, default_memory_bytes
from parleymq.swiftlets.kernel.container import cpu_limit_cores, memory_limit_bytes
from testbed import amqp091
from testbed.processes import RouterProcess

MIB = 2**20


def lay_out(root, memberships, files):
    for name, text in {"proc/self/cgroup": memberships, **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return root


@pytest.mark.parametrize(
    ("memberships", "files", "expected"),
    [
        ("0::/", {"memory.max": "268435456", "memory.high": "max"}, 256 * MIB),
        ("0::/", {"memory.max": "max"}, None),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "1000"}, 1000),
        ("0::/a", {"a/memory.max": "1000", "a/memory.high": "900"}, 900),
        ("4:memory:/docker/1f\n2:cpu:/\n0::/", {"memory/memory.limit_in_bytes": "5000"}, 5000),
        ("4:memory:/a:b", {"memory/a:b/memory.limit_in_bytes": "7000"}, 7000),
    ],
)
def test_the_container_s_limit_is_found(tmp_path, memberships, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    assert memory_limit_bytes(lay_out(tmp_path, memberships, files)) == expected


@pytest.mark.parametrize(
    ("memberships", "files", "expected"),
    [
        ("0::/a", {"a/cpu.max": "max 100000", "cpu.max": "150000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1"}, None),
        ("2:a,cpu:/", {"a,cpu/cpu.cfs_quota_us": "500", "a,cpu/cpu.cfs_period_us": "1000"}, 0.5),
    ],
)
def test_the_container_s_cpu_quota_is_found(tmp_path, memberships, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    assert cpu_limit_cores(lay_out(tmp_path, memberships, files)) == expected


def test_a_system_without_cgroups_has_no_limit(tmp_path):
    assert memory_limit_bytes(tmp_path) is None


@pytest.mark.parametrize(
    ("container", "budget"), [(None, 192), (8192, 192), (256, 96), (128, 32), (64, 8)]
)
def test_the_default_follows_the_container(container, budget):
    assert default_memory_bytes(container and container * MIB) == budget * MIB


def test_an_account_is_bound_by_its_share_and_by_the_total():
    memory = MemoryBudget(64 * MIB)
    assert memory.messages.has_room(31 * MIB)
    assert not memory.messages.has_room(32 * MIB)
    memory.indexes.add(50 * MIB)
    assert memory.messages.has_room(13 * MIB)
    assert not memory.messages.has_room(14 * MIB)


def test_no_use_can_stop_another_altogether():
    memory = MemoryBudget(64 * MIB)
    memory.indexes.add(100 * MIB)
    assert memory.output.has_room(MIB)
    assert not memory.output.has_room(2 * MIB)


def test_the_budget_changes_while_the_router_runs(router):
    with Admin(router.url) as admin:
        admin.set("/settings/router.memory_bytes", value=64 * MIB)
        assert admin.get("/memory/output")["limit_bytes"] == 16 * MIB
        with pytest.raises(parleymq.PreconditionFailed, match="at least 8388608"):
            admin.set("/settings/router.memory_bytes", value=256)


def test_what_queues_take_is_shown_until_they_are_deleted(tmp_path):
    count = 2000
    with RouterProcess(tmp_path) as process, Admin(process.url) as admin:

        def shown():
            return admin.get("/memory/queues")["used_bytes"]

        before, resident = shown(), process.memory_bytes()
        with amqp091.connect(process.port) as peer:
            for name in map(str, range(count)):
                peer.send(Queue.Declare(queue=name, durable=True, nowait=True))
                peer.socket.sendall(peer.message_frames(b"", name, ""))
            peer.sync()
            assert 0.4 < (shown() - before) / (process.memory_bytes() - resident) < 1.5
            for name in map(str, range(count)):
                peer.send(Queue.Delete(queue=name, nowait=True))
            peer.sync()
        assert shown() == before
